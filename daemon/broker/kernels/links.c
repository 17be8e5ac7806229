/* Whether kernels that name each other agree. The loop's thread only. */
#include "daemon/broker/kernels/links.h"

#include <string.h>

#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/kernels/plan.h"
#include "daemon/broker/log.h"
#include "daemon/broker/state/stored.h"
#include "daemon/broker/supervision/engine.h"
#include "proto/wire/frame.h"

/* Kernels that are, or would be, loaded at once. */
struct company {
    unsigned count;
    const struct rd_version *member[RD_MAX_KERNELS + 1];
};

static struct rd_version *proposed[RD_MAX_KERNELS];
static unsigned proposed_count;

static const struct rd_version *find(const struct company *company, const char *id)
{
    for (unsigned i = 0; i < company->count; i++)
        if (strcmp(company->member[i]->plan.id, id) == 0)
            return company->member[i];
    return NULL;
}

/* The first of an id counts. */
static void join(struct company *company, const struct rd_version *version)
{
    if (company->count <= RD_MAX_KERNELS && !find(company, version->plan.id))
        company->member[company->count++] = version;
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
    const char *topic = from->plan.mail.routes[index].topic;

    for (uint32_t i = 0; i < to->plan.mail.port_count; i++) {
        const struct rd_port_plan *port = &to->plan.mail.ports[i];

        if (strcmp(port->topic, topic) != 0)
            continue;
        if (++*count > RD_MAX_SUBSCRIBERS)
            rd_fail(err, RINGD_E_LIMIT, "at most %u messages may", RD_MAX_SUBSCRIBERS);
        else if (!compare("fields", from, from->description.routes[index].type, to,
                          to->description.schema->messages[port->type].request, err))
            continue;
        return rd_error_prefix(err, "'%s' publishes %s and %s.%s subscribes to it, but ",
                               from->plan.id, topic, to->plan.id, port->name);
    }
    return RINGD_OK;
}

/* Those of its routes that lead to `only`, or with NULL all. */
static int check_routes(const struct company *company, const struct rd_version *from,
                        const struct rd_version *only, struct rd_error *err)
{
    for (uint32_t i = 0; i < from->plan.mail.route_count; i++) {
        const struct rd_route_plan *route = &from->plan.mail.routes[i];
        const struct rd_version *to = find(company, route->kernel);
        unsigned subscribers = 0;

        if (route->kind == RD_ROUTE_PUBLISH) {
            for (unsigned k = 0; k < company->count; k++)
                if (check_subscriber(from, i, company->member[k], &subscribers, err) &&
                    (!only || only == company->member[k] || err->status == RINGD_E_LIMIT))
                    return err->status;
        } else if ((!only || to == only) && check_target(from, i, to, err)) {
            return rd_error_prefix(err, "route '%s' of '%s' leads to %s.%s, but ",
                                   from->description.routes[i].name, from->plan.id, route->kernel,
                                   route->message);
        }
    }
    return RINGD_OK;
}

int rd_links_check_load(const struct rd_version *version, struct rd_error *err)
{
    struct company company = {1, {version}};
    struct rd_error why;

    RD_EACH_LOADED (each)
        join(&company, each->version);
    for (unsigned i = 0; i < company.count; i++)
        if (check_routes(&company, company.member[i], i ? version : NULL, &why))
            return (*err = why).status;
    return RINGD_OK;
}

int rd_links_check_unload(const struct rd_version *version, struct rd_error *err)
{
    RD_EACH_LOADED (each) {
        const struct rd_messaging_plan *mail = &each->version->plan.mail;

        for (uint32_t i = 0; each->version != version && i < mail->route_count; i++)
            if (!mail->routes[i].optional && strcmp(mail->routes[i].kernel, version->plan.id) == 0)
                return rd_fail(err, RINGD_E_INVALID,
                               "'%s' needs '%s' for its route '%s'; unload '%s' first, or load it "
                               "with `optional: true` on that route",
                               each->version->plan.id, version->plan.id,
                               each->version->description.routes[i].name, each->version->plan.id);
    }
    return RINGD_OK;
}

void rd_links_propose(struct rd_version *version)
{
    if (proposed_count == RD_MAX_KERNELS)
        return; /* too many to load anyway */
    rd_version_hold(version);
    proposed[proposed_count++] = version;
}

void rd_links_withdraw(void)
{
    while (proposed_count)
        rd_version_drop(proposed[--proposed_count]);
}

int rd_links_judge(struct rd_error *err)
{
    struct company company = {0};
    int status = RINGD_OK;

    RD_EACH_LOADED (each)
        if (rd_is_stored(each->version->plan.id))
            join(&company, each->version);
    for (unsigned i = 0; i < proposed_count; i++)
        join(&company, proposed[i]);
    for (unsigned i = 0; !status && i < company.count; i++)
        status = check_routes(&company, company.member[i], NULL, err);
    rd_links_withdraw();
    return status;
}

static bool settling;

static bool write_settle(struct rd_command *command, struct rd_engine_command *message,
                         struct rd_fds *fds, struct rd_error *err)
{
    (void)command;
    (void)fds;
    (void)err;
    message->op = RD_OP_SETTLE;
    return true;
}

static void on_settled(struct rd_command *command, const struct rd_engine_answer *answer,
                       struct rd_fds *fds)
{
    (void)command;
    (void)answer; /* the next engine has every kernel from its start */
    (void)fds;
    settling = false;
}

int rd_links_settle(struct rd_error *err)
{
    static struct rd_command settle = {.write = write_settle, .done = on_settled};
    struct company company = {0};
    int status = RINGD_OK;

    RD_EACH_LOADED (each)
        join(&company, each->version);
    for (unsigned i = 0; i < company.count; i++) {
        const char *id = company.member[i]->plan.id;
        struct rd_error why;

        if (!check_routes(&company, company.member[i], NULL, &why))
            continue;
        if (rd_is_stored(id))
            rd_log_as(RD_LOG_ERROR, id, "%s", why.text);
        else
            status = (*err = why).status;
    }
    if (!settling)
        rd_engine_submit(&settle);
    settling = true;
    return status;
}
