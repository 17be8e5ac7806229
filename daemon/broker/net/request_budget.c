/*
 * The budget for requests, and the connections that wait for it. Any thread, but opening and
 * closing are the loop's.
 */
#include "daemon/broker/net/request_budget.h"

#include <sys/param.h>

#include "daemon/broker/base/lock.h"

/* One frame at a kernel's default limit, with the memory that tracks it. */
#define SMALL_BYTES (68u << 10)

/* ---- With the lock ---- */

static bool fits_for_free(const struct rd_requester *requester)
{
    return requester->wanted <= SMALL_BYTES && !requester->has_small_message;
}

/* A message larger than a user's share takes the whole share, and so runs alone. */
static bool try_cost(struct rd_request_budget *budget, struct rd_requester *requester)
{
    struct rd_error ignored;
    uint64_t share;

    if (fits_for_free(requester)) {
        requester->has_small_message = true;
        requester->cost = 0;
        return true;
    }
    share = rd_quotas_share(budget->quotas, RD_REQUEST_BYTES);
    requester->cost = MIN(requester->wanted, share);
    return !rd_account_take(requester->account, RD_REQUEST_BYTES, requester->cost, &ignored);
}

static void post_review(struct rd_request_budget *budget)
{
    if (!budget->review_posted && !TAILQ_EMPTY(&budget->waiters)) {
        budget->review_posted = true;
        rd_post(budget->loop, &budget->review);
    }
}

static struct rd_requester *next_waiter(const struct rd_request_budget *budget)
{
    struct rd_requester *each, *next = NULL;
    uint64_t least = UINT64_MAX;

    TAILQ_FOREACH (each, &budget->waiters, link) {
        uint64_t held = rd_account_used(each->account, RD_REQUEST_BYTES);

        if (fits_for_free(each))
            return each;
        if (held < least) {
            next = each;
            least = held;
        }
    }
    return next;
}

/* After try_cost() has failed: whether only its own user can make room for it. */
static bool is_over_own_share(struct rd_request_budget *budget,
                              const struct rd_requester *requester)
{
    return rd_account_used(requester->account, RD_REQUEST_BYTES) + requester->cost >
           rd_quotas_share(budget->quotas, RD_REQUEST_BYTES);
}

static void move_waiters_of(struct rd_request_budget *budget, const struct rd_account *account,
                            struct rd_requesters *to)
{
    for (struct rd_requester *each = TAILQ_FIRST(&budget->waiters), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->account == account) {
            TAILQ_REMOVE(&budget->waiters, each, link);
            TAILQ_INSERT_TAIL(to, each, link);
        }
    }
}

/* ---- Taking the lock ---- */

/* Wakes them only once all are chosen, as a connection's lock comes before ours. */
static void on_review(struct rd_task *task)
{
    struct rd_request_budget *budget = RD_OWNER(task, struct rd_request_budget, review);
    struct rd_requesters chosen = TAILQ_HEAD_INITIALIZER(chosen);
    struct rd_requesters skipped = TAILQ_HEAD_INITIALIZER(skipped);
    struct rd_requester *next;

    pthread_mutex_lock(&budget->lock);
    budget->review_posted = false;
    while (budget->started && (next = next_waiter(budget))) {
        if (try_cost(budget, next)) {
            TAILQ_REMOVE(&budget->waiters, next, link);
            TAILQ_INSERT_TAIL(&chosen, next, link);
            next->waiting = false;
            next->granted = true;
        } else if (is_over_own_share(budget, next)) {
            move_waiters_of(budget, next->account, &skipped);
        } else {
            break;
        }
    }
    /* The skipped go back in front. */
    TAILQ_CONCAT(&skipped, &budget->waiters, link);
    TAILQ_CONCAT(&budget->waiters, &skipped, link);
    pthread_mutex_unlock(&budget->lock);
    while ((next = TAILQ_FIRST(&chosen))) {
        TAILQ_REMOVE(&chosen, next, link);
        next->wake(next);
    }
}

void rd_request_budget_review(struct rd_request_budget *budget)
{
    RD_LOCK_SCOPE(&budget->lock);
    post_review(budget);
}

void rd_request_budget_init(struct rd_request_budget *budget, struct rd_loop *loop,
                            struct rd_quotas *quotas)
{
    *budget = (struct rd_request_budget){
        .loop = loop,
        .quotas = quotas,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .waiters = TAILQ_HEAD_INITIALIZER(budget->waiters),
        .review.run = on_review,
    };
}

void rd_request_budget_start(struct rd_request_budget *budget)
{
    RD_LOCK_SCOPE(&budget->lock);
    budget->started = true;
    post_review(budget);
}

bool rd_request_budget_take(struct rd_request_budget *budget, struct rd_requester *requester,
                            size_t bytes, size_t *cost)
{
    bool taken;

    RD_LOCK_SCOPE(&budget->lock);
    requester->wanted = bytes;
    taken = requester->granted ||
            (budget->started && (fits_for_free(requester) || TAILQ_EMPTY(&budget->waiters)) &&
             try_cost(budget, requester));
    requester->granted = false;
    if (taken) {
        *cost = requester->cost;
    } else {
        requester->waiting = true;
        TAILQ_INSERT_TAIL(&budget->waiters, requester, link);
        post_review(budget);
    }
    return taken;
}

bool rd_request_budget_try(struct rd_request_budget *budget, struct rd_requester *requester,
                           size_t bytes, size_t *cost)
{
    RD_LOCK_SCOPE(&budget->lock);
    requester->wanted = bytes;
    if ((bytes > SMALL_BYTES && !TAILQ_EMPTY(&budget->waiters)) || !try_cost(budget, requester))
        return false;
    *cost = requester->cost;
    return true;
}

void rd_request_budget_give_back(struct rd_request_budget *budget, struct rd_requester *requester,
                                 size_t cost)
{
    RD_LOCK_SCOPE(&budget->lock);
    if (cost)
        rd_account_adjust(requester->account, RD_REQUEST_BYTES, -(int64_t)cost);
    else
        requester->has_small_message = false;
    if (cost || requester->waiting)
        post_review(budget);
}

void rd_request_budget_leave(struct rd_request_budget *budget, struct rd_requester *requester)
{
    RD_LOCK_SCOPE(&budget->lock);
    if (requester->waiting)
        TAILQ_REMOVE(&budget->waiters, requester, link);
    if (requester->granted)
        rd_account_adjust(requester->account, RD_REQUEST_BYTES, -(int64_t)requester->cost);
    requester->waiting = requester->granted = false;
    post_review(budget);
}
