/*
 * Who may do what: the `access` section, and the rules in force. Root and the daemon's own user may
 * do everything from this machine. Any thread.
 */
#ifndef RD_ACCESS_H
#define RD_ACCESS_H

#include "daemon/broker/guard/identity.h"
#include "daemon/yaml/yaml.h"

enum rd_right {
    RD_MAY_CALL,      /* a kernel, and see it; anyone, where no rule matches */
    RD_MAY_PUT_STATE, /* of a kernel; nobody */
    RD_MAY_PUBLISH,   /* to a topic; anyone */
    RD_RIGHTS,
};

struct rd_policy;

/* Looks users and groups up, which may wait. `*rules` is to be dropped even after a failure. */
int rd_access_read(struct rd_policy **rules, const struct rd_yaml *section, struct rd_error *err);
void rd_access_drop(struct rd_policy *rules);

/* Puts them in force, and holds them. NULL stands for no rules. */
void rd_access_set(struct rd_policy *rules);

/* RINGD_E_DENIED unless the caller has the right over that name, whether or not it exists. */
int rd_access_check(const struct rd_identity *who, enum rd_right right, const char *name,
                    struct rd_error *err);

#endif
