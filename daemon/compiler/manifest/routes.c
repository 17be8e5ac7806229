/* What a kernel sends, forwards and publishes, and which of its messages other kernels may send. */
#include "daemon/compiler/manifest/internal.h"

#include <string.h>

#include "daemon/abi/messaging_plan.h"

#define FORM_OF(m, route) (&(m)->route_forms[(route) - (m)->kernel.routes])

static const struct rd_key route_keys[] = {
    {RD_KEY(rd_route_form, to, STRING), .required = true},
    {RD_KEY(rd_route_form, fields, NODE)},
    {RD_KEY(rd_route_form, optional, BOOL)},
    {0},
};

static const struct rd_key publish_keys[] = {
    {RD_KEY(rd_route_form, topic, STRING), .required = true},
    {RD_KEY(rd_route_form, fields, NODE)},
    {0},
};

static struct rd_message_description *find_message(struct rd_manifest *m, const char *name)
{
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        if (strcmp(m->kernel.messages[i].name, name) == 0)
            return &m->kernel.messages[i];
    return NULL;
}

static int read_own_target(struct rd_manifest *m, struct rd_route_description *route,
                           const struct rd_yaml *node, struct rd_error *err)
{
    route->own = find_message(m, route->message);
    if (!route->own)
        return rd_yaml_fail(node, err,
                            "'%s' has no message '%.40s'; write another kernel's as KERNEL.MESSAGE",
                            m->kernel.id, route->message);
    if (FORM_OF(m, route)->fields)
        return rd_yaml_fail(FORM_OF(m, route)->fields, err,
                            "a kernel's own message has its request's fields; leave this out");
    route->own->inbox = true;
    return 0;
}

static int read_target(struct rd_manifest *m, struct rd_route_description *route,
                       struct rd_error *err)
{
    const struct rd_route_form *form = FORM_OF(m, route);
    const struct rd_yaml *node = rd_yaml_get(form->node, "to");
    const char *dot = strchr(form->to, '.');
    if (!node)
        node = form->node;
    route->message = dot ? dot + 1 : form->to;
    route->kernel =
        dot ? rd_format(node->arena, "%.*s", (int)(dot - form->to), form->to) : m->kernel.id;
    if (strcmp(route->kernel, m->kernel.id) == 0)
        return read_own_target(m, route, node, err);
    if (rd_name_is_valid(route->kernel, strlen(route->kernel), RD_KERNEL_NAME_MAX) &&
        rd_name_is_valid(route->message, strlen(route->message), RD_MESSAGE_NAME_MAX))
        return 0;
    return rd_yaml_fail(node, err, "'%.100s' is not KERNEL.MESSAGE, such as search.query",
                        form->to);
}

static int read_route(struct rd_manifest *m, struct rd_route_description *route,
                      struct rd_error *err)
{
    struct rd_route_form *form = FORM_OF(m, route);
    const struct rd_yaml *node = form->node;
    bool publishes = route->kind == RD_ROUTE_PUBLISH;
    if (rd_check_name(node, route->name, RD_MESSAGE_NAME_MAX, err))
        return err->status;
    for (const struct rd_route_description *other = m->kernel.routes; other < route; other++)
        if (strcmp(other->name, route->name) == 0)
            return rd_yaml_fail(node, err, "line %u has a route of that name too",
                                FORM_OF(m, other)->node->line);
    if (node->kind == RD_YAML_MAP
            ? rd_yaml_read(node, publishes ? publish_keys : route_keys, form, err)
            : rd_yaml_string(node, publishes ? &form->topic : &form->to, err))
        return err->status;
    route->topic = form->topic;
    route->optional = form->optional;
    form->type_name = rd_format(node->arena, "%s_message", route->name);
    if (!publishes)
        return read_target(m, route, err);
    return rd_topic_check(route->topic, strlen(route->topic), err) ? rd_yaml_locate(node, err) : 0;
}

static int read_group(struct rd_manifest *m, const struct rd_yaml *map, enum rd_route_kind kind,
                      unsigned from, struct rd_error *err)
{
    int status = rd_yaml_expect(map, RD_YAML_MAP, err);
    for (size_t i = 0; !status && map && i < map->count; i++) {
        if (m->kernel.route_count == RD_MAX_ROUTES)
            return rd_yaml_fail(map, err, "a kernel has at most %u routes of all kinds",
                                RD_MAX_ROUTES);
        struct rd_route_description *route = &m->kernel.routes[m->kernel.route_count++];
        *route = (struct rd_route_description){
            .name = map->items[i]->key, .kind = kind, .from_index = from};
        route->from = kind == RD_ROUTE_FORWARD ? m->kernel.messages[from].name : NULL;
        FORM_OF(m, route)->node = map->items[i];
        status = read_route(m, route, err);
    }
    return status;
}

static int read_ports(struct rd_manifest *m, struct rd_error *err)
{
    unsigned ports = 0;
    for (unsigned i = 0; i < m->kernel.message_count; i++) {
        struct rd_message_description *each = &m->kernel.messages[i];
        if (each->subscribe && !rd_topic_is_valid(each->subscribe, strlen(each->subscribe)))
            return rd_yaml_fail(rd_message_key(m, i, "subscribe"), err,
                                "'%.100s' is not a topic's whole name, such as orders.new",
                                each->subscribe);
        each->inbox |= each->subscribe || !each->callers;
        if (each->inbox && ++ports > RD_MAX_INPUTS)
            return rd_yaml_fail(rd_manifest_key(m, "messages")->items[i], err,
                                "at most %u messages of a kernel have an inbox", RD_MAX_INPUTS);
    }
    return 0;
}

static int check_messaging(const struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *node = rd_yaml_get(m->files[0], "messaging");
    bool sends_to_itself = false;
    if (m->kernel.messaging == RD_MESSAGING_ATOMIC_QUEUE)
        return 0;
    if (m->kernel.messaging != RD_MESSAGING_SHARED_MEMORY)
        return rd_yaml_fail(node, err, "%s needs several GPUs, and one daemon serves one GPU",
                            node->text);
    for (unsigned i = 0; i < m->kernel.route_count; i++)
        sends_to_itself |= rd_route_is_block_local(m, &m->kernel.routes[i]);
    if (!sends_to_itself)
        return rd_yaml_fail(node, err,
                            "shared_memory carries what a kernel `sends` to itself, without spans "
                            "and of up to %u bytes, and this one sends no such thing",
                            RD_INLINE_BYTES);
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        if (m->kernel.messages[i].batch || m->kernel.messages[i].scope == RD_SCOPE_GRID)
            return rd_yaml_fail(node, err,
                                "shared_memory needs each block to take its own messages, which "
                                "'%s' rules out with its %s; use atomic_queue",
                                m->kernel.messages[i].name,
                                m->kernel.messages[i].batch ? "batch" : "grid scope");
    return 0;
}

int rd_read_routes(struct rd_manifest *m, struct rd_error *err)
{
    if (read_group(m, rd_manifest_key(m, "sends"), RD_ROUTE_SEND, 0, err) ||
        read_group(m, rd_manifest_key(m, "publishes"), RD_ROUTE_PUBLISH, 0, err))
        return err->status;
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        if (read_group(m, rd_message_key(m, i, "forwards"), RD_ROUTE_FORWARD, i, err))
            return err->status;
    return read_ports(m, err);
}

static int find_type(struct rd_manifest *m, struct rd_route_description *route,
                     struct rd_error *err)
{
    const struct rd_yaml *fields = FORM_OF(m, route)->fields;
    if (fields && fields->kind == RD_YAML_LIST)
        return rd_yaml_expect(fields, RD_YAML_MAP, err);
    if (route->own) {
        route->type = m->kernel.schema->messages[route->own - m->kernel.messages].request;
    } else if (fields && (fields->kind == RD_YAML_SCALAR || fields->count)) {
        route->type = rd_schema_type(
            m->kernel.schema,
            fields->kind == RD_YAML_SCALAR ? fields->text : FORM_OF(m, route)->type_name, err);
        if (!route->type)
            return rd_yaml_locate(fields, err);
        if (route->type->kind != RD_KIND_STRUCT)
            return rd_yaml_fail(fields, err, "expected fields, or the name of a struct in `types`");
        route->type_name = route->type->name;
    }
    return 0;
}

static int check_route(struct rd_manifest *m, const struct rd_route_description *route,
                       struct rd_error *err)
{
    const struct rd_message *types = m->kernel.schema->messages;
    if (route->kind == RD_ROUTE_FORWARD && route->own &&
        types[route->from_index].reply->hash != types[route->own - m->kernel.messages].reply->hash)
        return rd_yaml_fail(FORM_OF(m, route)->node, err,
                            "the reply of '%s' goes to the caller of '%s', so the two need the "
                            "same reply fields",
                            route->message, types[route->from_index].name);
    if (!route->type)
        return 0;
    int status = rd_fit_payload(m, FORM_OF(m, route)->node, route->type, false, m->kernel.scope,
                                &FORM_OF(m, route)->max_bytes, err);
    return route->kind == RD_ROUTE_SEND ? 0 : status; /* only its target limits what is sent */
}

int rd_type_routes(struct rd_manifest *m, struct rd_error *err)
{
    for (unsigned i = 0; i < m->kernel.route_count; i++)
        if (find_type(m, &m->kernel.routes[i], err) || check_route(m, &m->kernel.routes[i], err))
            return err->status;
    return check_messaging(m, err);
}

bool rd_route_is_block_local(const struct rd_manifest *m, const struct rd_route_description *route)
{
    return m->kernel.messaging == RD_MESSAGING_SHARED_MEMORY && route->kind == RD_ROUTE_SEND &&
           route->own && !route->type->span_count && route->type->size <= RD_INLINE_BYTES;
}
