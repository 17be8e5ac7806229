/*
 * Who may do what: the `access` section, and the rules in force. Root and the daemon's own user may
 * do everything from this machine. Any thread.
 */
#ifndef RD_BROKER_AUTH_ACL_H
#define RD_BROKER_AUTH_ACL_H

#include <pthread.h>

#include "daemon/broker/auth/identity.h"
#include "daemon/yaml/yaml.h"

enum rd_right {
    RD_MAY_CALL,      /* a kernel, and see it; anyone, where no rule matches */
    RD_MAY_PUT_STATE, /* of a kernel; nobody */
    RD_MAY_PUBLISH,   /* to a topic; anyone */
    RD_RIGHTS,
};

struct rd_acl_rules;

/* The rules in force. Starts zeroed but for its lock. */
struct rd_acl {
    pthread_mutex_t lock;
    const struct rd_acl_rules *in_force;
    const struct rd_buffer *nats_kernels;
};

/*
 * Reads the `access` section of `tree`, whose memory the rules share. Without one, `*rules` stays
 * NULL. It looks users and groups up, which may wait.
 */
int rd_acl_read(struct rd_acl_rules **rules, struct rd_yaml *tree, struct rd_error *err);

/* With the only kernels that NATS may call. Both are borrowed until the next call, or NULL. */
void rd_acl_set(struct rd_acl *acl, const struct rd_acl_rules *rules,
                const struct rd_buffer *nats_kernels);

/* RINGD_E_DENIED unless the caller has the right over that name, whether or not it exists. */
int rd_acl_check(struct rd_acl *acl, const struct rd_identity *who, enum rd_right right,
                 const char *name, struct rd_error *err);

#endif
