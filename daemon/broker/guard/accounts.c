/* Users' shares of the daemon's resources. Any thread. */
#include "daemon/broker/guard/accounts.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct rd_account {
    char user[RD_IDENTITY_TEXT]; /* first, so that it can stand for the account in the tree */
    bool admin;
    unsigned holders;
    uint64_t used[RD_RESOURCES];
};

static const struct {
    const char *key, *unit, *advice;
} words[RD_RESOURCES] = {
    [RD_CONNECTIONS] = {"connections", "connections", "try again later"},
    [RD_LANES] = {"lanes", "lanes", "close a queue, or use the socket"},
    [RD_PINNED_BYTES] = {"pinned_bytes", "bytes of lanes", "close a queue, or use the socket"},
    [RD_REQUEST_BYTES] = {"request_bytes", "bytes of requests", "wait for replies"},
    [RD_REPLY_BYTES] = {"reply_bytes", "bytes of unread replies",
                        "it never ran, so read replies and send it again"},
    [RD_SUBSCRIBERS] = {"subscribers", "subscribers", "try again later"},
};

struct bound {
    uint64_t all, each;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards every account too */
static void *tree;
static struct bound bounds[RD_RESOURCES];
static uint64_t used[RD_RESOURCES];

/* Unless the operator says otherwise, one user leaves a quarter to the others. */
static struct bound bound_of(uint64_t all, uint64_t each)
{
    return (struct bound){all, each ? each : all - all / 4};
}

void rd_accounts_set_limits(const struct rd_limits *limits)
{
    pthread_mutex_lock(&lock);
    bounds[RD_CONNECTIONS] = bound_of(limits->connections, limits->user_connections);
    bounds[RD_LANES] = bound_of(limits->lanes, limits->user_lanes);
    bounds[RD_PINNED_BYTES] = bound_of(limits->pinned_bytes, limits->user_pinned_bytes);
    bounds[RD_REQUEST_BYTES] = bound_of(limits->request_bytes, limits->user_request_bytes);
    bounds[RD_REPLY_BYTES] = bound_of(limits->reply_bytes, limits->user_reply_bytes);
    bounds[RD_SUBSCRIBERS] = bound_of(limits->subscribers, limits->user_subscribers);
    pthread_mutex_unlock(&lock);
}

static int compare_users(const void *a, const void *b)
{
    return strcmp(a, b);
}

struct rd_account *rd_account_of(const struct rd_identity *who)
{
    struct rd_account *fresh = calloc(1, sizeof *fresh), *account, **node;

    if (!fresh)
        return NULL;
    rd_identity_user(who, fresh->user);
    fresh->admin = rd_identity_is_admin(who);
    pthread_mutex_lock(&lock);
    node = tsearch(fresh, &tree, compare_users);
    account = node ? *node : NULL;
    if (account)
        account->holders++;
    pthread_mutex_unlock(&lock);
    if (account != fresh)
        free(fresh);
    return account;
}

struct rd_account *rd_account_hold(struct rd_account *account)
{
    pthread_mutex_lock(&lock);
    account->holders++;
    pthread_mutex_unlock(&lock);
    return account;
}

void rd_account_drop(struct rd_account *account)
{
    pthread_mutex_lock(&lock);
    if (--account->holders == 0) {
        tdelete(account, &tree, compare_users);
        free(account);
    }
    pthread_mutex_unlock(&lock);
}

/* A request past its user's share only waits, so root loses nothing by leaving room for others. */
static bool is_exempt(const struct rd_account *account, enum rd_resource what)
{
    return account->admin && what != RD_REQUEST_BYTES;
}

static int check(const struct rd_account *account, enum rd_resource what, uint64_t amount,
                 struct rd_error *err)
{
    bool by_all = used[what] + amount > bounds[what].all;

    if (!by_all && (is_exempt(account, what) || account->used[what] + amount <= bounds[what].each))
        return 0;
    return rd_fail(err, RINGD_E_LIMIT, "%s may have at most %" PRIu64 " %s (limits.%s%s); %s",
                   by_all ? "all callers together" : account->user,
                   by_all ? bounds[what].all : bounds[what].each, words[what].unit,
                   by_all ? "" : "user_", words[what].key, words[what].advice);
}

static void adjust(struct rd_account *account, enum rd_resource what, int64_t change)
{
    account->used[what] += (uint64_t)change;
    used[what] += (uint64_t)change;
}

int rd_account_check(struct rd_account *account, enum rd_resource what, uint64_t amount,
                     struct rd_error *err)
{
    int status;

    pthread_mutex_lock(&lock);
    status = check(account, what, amount, err);
    pthread_mutex_unlock(&lock);
    return status;
}

int rd_account_take(struct rd_account *account, enum rd_resource what, uint64_t amount,
                    struct rd_error *err)
{
    int status;

    pthread_mutex_lock(&lock);
    status = check(account, what, amount, err);
    if (!status)
        adjust(account, what, (int64_t)amount);
    pthread_mutex_unlock(&lock);
    return status;
}

void rd_account_adjust(struct rd_account *account, enum rd_resource what, int64_t change)
{
    pthread_mutex_lock(&lock);
    adjust(account, what, change);
    pthread_mutex_unlock(&lock);
}

static uint64_t read_count(const uint64_t *count)
{
    uint64_t now;

    pthread_mutex_lock(&lock);
    now = *count;
    pthread_mutex_unlock(&lock);
    return now;
}

uint64_t rd_account_used(const struct rd_account *account, enum rd_resource what)
{
    return read_count(&account->used[what]);
}

uint64_t rd_accounts_used(enum rd_resource what)
{
    return read_count(&used[what]);
}

uint64_t rd_accounts_share(enum rd_resource what)
{
    uint64_t all = read_count(&bounds[what].all), each = read_count(&bounds[what].each);

    return each < all ? each : all;
}

bool rd_account_is_overdrawn(const struct rd_account *account, enum rd_resource what,
                             uint64_t margin)
{
    bool overdrawn;

    pthread_mutex_lock(&lock);
    overdrawn = used[what] > bounds[what].all + margin ||
                (!is_exempt(account, what) && account->used[what] > bounds[what].each + margin);
    pthread_mutex_unlock(&lock);
    return overdrawn;
}
