/*
 * What each user holds of the daemon's resources, against the limits for one user and for all.
 * A user is what rd_identity_user() names. Root and the daemon's own user are bound only by the
 * totals, except for requests. Any thread.
 */
#ifndef RD_ACCOUNTS_H
#define RD_ACCOUNTS_H

#include "daemon/broker/config.h"
#include "daemon/broker/guard/identity.h"

enum rd_resource {
    RD_CONNECTIONS,
    RD_LANES,
    RD_PINNED_BYTES,
    RD_REQUEST_BYTES,
    RD_REPLY_BYTES,
    RD_SUBSCRIBERS,
    RD_HANDSHAKES, /* only counted here; net/handshakes.c bounds them */
    RD_RESOURCES,
};

struct rd_account;

void rd_accounts_set_limits(const struct rd_limits *limits);

/* The user's one account, held, or NULL for lack of memory. Give all back before the last drop. */
struct rd_account *rd_account_of(const struct rd_identity *who);
struct rd_account *rd_account_hold(struct rd_account *account);
void rd_account_drop(struct rd_account *account);

/* RINGD_E_LIMIT, naming the limit, unless there is room for `amount` more. Only one takes it. */
int rd_account_check(struct rd_account *account, enum rd_resource what, uint64_t amount,
                     struct rd_error *err);
int rd_account_take(struct rd_account *account, enum rd_resource what, uint64_t amount,
                    struct rd_error *err);

/* Gives back, or takes what cannot be refused. */
void rd_account_adjust(struct rd_account *account, enum rd_resource what, int64_t change);

uint64_t rd_account_used(const struct rd_account *account, enum rd_resource what);
uint64_t rd_accounts_used(enum rd_resource what);

/* The most that one user can hold. */
uint64_t rd_accounts_share(enum rd_resource what);

/* Whether what could not be refused has taken the user, or all, `margin` past their limit. */
bool rd_account_is_overdrawn(const struct rd_account *account, enum rd_resource what,
                             uint64_t margin);

#endif
