/*
 * A kernel's own lanes, lent one at a time to the batches of socket callers.
 *
 * Borrowing and giving back are for any thread, and a borrowed lane is its borrower's alone. All
 * else is for the loop's thread. A connection holds at most half of a full pool, and a lane that
 * comes free goes to the waiting connection that holds fewest. The pool grows while batches wait,
 * and shrinks back to one lane when they stop, as each lane pins memory and is polled by the GPU.
 */
#ifndef RD_BROKER_CALLS_POOL_H
#define RD_BROKER_CALLS_POOL_H

#include "daemon/broker/auth/identity.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/calls/dedup.h"
#include "daemon/broker/calls/lanes.h"
#include "proto/wire/frame.h"
#include "proto/wire/lane_client.h"

#define RD_POOL_CAPACITY 256u

struct rd_peer;
struct rd_pool;

/* Lanes are shared out by peer, and faults are blamed on the sender. The peer is only ever
 * compared. */
struct rd_borrower {
    const struct rd_peer *peer;
    const struct rd_identity *sender;
};

/* What a borrower has to remember of a frame until its reply comes. */
struct rd_pending_reply {
    struct rd_reply_header reply;
    uint32_t type;
    uint32_t most_bytes;          /* that it can have, with its header */
    uint64_t deadline_ns;         /* or 0 */
    struct rd_dedup_entry *entry; /* in the dedup cache, or NULL */
};

struct rd_pooled_lane {
    struct rd_lane_client caller;
    struct rd_pending_reply pending[RD_POOL_CAPACITY]; /* by sequence number */

    struct rd_pool *pool;
    struct rd_borrower holder; /* zeros while it is free */
    struct rd_identity sender; /* of a holder that has been detached */
    uint32_t serial;
    bool used;        /* since the pool last looked */
    bool quarantined; /* for its holder's faults, so it is never lent again */
    uv_poll_t poll;
    struct rd_task *sleeper;
    struct rd_task dispose;
};

struct rd_pool_waiter {
    struct rd_borrower borrower;
    struct rd_task *task;         /* posted when the wait is over, */
    struct rd_pooled_lane **lane; /* with a lane here, */
    struct rd_error *err;         /* or a failure here, or neither if the pool was closed */

    bool queued;
    TAILQ_ENTRY(rd_pool_waiter) link;
};

/* An empty pool, referenced once, or NULL. */
struct rd_pool *rd_pool_new(struct rd_lane_table *lane_table, const char *kernel);
struct rd_pool *rd_pool_ref(struct rd_pool *pool);
void rd_pool_unref(struct rd_pool *pool);

/* Orders another lane, if the pool has none or a waiter could use one. */
void rd_pool_grow(struct rd_pool *pool);

/* Its kernel has gone or changed: lends no more, and sends the waiters away. */
void rd_pool_close(struct rd_pool *pool);

/* Who has borrowed the lane of that serial, if anyone has. */
bool rd_pool_borrower(struct rd_pool *pool, uint32_t serial, struct rd_identity *borrower);

/*
 * Before the lane of that serial goes to an engine: sends quarantined waiters away, and returns
 * whether the engine is to refuse the lane.
 */
bool rd_pool_apply_quarantine(struct rd_pool *pool, uint32_t serial);

/* Any thread. A free lane, or NULL. A quarantined caller gets none, and its wait says why. */
struct rd_pooled_lane *rd_pool_borrow(struct rd_pool *pool, struct rd_borrower borrower);

/* Any thread. Whether the pool is full, and a connection that has none of it waits. */
bool rd_pool_is_wanted(struct rd_pool *pool);

/* Any thread. Every reply must have been taken. */
void rd_pool_give_back(struct rd_pooled_lane *lane);

void rd_pool_wait(struct rd_pool *pool, struct rd_pool_waiter *waiter);

/* Ends a wait with neither lane nor failure, unless it is over already. */
void rd_pool_interrupt(struct rd_pool *pool, struct rd_pool_waiter *waiter);

/*
 * Takes the oldest waiter that `suits` out of the queue, to share a borrowed lane; or NULL. Its
 * task is not posted. Those whose connections have lanes of their own are left to wait for these.
 */
struct rd_pool_waiter *rd_pool_take_waiter(const struct rd_pooled_lane *lane,
                                           bool (*suits)(struct rd_pool_waiter *each, void *arg),
                                           void *arg);

/* Runs `task` once a reply can be taken from a borrowed lane. */
void rd_pool_sleep(struct rd_pooled_lane *lane, struct rd_task *task);

/* Ends that sleep early, and posts its task. */
void rd_pool_wake(struct rd_pooled_lane *lane);

/* Lets a loan outlast its borrower. It still counts against that connection's share. */
void rd_pool_detach_borrower(struct rd_pooled_lane *lane);

#endif
