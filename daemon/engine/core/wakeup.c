/*
 * Wake-ups, both ways, over each lane's connection.
 *
 * Caller to kernel. A caller submits, fences, and reads the lane's `kernel` word; if that says
 * parked, it sends a wake-up. To park, the engine *announces* that in the word, fences, and reads
 * the doorbells. One of the two always sees the other. Each announcement has a new number, so a
 * caller sends one wake-up for each. A caller does not fence while the word says resident. So after
 * evicting such a kernel, the engine reads the doorbells again when it has left, and a millisecond
 * later. A caller that goes to sleep sends a wake-up in any case.
 *
 * Kernel to caller. A GPU cannot wake a process. A caller that is about to sleep raises `asleep` in
 * its lane and sends a wake-up, which makes the lane a *sleeper*. The engine polls each sleeper's
 * replies, less often the longer it has slept. Then it sends a byte, and sets `woken` to `asleep`.
 */
#include "daemon/engine/core/wakeup.h"

#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/engine/core/scheduler.h"

#define MIN_NAP_NS (10 * RD_US)
#define MAX_NAP_NS (4 * RD_MS)
#define SUSPICIOUS_NS (2 * RD_MS) /* a caller that has slept this long may be behind a fault */

static void write_announcement(const struct rd_engine *engine, struct rd_lane *lane)
{
    const struct rd_kernel *kernel = lane->kernel;
    uint32_t word = RD_LOAD(lane->head->kernel, RELAXED) / RD_KERNEL_STEP * RD_KERNEL_STEP;
    bool may_park = kernel->past & RD_PAST_EVICTED || rd_idle_limit_ns(engine, kernel);

    word += rd_is_held(kernel, RD_HOLD_PARKED) ? RD_KERNEL_STEP + RD_KERNEL_PARKED
            : may_park                         ? RD_KERNEL_AWAKE
                                               : RD_KERNEL_RESIDENT;
    RD_STORE(lane->head->kernel, word, RELAXED);
}

void rd_announce_lane(const struct rd_engine *engine, struct rd_lane *lane)
{
    write_announcement(engine, lane);
    /* Announce, fence, look again: pairs with the fence in the caller's wake_kernel(). */
    atomic_thread_fence(memory_order_seq_cst);
}

void rd_announce(const struct rd_engine *engine, struct rd_kernel *kernel)
{
    RD_EACH_LANE (kernel, lane)
        write_announcement(engine, lane);
    atomic_thread_fence(memory_order_seq_cst); /* as above */
}

static void note_sleep(struct rd_engine *engine, struct rd_lane *lane)
{
    /* acquire: pairs with the release in rd_lane_client_arm() */
    if (RD_LOAD(lane->head->asleep, ACQUIRE) == RD_LOAD(lane->head->woken, RELAXED))
        return;
    lane->asleep_since = rd_now_ns();
    if (!lane->sleeping) {
        lane->sleeping = true;
        lane->next_sleeper = engine->sleepers;
        engine->sleepers = lane;
    }
}

int rd_listen_to_lane(struct rd_engine *engine, struct rd_lane *lane, struct rd_error *err)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = lane};

    if (epoll_ctl(engine->events, EPOLL_CTL_ADD, lane->socket, &event) < 0)
        return rd_fail_errno(err, "cannot watch a lane's connection");
    note_sleep(engine, lane); /* a dead engine may have taken its wake-up */
    return RINGD_OK;
}

void rd_forget_lane(struct rd_engine *engine, struct rd_lane *lane)
{
    if (lane->sleeping) {
        struct rd_lane **link = &engine->sleepers;

        while (*link != lane)
            link = &(*link)->next_sleeper;
        *link = lane->next_sleeper;
        lane->sleeping = false;
    }
    if (lane->socket >= 0) {
        epoll_ctl(engine->events, EPOLL_CTL_DEL, lane->socket, NULL);
        close(lane->socket);
        lane->socket = -1;
    }
}

static void read_wakeup(struct rd_engine *engine, struct rd_lane *lane, bool woke)
{
    rd_wakeup core = -1;
    ssize_t len = recv(lane->socket, &core, sizeof core, MSG_DONTWAIT);

    if (len == 0 || (len < 0 && errno != EAGAIN && errno != EINTR)) {
        rd_forget_lane(engine, lane); /* the broker sees it too, and detaches it */
        return;
    }
    if (woke || rd_is_held(lane->kernel, RD_HOLD_PARKED))
        engine->caller_core = core;
    if (rd_is_held(lane->kernel, RD_HOLD_PARKED)) {
        rd_announce_lane(engine, lane); /* staying parked, it needs another wake-up */
        rd_wake_for_lane(engine, lane);
    }
    note_sleep(engine, lane);
}

/* Launches come first. A caller that shares our core then has it back while its kernel starts. */
void rd_handle_wakeups(struct rd_engine *engine, struct rd_lane *const *lanes, unsigned count)
{
    unsigned waker = count; /* the last lane that woke a kernel; `count` for none */

    for (unsigned i = 0; i < count; i++)
        if (rd_wake_for_lane(engine, lanes[i]))
            waker = i;
    if (waker < count && engine->beside_caller)
        sched_yield();
    for (unsigned i = 0; i < count; i++)
        read_wakeup(engine, lanes[i], i == waker);
}

/*
 * Waking an idle core takes as long as the launch that follows. So with every kernel parked, the
 * engine waits on the core of the last caller, which is awake if that caller is the next as well.
 */
void rd_wait_beside_caller(struct rd_engine *engine, bool beside)
{
    int core = engine->caller_core;
    cpu_set_t one, *usual = &engine->usual_cores;

    if (beside == engine->beside_caller)
        return;
    if (!beside) {
        sched_setaffinity(0, sizeof *usual, usual);
        engine->beside_caller = false;
    } else if (core >= 0 && core < CPU_SETSIZE && !sched_getaffinity(0, sizeof *usual, usual) &&
               CPU_ISSET(core, usual)) {
        CPU_ZERO(&one);
        CPU_SET(core, &one);
        engine->beside_caller = !sched_setaffinity(0, sizeof one, &one);
    }
}

static bool wait_is_over(const struct rd_lane *lane)
{
    const struct rd_lane_head *head = lane->head;
    uint32_t oldest = RD_LOAD(head->oldest, RELAXED), ahead = RD_LOAD(head->ahead, RELAXED);
    uint32_t reach = RD_LOAD(head->reach, RELAXED), answered = 0;

    if ((int32_t)(RD_LOAD(head->bell.released, RELAXED) - oldest) > 0)
        return true; /* it found the reply by itself */
    for (uint32_t i = 0; i < reach && i < lane->shape.window; i++)
        answered += rd_lane_answered(head, &lane->shape, oldest + i);
    return answered > ahead;
}

bool rd_owes_wake(const struct rd_engine *engine, uint64_t asleep_by)
{
    for (const struct rd_lane *lane = engine->sleepers; lane; lane = lane->next_sleeper)
        if (rd_is_launched(lane->kernel) && lane->asleep_since <= asleep_by)
            return true;
    return false;
}

uint64_t rd_serve_wakes(struct rd_engine *engine)
{
    uint64_t messaging_at = engine->hooks.poll_messaging(engine), latest = 0, now, nap;

    for (struct rd_lane **link = &engine->sleepers, *lane; (lane = *link);) {
        uint32_t sleep = RD_LOAD(lane->head->asleep, ACQUIRE);

        if (wait_is_over(lane)) {
            /* Byte first: a death in between then costs a second wake-up, not a lost one. */
            send(lane->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
            RD_STORE(lane->head->woken, sleep, RELAXED);
            lane->sleeping = false;
            *link = lane->next_sleeper;
        } else {
            latest = MAX(latest, lane->asleep_since);
            link = &lane->next_sleeper;
        }
    }
    if (!engine->sleepers)
        return messaging_at;
    now = rd_now_ns();
    if (now - latest > SUSPICIOUS_NS)
        rd_device_check(engine->device); /* sooner than the next tick would */
    nap = (now - latest) / 8;
    return MIN(now + MIN(MAX(nap, MIN_NAP_NS), MAX_NAP_NS), messaging_at);
}
