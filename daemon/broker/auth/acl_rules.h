/* The `access` section as it was read. Read-only from then on. */
#ifndef RD_BROKER_AUTH_ACL_RULES_H
#define RD_BROKER_AUTH_ACL_RULES_H

#include "daemon/broker/auth/acl.h"
#include "daemon/broker/auth/identity.h"
#include "proto/wire/topic.h"

enum rd_acl_entry_kind {
    RD_ACL_USERS,
    RD_ACL_GROUPS,
    RD_ACL_CERTIFICATES,
    RD_ACL_TRANSPORTS,
    RD_ACL_KINDS,
};

struct rd_acl_entry {
    enum rd_acl_entry_kind kind;
    uint32_t number;  /* a uid, a gid or an rd_transport */
    const char *name; /* as it was written */
};

struct rd_acl_rule {
    char pattern[RD_TOPIC_MAX + 1]; /* without its star */
    bool is_prefix;
    bool anyone;
    size_t count;
    struct rd_acl_entry *entries;
};

struct rd_acl_rule_list {
    size_t count;
    struct rd_acl_rule *rule;
};

struct rd_acl_rules {
    struct rd_acl_rule_list of[RD_RIGHTS];
};

/* Its key in the section. */
const char *rd_right_name(enum rd_right right);

#endif
