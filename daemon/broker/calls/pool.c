/*
 * A kernel's own lanes. Borrowing and giving back are for any thread, and all else for the
 * loop's.
 */
#include "daemon/broker/calls/pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/calls/peers.h"
#include "proto/wire/lane_memory.h"

#define LANE_BYTES (RD_LANE_DEFAULT_BYTES / 2)
#define SHARE (RD_POOL_LANES / 2)
#define SHRINK_MS 2000

struct rd_pool {
    struct rd_lane_table *lane_table;
    /* Guards these and each lane's holder. While a lane is free, every waiter has its share. */
    pthread_mutex_t lock;
    struct rd_pooled_lane *lanes[RD_POOL_LANES];
    unsigned count;
    TAILQ_HEAD(, rd_pool_waiter) waiters;
    bool closed;

    unsigned refs;
    uv_timer_t shrink; /* runs only while there are several lanes */
    struct rd_lane_order order;
    int our_end; /* of the ordered lane's connection; -1 while there is no order */
};

/* ---- With the lock ---- */

static unsigned held_by(const struct rd_pool *pool, const struct rd_peer *peer)
{
    unsigned held = 0;

    for (unsigned i = 0; i < pool->count; i++)
        held += pool->lanes[i]->holder.peer == peer;
    return held;
}

/*
 * The oldest waiter among those whose connections hold fewest. `giver` is giving a lane back, which
 * still counts against it, so that a connection's backlog does not come before others' turns.
 */
static struct rd_pool_waiter *next_waiter(const struct rd_pool *pool, const struct rd_peer *giver)
{
    struct rd_pool_waiter *each, *best = NULL;
    unsigned fewest = 0;

    TAILQ_FOREACH (each, &pool->waiters, link) {
        unsigned held = held_by(pool, each->borrower.peer);

        if (held == 0)
            return each;
        if ((held < SHARE || each->borrower.peer == giver) && (!best || held < fewest)) {
            best = each;
            fewest = held;
        }
    }
    return best;
}

static void end_wait(struct rd_pool *pool, struct rd_pool_waiter *waiter)
{
    TAILQ_REMOVE(&pool->waiters, waiter, link);
    waiter->queued = false;
    rd_post(pool->lane_table->loop, waiter->task);
}

static void pass_on(struct rd_pool *pool, struct rd_pooled_lane *lane)
{
    struct rd_pool_waiter *waiter = next_waiter(pool, lane->holder.peer);

    lane->used = true;
    lane->holder = waiter ? waiter->borrower : (struct rd_borrower){0};
    if (waiter) {
        *waiter->lane = lane;
        end_wait(pool, waiter);
    }
}

static struct rd_pooled_lane *take_free(struct rd_pool *pool, struct rd_borrower borrower)
{
    if (pool->closed || held_by(pool, borrower.peer) >= SHARE)
        return NULL;
    for (unsigned i = 0; i < pool->count; i++) {
        if (!pool->lanes[i]->holder.peer) {
            pool->lanes[i]->holder = borrower;
            return pool->lanes[i];
        }
    }
    return NULL;
}

static int check(const struct rd_pool *pool, struct rd_borrower borrower, struct rd_error *err)
{
    return rd_quarantine_check(&pool->lane_table->registry->quarantine, pool->order.kernel,
                               borrower.sender, err);
}

static struct rd_pooled_lane *find_lent(const struct rd_pool *pool, uint32_t serial)
{
    for (unsigned i = 0; i < pool->count; i++)
        if (pool->lanes[i]->serial == serial && pool->lanes[i]->holder.peer)
            return pool->lanes[i];
    return NULL;
}

static void take_out(struct rd_pool *pool, const struct rd_pooled_lane *lane)
{
    unsigned i = 0;

    while (pool->lanes[i] != lane)
        i++;
    pool->lanes[i] = pool->lanes[--pool->count];
}

/* ---- Lending ---- */

struct rd_pooled_lane *rd_pool_borrow(struct rd_pool *pool, struct rd_borrower borrower)
{
    struct rd_error ignored;

    RD_LOCK_SCOPE(&pool->lock);
    return check(pool, borrower, &ignored) ? NULL : take_free(pool, borrower);
}

bool rd_pool_is_wanted(struct rd_pool *pool)
{
    const struct rd_pool_waiter *next;

    RD_LOCK_SCOPE(&pool->lock);
    next = pool->count == RD_POOL_LANES ? next_waiter(pool, NULL) : NULL;
    return next && held_by(pool, next->borrower.peer) == 0;
}

void rd_pool_give_back(struct rd_pooled_lane *lane)
{
    struct rd_pool *pool = lane->pool;

    rd_lane_client_release(&lane->caller);
    RD_LOCK_SCOPE(&pool->lock);
    if (lane->caller.ended || lane->quarantined) {
        /*
         * The pool outlives this task: its borrower still holds a version, whose end comes
         * later.
         */
        take_out(pool, lane);
        rd_post(lane->pool->lane_table->loop, &lane->dispose);
    } else {
        pass_on(pool, lane);
    }
}

void rd_pool_wait(struct rd_pool *pool, struct rd_pool_waiter *waiter)
{
    bool refused = check(pool, waiter->borrower, waiter->err);

    pthread_mutex_lock(&pool->lock);
    waiter->queued = true;
    TAILQ_INSERT_TAIL(&pool->waiters, waiter, link);
    *waiter->lane = refused ? NULL : take_free(pool, waiter->borrower);
    if (*waiter->lane || pool->closed || refused)
        end_wait(pool, waiter);
    pthread_mutex_unlock(&pool->lock);
    rd_pool_grow(pool);
}

void rd_pool_interrupt(struct rd_pool *pool, struct rd_pool_waiter *waiter)
{
    RD_LOCK_SCOPE(&pool->lock);
    if (waiter->queued)
        end_wait(pool, waiter);
}

struct rd_pool_waiter *rd_pool_take_waiter(const struct rd_pooled_lane *lane,
                                           bool (*suits)(struct rd_pool_waiter *each, void *arg),
                                           void *arg)
{
    struct rd_pool *pool = lane->pool;
    struct rd_pool_waiter *each;

    RD_LOCK_SCOPE(&pool->lock);
    TAILQ_FOREACH (each, &pool->waiters, link) {
        const struct rd_peer *peer = each->borrower.peer;

        if ((peer == lane->holder.peer || !held_by(pool, peer)) && suits(each, arg)) {
            TAILQ_REMOVE(&pool->waiters, each, link);
            each->queued = false;
            return each;
        }
    }
    return NULL;
}

static void on_wake(uv_poll_t *poll, int status, int events)
{
    struct rd_pooled_lane *lane = poll->data;

    (void)status;
    (void)events;
    uv_poll_stop(poll);
    rd_lane_client_wake(&lane->caller);
    lane->sleeper->run(lane->sleeper);
}

void rd_pool_sleep(struct rd_pooled_lane *lane, struct rd_task *task)
{
    lane->sleeper = task;
    rd_lane_client_arm(&lane->caller);
    uv_poll_start(&lane->poll, UV_READABLE, on_wake);
}

void rd_pool_wake(struct rd_pooled_lane *lane)
{
    uv_poll_stop(&lane->poll);
    rd_post(lane->pool->lane_table->loop, lane->sleeper);
}

void rd_pool_detach_borrower(struct rd_pooled_lane *lane)
{
    RD_LOCK_SCOPE(&lane->pool->lock);
    lane->sender = *lane->holder.sender;
    lane->holder.sender = &lane->sender;
}

/* ---- Quarantine ---- */

bool rd_pool_borrower(struct rd_pool *pool, uint32_t serial, struct rd_identity *borrower)
{
    const struct rd_pooled_lane *lane;

    RD_LOCK_SCOPE(&pool->lock);
    lane = find_lent(pool, serial);
    if (lane)
        *borrower = *lane->holder.sender;
    return lane;
}

bool rd_pool_apply_quarantine(struct rd_pool *pool, uint32_t serial)
{
    struct rd_pooled_lane *lane;
    struct rd_error ignored;

    RD_LOCK_SCOPE(&pool->lock);
    for (struct rd_pool_waiter *each = TAILQ_FIRST(&pool->waiters), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (check(pool, each->borrower, each->err))
            end_wait(pool, each);
    }
    lane = find_lent(pool, serial);
    return lane && (lane->quarantined |= check(pool, lane->holder, &ignored) != 0);
}

/* ---- Growing and shrinking ---- */

static void destroy_lane(struct rd_pooled_lane *lane)
{
    uv_close((uv_handle_t *)&lane->poll, rd_free_handle_data);
    close(lane->caller.socket);
    rd_lane_client_close(&lane->caller, true);
}

static void on_dispose(struct rd_task *task)
{
    struct rd_pooled_lane *lane = RD_OWNER(task, struct rd_pooled_lane, dispose);

    rd_pool_grow(lane->pool);
    destroy_lane(lane);
}

static void on_shrink(uv_timer_t *timer)
{
    struct rd_pool *pool = timer->data;

    RD_LOCK_SCOPE(&pool->lock);
    for (unsigned i = pool->count; i-- > 0 && pool->count > 1;) {
        struct rd_pooled_lane *lane = pool->lanes[i];

        if (lane->holder.peer || lane->used) {
            lane->used = false;
        } else {
            take_out(pool, lane);
            destroy_lane(lane);
        }
    }
    if (pool->count <= 1)
        uv_timer_stop(timer);
}

/* Takes over `socket` if it succeeds. */
static int add_lane(struct rd_pool *pool, int memfd, int socket, struct rd_error *err)
{
    struct rd_pooled_lane *lane = calloc(1, sizeof *lane);
    int error;

    if (!lane)
        return rd_fail_errno(err, "cannot make a lane");
    if (rd_lane_client_open(&lane->caller, memfd, socket, false, err)) {
        free(lane);
        return err->status;
    }
    error = uv_poll_init(&pool->lane_table->loop->uv, &lane->poll, socket);
    if (error) {
        rd_lane_client_close(&lane->caller, true);
        free(lane);
        return rd_fail_uv(err, error, "watch a lane's connection");
    }
    lane->pool = pool;
    lane->serial = rd_lane_serial(pool->order.lane);
    lane->poll.data = lane;
    lane->dispose.run = on_dispose;

    RD_LOCK_SCOPE(&pool->lock);
    pool->lanes[pool->count++] = lane;
    pass_on(pool, lane);
    if (pool->count > 1)
        uv_timer_start(&pool->shrink, on_shrink, SHRINK_MS, SHRINK_MS);
    return 0;
}

/*
 * With a lane to wait for, the waiters can do without another. With none they would wait
 * forever.
 */
static void fail_to_grow(struct rd_pool *pool, const struct rd_error *err)
{
    struct rd_pool_waiter *waiter;

    if (pool->closed || err->status == RINGD_E_UNAVAILABLE)
        return;
    rd_log_as(RD_LOG_WARNING, pool->order.kernel, "%s: no lane for socket callers: %s",
              pool->order.kernel, err->text);
    RD_LOCK_SCOPE(&pool->lock);
    while (pool->count == 0 && (waiter = TAILQ_FIRST(&pool->waiters))) {
        rd_fail(waiter->err, RINGD_E_UNAVAILABLE, "no lane to '%s': %s", pool->order.kernel,
                err->text);
        end_wait(pool, waiter);
    }
}

static void on_lane(struct rd_lane_order *order, int memfd, const struct rd_version *version,
                    const struct rd_error *refusal)
{
    struct rd_pool *pool = RD_OWNER(order, struct rd_pool, order);
    int socket = pool->our_end;
    struct rd_error err;

    close(order->socket);
    pool->our_end = -1;
    /* The lane of a closed pool was made for its successor; hanging up ends it. */
    if (version && !pool->closed && add_lane(pool, memfd, socket, &err) == 0) {
        rd_pool_grow(pool);
    } else {
        close(socket);
        fail_to_grow(pool, version ? &err : refusal);
    }
    rd_pool_unref(pool);
}

void rd_pool_grow(struct rd_pool *pool)
{
    struct rd_error err;
    bool wanted;
    int pair[2];

    if (pool->closed || pool->our_end >= 0)
        return;
    pthread_mutex_lock(&pool->lock);
    wanted = pool->count == 0 || (pool->count < RD_POOL_LANES && next_waiter(pool, NULL));
    pthread_mutex_unlock(&pool->lock);
    if (!wanted)
        return;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0) {
        rd_fail_errno(&err, "cannot make a connection");
        fail_to_grow(pool, &err);
        return;
    }
    pool->our_end = pair[0];
    pool->order.socket = pair[1];
    rd_lane_open(&rd_pool_ref(pool)->order);
}

/* ---- Life ---- */

struct rd_pool *rd_pool_new(struct rd_lane_table *lane_table, const char *kernel)
{
    struct rd_pool *pool = malloc(sizeof *pool);

    if (!pool)
        return NULL;
    *pool = (struct rd_pool){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .lane_table = lane_table,
        .refs = 1,
        .order = {.lane_table = lane_table,
                  .capacity = RD_POOL_CAPACITY,
                  .bytes = LANE_BYTES,
                  .done = on_lane},
        .our_end = -1,
    };
    TAILQ_INIT(&pool->waiters);
    uv_timer_init(&lane_table->loop->uv, &pool->shrink);
    pool->shrink.data = pool;
    snprintf(pool->order.kernel, sizeof pool->order.kernel, "%s", kernel);
    return pool;
}

struct rd_pool *rd_pool_ref(struct rd_pool *pool)
{
    pool->refs++;
    return pool;
}

void rd_pool_unref(struct rd_pool *pool)
{
    if (--pool->refs)
        return;
    for (unsigned i = 0; i < pool->count; i++)
        destroy_lane(pool->lanes[i]);
    pthread_mutex_destroy(&pool->lock);
    uv_close((uv_handle_t *)&pool->shrink, rd_free_handle_data);
}

void rd_pool_close(struct rd_pool *pool)
{
    uv_timer_stop(&pool->shrink);
    RD_LOCK_SCOPE(&pool->lock);
    pool->closed = true;
    while (!TAILQ_EMPTY(&pool->waiters))
        end_wait(pool, TAILQ_FIRST(&pool->waiters));
}
