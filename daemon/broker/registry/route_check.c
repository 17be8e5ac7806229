/* Whether kernels that name each other agree. The loop's thread only. */
#include "daemon/broker/registry/route_check.h"

#include <string.h>

#include "daemon/broker/base/log.h"
#include "proto/wire/frame.h"

static struct rd_kernel_set *empty_set(struct rd_route_checker *checker)
{
    checker->kernel_set.count = 0;
    memset(&checker->kernel_set.by_id, 0, sizeof checker->kernel_set.by_id);
    return &checker->kernel_set;
}

static const struct rd_version *find(const struct rd_kernel_set *kernel_set, const char *id)
{
    const struct rd_name_entry *entry = rd_name_index_find(&kernel_set->by_id, id);

    return entry ? kernel_set->member[entry - kernel_set->entries] : NULL;
}

/* The first of an id counts. */
static void join(struct rd_kernel_set *kernel_set, const struct rd_version *version)
{
    if (kernel_set->count > RD_MAX_KERNELS || find(kernel_set, version->plan.id))
        return;
    rd_name_index_add(&kernel_set->by_id, &kernel_set->entries[kernel_set->count],
                      version->plan.id);
    kernel_set->member[kernel_set->count++] = version;
}

static const char *field_text(char *out, size_t size, const struct rd_type *type, uint32_t index)
{
    if (!type || index >= type->count)
        return "no more fields";
    snprintf(out, size, "`%s: %s` at byte %u", type->fields[index].name,
             type->fields[index].type->name, type->fields[index].offset);
    return out;
}

static bool same_field(const struct rd_field *a, const struct rd_field *b)
{
    return strcmp(a->name, b->name) == 0 && a->offset == b->offset &&
           a->type->hash == b->type->hash;
}

static int compare(const char *what, const struct rd_version *from, const struct rd_type *ours,
                   const struct rd_version *to, const struct rd_type *theirs, struct rd_error *err)
{
    char first[100], second[100];
    uint32_t i = 0;

    if (rd_layout_of(ours) == rd_layout_of(theirs))
        return RINGD_OK;
    while (ours && i < ours->count && i < theirs->count &&
           same_field(&ours->fields[i], &theirs->fields[i]))
        i++;
    return rd_fail(err, RINGD_E_SCHEMA, "their %s differ: where '%s' has %s, '%s' has %s", what,
                   from->plan.id, field_text(first, sizeof first, ours, i), to->plan.id,
                   field_text(second, sizeof second, theirs, i));
}

static int check_reply(const struct rd_version *from, uint32_t source, const struct rd_version *to,
                       uint32_t type, struct rd_error *err)
{
    if (compare("replies", from, from->description.schema->messages[source].reply, to,
                to->description.schema->messages[type].reply, err))
        return err->status;
    if (from->description.messages[source].max_reply_bytes >=
        to->description.messages[type].max_reply_bytes)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_SCHEMA,
                   "its replies may not fit the first caller's queue; give '%s' a max_output_bytes "
                   "of at least %u",
                   from->plan.id, to->description.messages[type].max_reply_bytes + RD_HEADER_BYTES);
}

static int check_target(const struct rd_version *from, uint32_t index, const struct rd_version *to,
                        struct rd_error *err)
{
    const struct rd_route_description *route = &from->description.routes[index];
    int type = to ? rd_schema_select(to->description.schema, route->message, 0, err) : 0;

    if (!to && route->optional)
        return RINGD_OK;
    if (!to)
        return rd_fail(err, RINGD_E_UNKNOWN_KERNEL,
                       "'%s' is not loaded; load it first, or give the route `optional: true`",
                       route->kernel);
    if (type < 0)
        return type;
    if (!to->description.messages[type].inbox)
        return rd_fail(
            err, RINGD_E_UNSUPPORTED,
            "only callers may send that; add `inbox: true` to the message in the "
            "manifest of '%s', or if it is a built-in, set its parameter, as in --set inbox=true",
            to->plan.id);
    if (compare("fields", from, route->type, to, to->description.schema->messages[type].request,
                err))
        return err->status;
    if (route->kind != RD_ROUTE_FORWARD)
        return RINGD_OK;
    return check_reply(from, route->from_index, to, (uint32_t)type, err);
}

static int check_subscriber(const struct rd_version *from, uint32_t index,
                            const struct rd_version *to, unsigned *count, struct rd_error *err)
{
    const char *topic = from->plan.messaging.routes[index].topic;

    for (uint32_t i = 0; i < to->plan.messaging.input_count; i++) {
        const struct rd_input_plan *input = &to->plan.messaging.inputs[i];

        if (strcmp(input->topic, topic) != 0)
            continue;
        if (++*count > RD_MAX_SUBSCRIBERS)
            rd_fail(err, RINGD_E_LIMIT, "at most %u messages may", RD_MAX_SUBSCRIBERS);
        else if (!compare("fields", from, from->description.routes[index].type, to,
                          to->description.schema->messages[input->type].request, err))
            continue;
        return rd_error_prefix(err, "'%s' publishes %s and %s.%s subscribes to it, but ",
                               from->plan.id, topic, to->plan.id, input->name);
    }
    return RINGD_OK;
}

static bool subscribes(const struct rd_version *version, const char *topic)
{
    for (uint32_t i = 0; i < version->plan.messaging.input_count; i++)
        if (strcmp(version->plan.messaging.inputs[i].topic, topic) == 0)
            return true;
    return false;
}

/* Those of its routes that lead to `only`, or with NULL all. */
static int check_routes(const struct rd_kernel_set *kernel_set, const struct rd_version *from,
                        const struct rd_version *only, struct rd_error *err)
{
    for (uint32_t i = 0; i < from->plan.messaging.route_count; i++) {
        const struct rd_route_plan *route = &from->plan.messaging.routes[i];
        const struct rd_version *to = find(kernel_set, route->kernel);
        unsigned subscribers = 0;

        if (route->kind == RD_ROUTE_PUBLISH) {
            if (only && !subscribes(only, route->topic))
                continue;
            for (unsigned k = 0; k < kernel_set->count; k++)
                if (check_subscriber(from, i, kernel_set->member[k], &subscribers, err) &&
                    (!only || only == kernel_set->member[k] || err->status == RINGD_E_LIMIT))
                    return err->status;
        } else if ((!only || to == only) && check_target(from, i, to, err)) {
            return rd_error_prefix(err, "route '%s' of '%s' leads to %s.%s, but ",
                                   from->description.routes[i].name, from->plan.id, route->kernel,
                                   route->message);
        }
    }
    return RINGD_OK;
}

int rd_routes_check_load(struct rd_route_checker *checker, const struct rd_version *version,
                         struct rd_error *err)
{
    struct rd_kernel_set *kernel_set = empty_set(checker);
    struct rd_error why;

    join(kernel_set, version);
    RD_EACH_LOADED (checker->registry, each)
        join(kernel_set, each->version);
    for (unsigned i = 0; i < kernel_set->count; i++)
        if (check_routes(kernel_set, kernel_set->member[i], i ? version : NULL, &why))
            return (*err = why).status;
    return RINGD_OK;
}

int rd_routes_check_unload(struct rd_route_checker *checker, const struct rd_version *version,
                           struct rd_error *err)
{
    RD_EACH_LOADED (checker->registry, each) {
        const struct rd_messaging_plan *messaging = &each->version->plan.messaging;

        for (uint32_t i = 0; each->version != version && i < messaging->route_count; i++)
            if (!messaging->routes[i].optional &&
                strcmp(messaging->routes[i].kernel, version->plan.id) == 0)
                return rd_fail(err, RINGD_E_INVALID,
                               "'%s' needs '%s' for its route '%s'; unload '%s' first, or load it "
                               "with `optional: true` on that route",
                               each->version->plan.id, version->plan.id,
                               each->version->description.routes[i].name, each->version->plan.id);
    }
    return RINGD_OK;
}

void rd_routes_propose(struct rd_route_checker *checker, struct rd_version *version)
{
    if (checker->proposed_count == RD_MAX_KERNELS)
        return; /* too many to load anyway */
    rd_version_ref(version);
    checker->proposed[checker->proposed_count++] = version;
}

void rd_routes_withdraw(struct rd_route_checker *checker)
{
    while (checker->proposed_count)
        rd_version_unref(checker->proposed[--checker->proposed_count]);
}

int rd_routes_check_proposed(struct rd_route_checker *checker, struct rd_error *err)
{
    struct rd_kernel_set *kernel_set = empty_set(checker);
    int status = RINGD_OK;

    RD_EACH_LOADED (checker->registry, each)
        if (rd_is_stored(checker->store, each->version->plan.id))
            join(kernel_set, each->version);
    for (unsigned i = 0; i < checker->proposed_count; i++)
        join(kernel_set, checker->proposed[i]);
    for (unsigned i = 0; !status && i < kernel_set->count; i++)
        status = check_routes(kernel_set, kernel_set->member[i], NULL, err);
    rd_routes_withdraw(checker);
    return status;
}

int rd_routes_settle(struct rd_route_checker *checker, struct rd_error *err)
{
    struct rd_kernel_set *kernel_set = empty_set(checker);
    int status = RINGD_OK;

    RD_EACH_LOADED (checker->registry, each)
        join(kernel_set, each->version);
    for (unsigned i = 0; i < kernel_set->count; i++) {
        const char *id = kernel_set->member[i]->plan.id;
        struct rd_error why;

        if (!check_routes(kernel_set, kernel_set->member[i], NULL, &why))
            continue;
        if (rd_is_stored(checker->store, id))
            rd_log_as(RD_LOG_ERROR, id, "%s", why.text);
        else
            status = (*err = why).status;
    }
    /* It needs no retry, as the next engine has every kernel from its start. */
    checker->loads_done.op = RD_OP_LOADS_DONE;
    if (!checker->loads_done.pending)
        rd_engine_submit(checker->engine, &checker->loads_done);
    return status;
}
