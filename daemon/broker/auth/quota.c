/* Users' shares of the daemon's resources. Any thread. */
#include "daemon/broker/auth/quota.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/broker/base/lock.h"

struct rd_account {
    char user[RD_IDENTITY_TEXT]; /* first, so that it can stand for the account in the tree */
    struct rd_quotas *quotas;
    bool admin;
    unsigned refs;
    uint64_t used[RD_QUOTA_KINDS];
};

static const struct {
    const char *key, *unit, *advice;
} words[RD_QUOTA_KINDS] = {
    [RD_CONNECTIONS] = {"connections", "connections", "try again later"},
    [RD_LANES] = {"lanes", "lanes", "close a queue, or use the socket"},
    [RD_PINNED_BYTES] = {"pinned_bytes", "bytes of lanes", "close a queue, or use the socket"},
    [RD_REQUEST_BYTES] = {"request_bytes", "bytes of requests", "wait for replies"},
    [RD_REPLY_BYTES] = {"reply_bytes", "bytes of unread replies",
                        "it never ran, so read replies and send it again"},
    [RD_SUBSCRIBERS] = {"subscribers", "subscribers", "try again later"},
};

/* Unless the operator says otherwise, one user leaves a quarter to the others. */
static struct rd_quota_bound bound_of(uint64_t all, uint64_t each)
{
    return (struct rd_quota_bound){all, each ? each : all - all / 4};
}

void rd_quotas_set_limits(struct rd_quotas *quotas, const struct rd_limits *limits)
{
    RD_LOCK_SCOPE(&quotas->lock);
    quotas->bounds[RD_CONNECTIONS] = bound_of(limits->connections, limits->user_connections);
    quotas->bounds[RD_LANES] = bound_of(limits->lanes, limits->user_lanes);
    quotas->bounds[RD_PINNED_BYTES] = bound_of(limits->pinned_bytes, limits->user_pinned_bytes);
    quotas->bounds[RD_REQUEST_BYTES] = bound_of(limits->request_bytes, limits->user_request_bytes);
    quotas->bounds[RD_REPLY_BYTES] = bound_of(limits->reply_bytes, limits->user_reply_bytes);
    quotas->bounds[RD_SUBSCRIBERS] = bound_of(limits->subscribers, limits->user_subscribers);
}

static int compare_users(const void *a, const void *b)
{
    return strcmp(a, b);
}

struct rd_account *rd_account_of(struct rd_quotas *quotas, const struct rd_identity *who)
{
    struct rd_account *fresh = calloc(1, sizeof *fresh), *account, **node;

    if (!fresh)
        return NULL;
    rd_identity_user(who, fresh->user);
    fresh->quotas = quotas;
    fresh->admin = rd_identity_is_admin(who);
    pthread_mutex_lock(&quotas->lock);
    node = tsearch(fresh, &quotas->tree, compare_users);
    account = node ? *node : NULL;
    if (account)
        account->refs++;
    pthread_mutex_unlock(&quotas->lock);
    if (account != fresh)
        free(fresh);
    return account;
}

const char *rd_account_user(const struct rd_account *account)
{
    return account->user;
}

struct rd_account *rd_account_ref(struct rd_account *account)
{
    RD_LOCK_SCOPE(&account->quotas->lock);
    account->refs++;
    return account;
}

void rd_account_unref(struct rd_account *account)
{
    struct rd_quotas *quotas = account->quotas;

    RD_LOCK_SCOPE(&quotas->lock);
    if (--account->refs == 0) {
        tdelete(account, &quotas->tree, compare_users);
        free(account);
    }
}

/* A request past its user's share only waits, so root loses nothing by leaving room for others. */
static bool is_exempt(const struct rd_account *account, enum rd_quota_kind what)
{
    return account->admin && what != RD_REQUEST_BYTES;
}

static int check(const struct rd_account *account, enum rd_quota_kind what, uint64_t amount,
                 struct rd_error *err)
{
    struct rd_quotas *quotas = account->quotas;
    bool by_all = quotas->used[what] + amount > quotas->bounds[what].all;

    if (!by_all &&
        (is_exempt(account, what) || account->used[what] + amount <= quotas->bounds[what].each))
        return 0;
    return rd_fail(err, RINGD_E_LIMIT, "%s may have at most %" PRIu64 " %s (limits.%s%s); %s",
                   by_all ? "all callers together" : account->user,
                   by_all ? quotas->bounds[what].all : quotas->bounds[what].each, words[what].unit,
                   by_all ? "" : "user_", words[what].key, words[what].advice);
}

static void adjust(struct rd_account *account, enum rd_quota_kind what, int64_t change)
{
    account->used[what] += (uint64_t)change;
    account->quotas->used[what] += (uint64_t)change;
}

int rd_account_check(struct rd_account *account, enum rd_quota_kind what, uint64_t amount,
                     struct rd_error *err)
{
    RD_LOCK_SCOPE(&account->quotas->lock);
    return check(account, what, amount, err);
}

int rd_account_take(struct rd_account *account, enum rd_quota_kind what, uint64_t amount,
                    struct rd_error *err)
{
    int status;

    RD_LOCK_SCOPE(&account->quotas->lock);
    status = check(account, what, amount, err);
    if (!status)
        adjust(account, what, (int64_t)amount);
    return status;
}

void rd_account_adjust(struct rd_account *account, enum rd_quota_kind what, int64_t change)
{
    RD_LOCK_SCOPE(&account->quotas->lock);
    adjust(account, what, change);
}

uint64_t rd_account_used(const struct rd_account *account, enum rd_quota_kind what)
{
    RD_LOCK_SCOPE(&account->quotas->lock);
    return account->used[what];
}

uint64_t rd_quotas_used(struct rd_quotas *quotas, enum rd_quota_kind what)
{
    RD_LOCK_SCOPE(&quotas->lock);
    return quotas->used[what];
}

uint64_t rd_quotas_left(struct rd_quotas *quotas, enum rd_quota_kind what)
{
    RD_LOCK_SCOPE(&quotas->lock);
    return quotas->bounds[what].all - MIN(quotas->used[what], quotas->bounds[what].all);
}

uint64_t rd_quotas_share(struct rd_quotas *quotas, enum rd_quota_kind what)
{
    RD_LOCK_SCOPE(&quotas->lock);
    return MIN(quotas->bounds[what].each, quotas->bounds[what].all);
}

bool rd_account_is_overdrawn(const struct rd_account *account, enum rd_quota_kind what,
                             uint64_t margin)
{
    struct rd_quotas *quotas = account->quotas;

    RD_LOCK_SCOPE(&quotas->lock);
    return quotas->used[what] > quotas->bounds[what].all + margin ||
           (!is_exempt(account, what) && account->used[what] > quotas->bounds[what].each + margin);
}
