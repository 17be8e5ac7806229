/* Allow lists: reading them, and checking callers against them. Any thread. */
#include "daemon/broker/auth/acl.h"

#include <string.h>

#include "daemon/broker/auth/acl_rules.h"
#include "daemon/broker/auth/certificate.h"
#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/string_list.h"
#include "proto/base/names.h"
#include "proto/base/text.h"
#include "proto/wire/topic.h"

#define NODE_AT(index) RD_KEY_NODE, .offset = (index) * sizeof(const struct rd_yaml *)

static const struct rd_key right_keys[RD_RIGHTS + 1] = {
    {"call", NODE_AT(RD_MAY_CALL)},
    {"put_state", NODE_AT(RD_MAY_PUT_STATE)},
    {"publish", NODE_AT(RD_MAY_PUBLISH)},
};

static const struct rd_key kind_keys[RD_ACL_KINDS + 1] = {
    {"users", NODE_AT(RD_ACL_USERS)},
    {"groups", NODE_AT(RD_ACL_GROUPS)},
    {"certificates", NODE_AT(RD_ACL_CERTIFICATES)},
    {"transports", NODE_AT(RD_ACL_TRANSPORTS)},
};

const char *rd_right_name(enum rd_right right)
{
    return right_keys[right].name;
}

/* ---- Reading ---- */

static int read_transport(struct rd_acl_entry *entry, const struct rd_yaml *node,
                          struct rd_error *err)
{
    /* A lane and the local socket are one way in, as a library falls back from one to the other. */
    static const char *const choices[] = {"local", "tcp", "tls", "nats", NULL};
    static const enum rd_transport meant[] = {RD_VIA_IPC, RD_VIA_TCP, RD_VIA_TLS, RD_VIA_NATS};
    int choice;

    if (rd_yaml_choice(node, choices, &choice, err))
        return err->status;
    entry->number = meant[choice];
    return 0;
}

static int read_entry(struct rd_acl_entry *entry, const struct rd_yaml *node, struct rd_error *err)
{
    if (rd_yaml_string(node, &entry->name, err))
        return err->status;
    if (entry->kind == RD_ACL_TRANSPORTS)
        return read_transport(entry, node, err);
    if (entry->kind == RD_ACL_CERTIFICATES) {
        if (!rd_certificate_name_is_valid(entry->name, strlen(entry->name)))
            return rd_yaml_fail(node, err,
                                "expected a common name without \"CN=\": up to %d letters, digits, "
                                "spaces and -_.:/@*",
                                RD_CERTIFICATE_NAME_MAX);
    } else if (rd_look_up_id(entry->name, entry->kind == RD_ACL_GROUPS, &entry->number, err)) {
        return rd_yaml_locate(node, err);
    }
    return 0;
}

static int read_entries(struct rd_acl_rule *rule, struct rd_yaml *tree, const struct rd_yaml *node,
                        struct rd_error *err)
{
    const struct rd_yaml *lists[RD_ACL_KINDS] = {0};
    size_t count = 0;

    if (rd_yaml_read(node, kind_keys, lists, err))
        return err->status;
    for (enum rd_acl_entry_kind kind = 0; kind < RD_ACL_KINDS; kind++)
        count += rd_yaml_length(lists[kind]);
    rule->entries = rd_arena_allocate(tree->arena, count * sizeof *rule->entries);
    for (enum rd_acl_entry_kind kind = 0; kind < RD_ACL_KINDS; kind++) {
        for (size_t i = 0; i < rd_yaml_length(lists[kind]); i++) {
            struct rd_acl_entry *entry = &rule->entries[rule->count++];

            entry->kind = kind;
            if (read_entry(entry, rd_yaml_item(lists[kind], i), err))
                return err->status;
        }
    }
    return 0;
}

/* A rule that could never match would leave open what it was meant to close. */
static int read_pattern(struct rd_acl_rule *rule, enum rd_right right, const struct rd_yaml *node,
                        struct rd_error *err)
{
    size_t len = strcspn(node->key, "*");
    bool valid = len <= RD_TOPIC_MAX && (!node->key[len] || !node->key[len + 1]);

    rule->is_prefix = node->key[len] == '*';
    if (valid)
        memcpy(rule->pattern, node->key, len);
    if (right != RD_MAY_PUBLISH)
        valid &= len ? rd_name_is_valid(node->key, len, RD_KERNEL_NAME_MAX) : rule->is_prefix;
    else if (rule->is_prefix)
        valid &= rd_topic_prefix_check(rule->pattern, err) == 0;
    else
        valid &= rd_topic_is_valid(node->key, len);
    if (!valid)
        return rd_yaml_fail(node, err, "expected %s, or the start of one and a *",
                            right == RD_MAY_PUBLISH ? "a topic" : "a kernel's id");
    return 0;
}

static int read_rule(struct rd_acl_rule *rule, enum rd_right right, struct rd_yaml *tree,
                     const struct rd_yaml *node, struct rd_error *err)
{
    if (read_pattern(rule, right, node, err))
        return err->status;
    if (node->kind == RD_YAML_MAP)
        return read_entries(rule, tree, node, err);
    rule->anyone = node->text && strcmp(node->text, "anyone") == 0;
    if (rule->anyone || (node->text && strcmp(node->text, "nobody") == 0))
        return 0;
    return rd_yaml_fail(
        node, err,
        "expected anyone, nobody, or a map of users, groups, certificates and transports");
}

static int read_rules(struct rd_acl_rule_list *rules, enum rd_right right, struct rd_yaml *tree,
                      const struct rd_yaml *map, struct rd_error *err)
{
    if (rd_yaml_expect(map, RD_YAML_MAP, err))
        return err->status;
    rules->rule = rd_arena_allocate(tree->arena, map->count * sizeof *rules->rule);
    for (size_t i = 0; i < map->count; i++)
        if (read_rule(&rules->rule[rules->count++], right, tree, map->items[i], err))
            return err->status;
    return 0;
}

int rd_acl_read(struct rd_acl_rules **rules, struct rd_yaml *tree, struct rd_error *err)
{
    const struct rd_yaml *section = rd_yaml_given(tree, "access"), *maps[RD_RIGHTS] = {0};

    if (!section)
        return 0;
    if (rd_yaml_read(section, right_keys, maps, err))
        return err->status;
    *rules = rd_arena_allocate(tree->arena, sizeof **rules);
    for (enum rd_right right = 0; right < RD_RIGHTS; right++)
        if (maps[right] && read_rules(&(*rules)->of[right], right, tree, maps[right], err))
            return err->status;
    return 0;
}

/* ---- Checking ---- */

void rd_acl_set(struct rd_acl *acl, const struct rd_acl_rules *rules,
                const struct rd_buffer *nats_kernels)
{
    RD_LOCK_SCOPE(&acl->lock);
    acl->in_force = rules;
    acl->nats_kernels = nats_kernels;
}

/* The name's own rule, or else that of its longest prefix. */
static const struct rd_acl_rule *rule_for(const struct rd_acl_rule_list *rules, const char *name)
{
    const struct rd_acl_rule *best = NULL;

    for (size_t i = 0; i < rules->count; i++) {
        const struct rd_acl_rule *rule = &rules->rule[i];

        if (!rule->is_prefix && strcmp(name, rule->pattern) == 0)
            return rule;
        if (rule->is_prefix && strncmp(name, rule->pattern, strlen(rule->pattern)) == 0 &&
            (!best || strlen(rule->pattern) > strlen(best->pattern)))
            best = rule;
    }
    return best;
}

static bool covers(const struct rd_acl_entry *entry, const struct rd_identity *who)
{
    bool local = rd_identity_is_local(who);

    switch (entry->kind) {
    case RD_ACL_USERS:
        return local && who->uid == entry->number;
    case RD_ACL_GROUPS:
        return rd_identity_in_group(who, entry->number);
    case RD_ACL_CERTIFICATES:
        return who->transport == RD_VIA_TLS && strcmp(who->name, entry->name) == 0;
    default:
        return entry->number == (local ? RD_VIA_IPC : who->transport);
    }
}

static bool allows(struct rd_acl *acl, const struct rd_identity *who, enum rd_right right,
                   const char *name)
{
    RD_LOCK_SCOPE(&acl->lock);
    const struct rd_acl_rule *rule =
        acl->in_force ? rule_for(&acl->in_force->of[right], name) : NULL;

    if (!rule)
        return right != RD_MAY_PUT_STATE;
    for (size_t i = 0; i < rule->count; i++)
        if (covers(&rule->entries[i], who))
            return true;
    return rule->anyone;
}

static bool nats_exports(struct rd_acl *acl, const char *kernel)
{
    RD_LOCK_SCOPE(&acl->lock);
    return acl->nats_kernels && rd_strings_have(acl->nats_kernels, kernel);
}

int rd_acl_check(struct rd_acl *acl, const struct rd_identity *who, enum rd_right right,
                 const char *name, struct rd_error *err)
{
    static const char *const verbs[RD_RIGHTS] = {"call", "put the state of", "publish to"};
    char user[RD_IDENTITY_TEXT], shown[RD_TOPIC_MAX + 1];

    if (who->transport == RD_VIA_NATS && (right != RD_MAY_CALL || !nats_exports(acl, name)))
        return rd_fail(err, RINGD_E_DENIED, "NATS reaches only the kernels in nats.kernels");
    if (allows(acl, who, right, name) || rd_identity_is_admin(who))
        return 0;
    return rd_fail(err, RINGD_E_DENIED,
                   "%s may not %s '%s'; the operator can allow it in access.%s",
                   rd_identity_user(who, user), verbs[right],
                   rd_printable(shown, sizeof shown, name, strlen(name)), right_keys[right].name);
}
