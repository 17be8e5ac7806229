/* A version's routes and inboxes, as its description has them. The loop's thread only. */
#include "daemon/broker/kernels/routes.h"

#include <string.h>

#include "proto/json.h"

#define COPY(member, json, key) \
    snprintf(member, sizeof(member), "%s", rd_json_string(json, key, ""))

static json_object *item(const struct rd_version *version, const char *list, size_t index)
{
    json_object *items = rd_json_member(version->description, list, json_type_array);

    return index < rd_json_length(items) ? json_object_array_get_idx(items, index) : NULL;
}

static bool says(json_object *object, const char *key, const char *value)
{
    return strcmp(rd_json_string(object, key, ""), value) == 0;
}

uint64_t rd_layout_of(const struct rd_type *type)
{
    return type && type->size ? type->hash : 0;
}

const char *rd_route_name(const struct rd_version *version, uint32_t route)
{
    return rd_json_string(item(version, "routes", route), "name", "");
}

const struct rd_type *rd_route_type(const struct rd_version *version, uint32_t route)
{
    json_object *json = item(version, "routes", route);
    const char *name = rd_json_string(json, "type", NULL);
    int own = rd_schema_find(version->schema, rd_json_string(json, "message", ""));
    struct rd_error ignored;

    if (own >= 0 && says(json, "kernel", version->plan.id))
        return version->schema->messages[own].request;
    return name ? rd_schema_type(version->schema, name, &ignored) : NULL;
}

uint32_t rd_route_source(const struct rd_version *version, uint32_t route)
{
    const char *name = rd_json_string(item(version, "routes", route), "from", "");
    int index = rd_schema_find(version->schema, name);

    return index < 0 ? 0 : (uint32_t)index;
}

static void read_route(struct rd_version *version, json_object *json)
{
    struct rd_mail_plan *mail = &version->plan.mail;
    struct rd_route_plan *route = &mail->routes[mail->route_count];

    route->kind = says(json, "kind", "publish")   ? RD_ROUTE_PUBLISH
                  : says(json, "kind", "forward") ? RD_ROUTE_FORWARD
                                                  : RD_ROUTE_SEND;
    route->optional = rd_json_bool(json, "optional", false);
    route->layout = rd_layout_of(rd_route_type(version, mail->route_count++));
    COPY(route->kernel, json, "kernel");
    COPY(route->message, json, "message");
    COPY(route->topic, json, "topic");
}

static void read_port(struct rd_version *version, uint32_t type, json_object *json)
{
    struct rd_port_plan *port = &version->plan.mail.ports[version->plan.mail.port_count++];
    const struct rd_message *message = &version->schema->messages[type];

    *port = (struct rd_port_plan){
        .type = type,
        .sorting = says(json, "access", "keyed")   ? RD_SORT_BY_KEY
                   : says(json, "access", "write") ? RD_SORT_BY_SENDER
                                                   : RD_SORT_ANYHOW,
        .max_request = version->messages[type].max_request,
        .max_reply = version->messages[type].max_reply,
        .layout = rd_layout_of(message->request),
        .reply_layout = rd_layout_of(message->reply),
    };
    COPY(port->name, json, "name");
    COPY(port->topic, json, "subscribe");
}

void rd_read_mail_plan(struct rd_version *version)
{
    static uint32_t last_tag;
    struct rd_mail_plan *mail = &version->plan.mail;
    json_object *json;

    mail->tag = ++last_tag;
    mail->capacity = version->capacity;
    mail->priority = version->priority;
    mail->keeps_mail = says(version->description, "messaging", "shared_memory");
    while (mail->route_count < RD_MAX_ROUTES && (json = item(version, "routes", mail->route_count)))
        read_route(version, json);
    for (uint32_t type = 0; type < version->schema->message_count; type++) {
        json = item(version, "messages", type);
        mail->one_taker |= rd_json_bool(json, "batch", false) || says(json, "scope", "grid");
        if (rd_json_bool(json, "inbox", false) && mail->port_count < RD_MAX_PORTS)
            read_port(version, type, json);
    }
}
