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

/* The rules in force. */
struct rd_acl {
    pthread_mutex_t lock;
    const struct rd_acl_rules *in_force;
    const struct rd_buffer *nats_kernels;
};

void rd_acl_init(struct rd_acl *acl);

/*
 * Reads the `access` section of `tree`, whose memory the rules share. Without one, `*rules` stays
 * NULL. It looks users and groups up, which may wait.
 */
int rd_acl_read(struct rd_acl_rules **rules, struct rd_yaml *tree, struct rd_error *err);

/* Puts them in force, borrowed until the next call. NULL stands for no rules. */
void rd_acl_set(struct rd_acl *acl, const struct rd_acl_rules *rules);

/* The only kernels that NATS may call, borrowed until the next call. NULL is none. */
void rd_acl_set_nats_kernels(struct rd_acl *acl, const struct rd_buffer *ids);

/* RINGD_E_DENIED unless the caller has the right over that name, whether or not it exists. */
int rd_acl_check(struct rd_acl *acl, const struct rd_identity *who, enum rd_right right,
                 const char *name, struct rd_error *err);

#endif
