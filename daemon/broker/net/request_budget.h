/*
 * The budget for requests that are arriving or running: limits.request_bytes, and each user's
 * share.
 *
 * A message is counted whole before its body is read, so every message that has room can finish. A
 * connection whose next message has no room waits, unread. When room comes free, the oldest waiter
 * of the user that holds least goes next, and none passes it, unless it waits for its own user's
 * share. Besides, each connection may always have one small message, which is not counted: whatever
 * others hold, plain calls are served. Any thread, but opening and closing are the loop's.
 */
#ifndef RD_BROKER_NET_REQUEST_BUDGET_H
#define RD_BROKER_NET_REQUEST_BUDGET_H

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/broker/auth/quota.h"
#include "daemon/broker/base/loop.h"

/* A connection, as the budget knows it. It starts zeroed but for the first two. */
struct rd_requester {
    struct rd_account *account;
    void (*wake)(struct rd_requester *requester); /* on the loop's thread, to take again */

    bool has_small_message;
    bool waiting, granted;
    size_t wanted, cost;
    TAILQ_ENTRY(rd_requester) link;
};

struct rd_request_budget {
    struct rd_loop *loop;
    struct rd_quotas *quotas;
    pthread_mutex_t lock; /* guards the requesters too */
    TAILQ_HEAD(rd_requesters, rd_requester) waiters;
    atomic_bool started;
    bool review_posted;
    struct rd_task review;
};

/* ---- The loop's thread ---- */

void rd_request_budget_init(struct rd_request_budget *budget, struct rd_loop *loop,
                            struct rd_quotas *quotas);

/* Until this, every message waits. */
void rd_request_budget_start(struct rd_request_budget *budget);

/* Gives room to the waiters that now fit. Needed only after the limits have changed. */
void rd_request_budget_review(struct rd_request_budget *budget);

/* Ends a wait for good. What it has taken is still to be given back. */
void rd_request_budget_leave(struct rd_request_budget *budget, struct rd_requester *requester);

/* ---- Any thread ---- */

/* Gives what to pass to rd_request_budget_give_back(), or returns false, and `wake` follows. */
bool rd_request_budget_take(struct rd_request_budget *budget, struct rd_requester *requester,
                            size_t bytes, size_t *cost);

/* The same for one that cannot wait. Only a small message passes those that do. */
bool rd_request_budget_try(struct rd_request_budget *budget, struct rd_requester *requester,
                           size_t bytes, size_t *cost);

void rd_request_budget_give_back(struct rd_request_budget *budget, struct rd_requester *requester,
                                 size_t cost);

#endif
