/*
 * What each user holds of the daemon's resources, against the limits for one user and for all.
 * A user is what rd_identity_user() names. Root and the daemon's own user are bound only by the
 * totals, except for requests. Any thread.
 */
#ifndef RD_BROKER_AUTH_QUOTA_H
#define RD_BROKER_AUTH_QUOTA_H

#include <pthread.h>

#include "daemon/broker/auth/identity.h"
#include "daemon/broker/base/settings.h"

enum rd_quota_kind {
    RD_CONNECTIONS,
    RD_LANES,
    RD_PINNED_BYTES,
    RD_REQUEST_BYTES,
    RD_REPLY_BYTES,
    RD_SUBSCRIBERS,
    RD_HANDSHAKES, /* only counted here; net/handshakes.c bounds them */
    RD_QUOTA_KINDS,
};

struct rd_account;

struct rd_quota_bound {
    uint64_t all, each;
};

/* Starts zeroed but for its lock. */
struct rd_quotas {
    pthread_mutex_t lock; /* guards every account too */
    void *tree;
    struct rd_quota_bound bounds[RD_QUOTA_KINDS];
    uint64_t used[RD_QUOTA_KINDS];
};

void rd_quotas_set_limits(struct rd_quotas *quotas, const struct rd_limits *limits);

/* The user's one account, referenced, or NULL for lack of memory. Give all back before the last
 * drop. */
struct rd_account *rd_account_of(struct rd_quotas *quotas, const struct rd_identity *who);
struct rd_account *rd_account_ref(struct rd_account *account);
void rd_account_unref(struct rd_account *account);

/* As rd_identity_user() gives it. */
const char *rd_account_user(const struct rd_account *account);

/* RINGD_E_LIMIT, naming the limit, unless there is room for `amount` more. The second takes it. */
int rd_account_check(struct rd_account *account, enum rd_quota_kind what, uint64_t amount,
                     struct rd_error *err);
int rd_account_take(struct rd_account *account, enum rd_quota_kind what, uint64_t amount,
                    struct rd_error *err);

/* Gives back, or takes what cannot be refused. */
void rd_account_adjust(struct rd_account *account, enum rd_quota_kind what, int64_t change);

uint64_t rd_account_used(const struct rd_account *account, enum rd_quota_kind what);
uint64_t rd_quotas_used(struct rd_quotas *quotas, enum rd_quota_kind what);

/* What all users together may still take. */
uint64_t rd_quotas_left(struct rd_quotas *quotas, enum rd_quota_kind what);

/* The most that one user can hold. */
uint64_t rd_quotas_share(struct rd_quotas *quotas, enum rd_quota_kind what);

/* Whether what could not be refused has taken the user, or all, `margin` past their limit. */
bool rd_account_is_overdrawn(const struct rd_account *account, enum rd_quota_kind what,
                             uint64_t margin);

#endif
