/* Finds access rules and NATS exports that match nothing. The loop's thread only. */
#include "daemon/broker/admin/unmatched.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"

/* Clients' topics need no declaring, so only one this close to a kernel's is taken for a slip. */
#define MAX_TOPIC_EDITS 2

struct check {
    const struct rd_config *config;
    const struct rd_description **kernels;
    size_t kernel_count;
    json_object *findings;
    char subject[RD_TOPIC_MAX + 32]; /* what is being looked at, as "access.call: 'echo'" */
};

/* A search for a name that a pattern matches, or else nearly does. */
struct search {
    const char *pattern;
    bool is_prefix, found;
    struct rd_suggestion suggestion;
};

__attribute__((format(printf, 2, 3))) static void report(struct check *check, const char *format,
                                                         ...)
{
    char text[1024];
    int len = snprintf(text, sizeof text, "%s ", check->subject);
    va_list args;

    va_start(args, format);
    vsnprintf(text + len, sizeof text - (size_t)len, format, args);
    va_end(args);
    json_object_array_add(check->findings, json_object_new_string(text));
}

/* Returns whether it matches. */
static bool offer(struct search *search, const char *name)
{
    char start[RD_TOPIC_MAX + 1];
    bool matches;

    snprintf(start, sizeof start, "%.*s",
             search->is_prefix ? (int)strlen(search->pattern) : RD_TOPIC_MAX, name);
    matches = strcmp(start, search->pattern) == 0;
    search->found |= matches;
    search->suggestion.word = search->pattern;
    rd_suggest(&search->suggestion, start);
    return matches;
}

static void check_kernel(struct check *check, struct search search, bool needs_state)
{
    const char *owner = NULL; /* of a message of that name */
    bool has_state = false;

    for (size_t k = 0; k < check->kernel_count; k++) {
        const struct rd_description *kernel = check->kernels[k];

        has_state |= offer(&search, kernel->id) && kernel->state_count;
        if (rd_schema_find(kernel->schema, search.pattern) >= 0)
            owner = kernel->id;
    }
    if (!search.found && owner)
        report(check, "matches no kernel, but a message; name its kernel, '%s'", owner);
    else if (!search.found)
        report(check, "matches no kernel%s",
               search.suggestion.best ? search.suggestion.hint
                                      : "; correct it, or load that kernel");
    else if (needs_state && !has_state)
        report(check, "matches no kernel that has state; correct it, or remove it");
}

static bool exports(const struct rd_buffer *prefixes, const struct search *search)
{
    RD_EACH_STRING (prefix, prefixes)
        if (!strncmp(prefix, search->pattern,
                     MIN(strlen(prefix), search->is_prefix ? strlen(search->pattern) : SIZE_MAX)))
            return true;
    return false;
}

static void check_topic(struct check *check, struct search search)
{
    const struct rd_config *config = check->config;
    bool exported = exports(&config->events.local_topics, &search) ||
                    (config->nats && exports(&config->nats->topics, &search));

    for (size_t i = 0; i < config->events.listener_count; i++)
        exported |= exports(&config->events.listener[i].topics, &search);
    for (size_t k = 0; k < check->kernel_count; k++)
        for (unsigned i = 0; i < check->kernels[k]->message_count; i++)
            if (check->kernels[k]->messages[i].subscribe)
                offer(&search, check->kernels[k]->messages[i].subscribe);
    if (!search.found && search.suggestion.best && search.suggestion.distance <= MAX_TOPIC_EDITS)
        report(check, "matches no topic that a kernel subscribes to%s", search.suggestion.hint);
    else if (!search.found && !exported)
        report(check, "matches no topic that is exported or subscribed to; correct it, or "
                      "export that topic");
}

static bool listens_by(const struct rd_config *config, enum rd_transport transport)
{
    RD_EACH_STRING (url, &config->listen)
        if (transport == rd_transport_of(url))
            return true;
    return transport == RD_VIA_IPC
               ? !rd_runtime_is_private(config->runtime_dir, config->socket_group)
               : transport == RD_VIA_NATS && config->nats;
}

static void check_entries(struct check *check, enum rd_right right, const struct rd_acl_rule *rule)
{
    unsigned seen = 0;

    for (const struct rd_acl_entry *each = rule->entries; each < rule->entries + rule->count;
         each++) {
        enum rd_transport via = each->kind == RD_ACL_TRANSPORTS     ? each->number
                                : each->kind == RD_ACL_CERTIFICATES ? RD_VIA_TLS
                                                                    : RD_VIA_IPC;

        if (seen & 1u << via)
            continue;
        seen |= 1u << via;
        if (via == RD_VIA_IPC && !listens_by(check->config, via))
            report(check, "lists local callers, who cannot reach the sockets; set socket_group");
        else if (right == RD_MAY_PUT_STATE ? via != RD_VIA_IPC
                                           : right == RD_MAY_PUBLISH && via == RD_VIA_NATS)
            report(check, "lists callers by %s, who never have that right; remove them",
                   rd_transport_name(via));
        else if (!listens_by(check->config, via))
            report(check, "lists callers by %s, which nothing listens for; add a listener",
                   rd_transport_name(via));
    }
}

static void check_rule(struct check *check, enum rd_right right, const struct rd_acl_rule *rule)
{
    struct search search = {.pattern = rule->pattern, .is_prefix = rule->is_prefix};

    snprintf(check->subject, sizeof check->subject, "access.%s: '%s%s'", rd_right_name(right),
             rule->pattern, rule->is_prefix ? "*" : "");
    if (*rule->pattern && right == RD_MAY_PUBLISH)
        check_topic(check, search);
    else if (*rule->pattern)
        check_kernel(check, search, right == RD_MAY_PUT_STATE);
    check_entries(check, right, rule);
}

json_object *rd_unmatched(struct rd_registry *registry, const struct rd_config *config,
                          json_object *kernels)
{
    struct check check = {.config = config, .findings = json_object_new_array()};
    size_t count = MIN(rd_json_length(kernels), RD_MAX_KERNELS);
    struct rd_description *read = count ? calloc(count, sizeof *read) : NULL;
    struct rd_error ignored; /* each has been read before */

    check.kernels = calloc(1 + (kernels ? count : registry->used), sizeof(void *));
    for (size_t i = 0; check.kernels && read && i < count; i++)
        if (!rd_description_from_json(&read[i], json_object_array_get_idx(kernels, i), &ignored))
            check.kernels[check.kernel_count++] = &read[i];
    if (check.kernels && !kernels)
        RD_EACH_LOADED (registry, each)
            check.kernels[check.kernel_count++] = &each->version->description;
    for (enum rd_right right = 0; config->access && right < RD_RIGHTS; right++)
        for (size_t i = 0; i < config->access->of[right].count; i++)
            check_rule(&check, right, &config->access->of[right].rule[i]);
    if (config->nats) {
        RD_EACH_STRING (id, &config->nats->kernels) {
            snprintf(check.subject, sizeof check.subject, "nats.kernels: '%s'", id);
            check_kernel(&check, (struct search){.pattern = id}, false);
        }
    }
    for (size_t i = 0; read && i < count; i++)
        rd_description_release(&read[i]);
    free(read);
    free((void *)check.kernels);
    return check.findings;
}

void rd_unmatched_log(struct rd_registry *registry, const struct rd_config *config,
                      json_object *kernels)
{
    json_object *findings = rd_unmatched(registry, config, kernels);

    for (size_t i = 0; i < rd_json_length(findings); i++)
        rd_log_warning("%s", json_object_get_string(json_object_array_get_idx(findings, i)));
    json_object_put(findings);
}
