/* The `access` section as it was read. Read-only from then on. */
#ifndef RD_POLICY_H
#define RD_POLICY_H

#include <stdatomic.h>

#include "daemon/broker/guard/access.h"
#include "proto/wire/topic.h"

enum rd_grant_kind {
    RD_GRANT_USERS,
    RD_GRANT_GROUPS,
    RD_GRANT_CERTIFICATES,
    RD_GRANT_TRANSPORTS,
    RD_GRANT_KINDS,
};

struct rd_grant {
    enum rd_grant_kind kind;
    uint32_t number; /* a uid, a gid or an rd_transport */
    char name[RD_CERTIFICATE_NAME_MAX + 1];
};

struct rd_rule {
    char pattern[RD_TOPIC_MAX + 1]; /* without its star */
    bool is_prefix;
    bool anyone;
    size_t count;
    struct rd_grant *grants;
};

struct rd_rules {
    size_t count;
    struct rd_rule *rule;
};

struct rd_policy {
    atomic_uint holders;
    struct rd_rules of[RD_RIGHTS];
};

/* Its key in the section. */
const char *rd_right_name(enum rd_right right);

#endif
