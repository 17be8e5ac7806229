/*
 * Stopping kernels, and waiting until they have stopped. engine.h has the run states and the holds,
 * and scheduler.c decides which of the kernels without a hold are launched.
 *
 * A launch starts a kernel's dispatch loop, which serves until the engine sets its stop signal, and
 * then leaves between two messages. It is *resident* once all of its blocks have started.
 *
 * An `event_driven` kernel is parked once it has been idle for its `idle_ms`. Where spinning takes
 * a core, every kernel gets a *short park* soon after its last message. That shows nowhere: the
 * next launch is not counted and runs no hook.
 *
 * Some driver calls wait until no kernel is resident, so they go between a stop of all kernels and
 * a resume. A resume launches the largest blocks first, which packs the processors best.
 */
#include "daemon/engine/core/residency.h"

#include <sched.h>
#include <sys/param.h>

#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/spare_memory.h"
#include "daemon/engine/core/wakeup.h"

/* Several times what kernels take to be resident again and to answer what waited for them. */
#define START_NS RD_MS

/* Long enough for many time slices of other processes that share the GPU. */
#define PROBE_NS (500 * RD_MS)

#define FIRST_LOOK_NS RD_MS
#define PRINT_NS (100 * RD_MS)   /* between flushes of what handlers print */
#define SETTLED_NS (100 * RD_MS) /* an evicted kernel that stays this long is resident for good */

/* Kernels with more blocks than this on a processor fit into any gap. */
#define LARGE_PER_PROCESSOR 8

/* So many lanes that only a stop will free are worth one, lest they use up the limit on lanes. */
#define MAX_STUCK_LANES 64

void rd_wait_step(struct rd_engine *engine, uint64_t since)
{
    struct timespec nap = rd_timespec(50 * RD_US);

    if (rd_now_ns() - since < RD_PROMPT_STOP_NS)
        sched_yield();
    else
        nanosleep(&nap, NULL);
    rd_service_events(engine);
}

static void await_stop(struct rd_engine *engine, struct rd_kernel *kernel)
{
    uint64_t since = rd_now_ns();

    for (rd_schedule(engine); rd_is_launched(kernel);)
        rd_wait_step(engine, since);
}

/* A kernel that is waiting for room must not have its state read or changed ahead of its hook. */
static void await_hook(struct rd_engine *engine, struct rd_kernel *kernel)
{
    uint64_t since = rd_now_ns();

    while (engine->serving && !engine->all_stopped &&
           !rd_is_held(kernel, ~(RD_HOLD_PARKED | RD_HOLD_COMMIT)) && rd_owes_hook(kernel)) {
        rd_unpark(engine, kernel);
        rd_wait_step(engine, since);
    }
}

void rd_begin_hold(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold)
{
    kernel->holds |= hold;
    if (kernel->run_state == RD_WAITING)
        rd_set_run_state(engine, kernel, RD_STOPPED);
    rd_ask_to_stop(engine, kernel);
}

void rd_hold(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold)
{
    if (hold != RD_HOLD_COMMIT)
        await_hook(engine, kernel);
    rd_begin_hold(engine, kernel, hold);
    await_stop(engine, kernel);
    if (engine->memcheck && !engine->all_stopped)
        rd_relaunch_all(engine); /* the tool would have its state wait for the others */
    if (hold == RD_HOLD_PAUSED)
        kernel->next_flags |= RD_LAUNCH_HOOK;
}

void rd_release(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold)
{
    if (!rd_is_held(kernel, hold))
        return;
    kernel->holds &= ~hold;
    if (!rd_is_held(kernel, RD_HOLDS_ON_STATE))
        rd_unpark(engine, kernel);
}

/* ---- Stopping and resuming all kernels ---- */

static bool is_any_arriving(const struct rd_engine *engine)
{
    RD_EACH_LAUNCHED (engine, kernel)
        if (!rd_is_resident(kernel))
            return true;
    return false;
}

static bool awaits_slow_stop(const struct rd_engine *engine)
{
    RD_EACH_LAUNCHED (engine, kernel)
        if (rd_is_held(kernel, RD_HOLD_STOP))
            return true;
    return false;
}

/*
 * So that one long handler does not stall the other kernels: all are asked to stop, and those that
 * do so promptly serve on until the slow ones have left. Those stay held, so the rounds come to an
 * end.
 */
void rd_stop_all(struct rd_engine *engine)
{
    for (;;) {
        uint64_t since = rd_now_ns();

        engine->all_stopped = true;
        RD_EACH_LAUNCHED (engine, kernel)
            rd_ask_to_stop(engine, kernel);
        /* A kernel that is still arriving may need the others' room before it can leave. */
        while (!TAILQ_EMPTY(&engine->launched) && (rd_now_ns() - since < RD_PROMPT_STOP_NS ||
                                                   is_any_arriving(engine) || engine->memcheck))
            rd_wait_step(engine, since);
        if (TAILQ_EMPTY(&engine->launched))
            break;

        RD_EACH_LAUNCHED (engine, kernel)
            kernel->holds |= RD_HOLD_STOP;
        engine->all_stopped = false;
        for (rd_schedule(engine); awaits_slow_stop(engine);)
            rd_wait_step(engine, since);
    }
    engine->stopped_at = rd_now_ns();
}

/* Large blocks go first, while processors are empty, and small ones fill the gaps. */
static void put_large_blocks_first(struct rd_kernel_list *waiting)
{
    struct rd_kernel_list sorted = TAILQ_HEAD_INITIALIZER(sorted);

    for (uint32_t fit = 1; fit <= LARGE_PER_PROCESSOR; fit++) {
        for (struct rd_kernel *kernel = TAILQ_FIRST(waiting), *next; kernel; kernel = next) {
            next = TAILQ_NEXT(kernel, link);
            if (kernel->code->info.footprint.per_processor == fit) {
                TAILQ_REMOVE(waiting, kernel, link);
                TAILQ_INSERT_TAIL(&sorted, kernel, link);
            }
        }
    }
    TAILQ_CONCAT(&sorted, waiting, link);
    TAILQ_CONCAT(waiting, &sorted, link);
}

void rd_resume_all(struct rd_engine *engine)
{
    engine->hooks.before_resume(engine);
    RD_EACH_KERNEL (engine, kernel) {
        kernel->holds &= ~RD_HOLD_STOP;
        rd_enqueue(engine, kernel);
    }
    put_large_blocks_first(&engine->waiting);
    engine->all_stopped = false;
    rd_schedule(engine);
}

void rd_relaunch_all(struct rd_engine *engine)
{
    rd_stop_all(engine);
    rd_resume_all(engine);
}

void rd_resume_all_and_wait(struct rd_engine *engine)
{
    rd_resume_all(engine);

    uint64_t since = rd_now_ns();

    while (is_any_arriving(engine) && rd_now_ns() - since < START_NS)
        rd_wait_step(engine, since);

    rd_service_events(engine); /* for the wake-ups of those who have only just gone to sleep */
    uint64_t serving_at = rd_now_ns();

    while (rd_owes_wake(engine, serving_at) && rd_now_ns() - since < START_NS)
        rd_wait_step(engine, since);
}

int rd_probe_launch(struct rd_engine *engine, struct rd_kernel *added, struct rd_error *err)
{
    uint64_t since = rd_now_ns();
    struct rd_stopwatch waited = rd_stopwatch_start();

    if (added->run_state == RD_WAITING)
        rd_set_run_state(engine, added, RD_STOPPED);
    if (rd_launch_kernel(engine, added, RD_LAUNCH_PROBE, err))
        return err->status;
    while (!rd_is_resident(added) && rd_stopwatch_within(&waited, PROBE_NS))
        rd_wait_step(engine, since);
    if (!rd_is_resident(added))
        rd_fail(err, RINGD_E_NO_ROOM,
                "grid: needs %u blocks, and only %u find room on the device; lower grid, block or "
                "shared_memory_bytes",
                added->code->info.footprint.blocks,
                rd_read_u32(engine->device, &rd_control_of(added)->head.arrived));
    else
        err->status = RINGD_OK;
    rd_hold(engine, added, RD_HOLD_STOP);
    return err->status;
}

/* ---- Launches and stops that fall due with time ---- */

static uint64_t look_period(uint64_t idle_limit)
{
    return idle_limit && idle_limit / 2 < RD_WATCH_NS ? idle_limit / 2 + 100 * RD_US : RD_WATCH_NS;
}

uint64_t rd_first_look_ns(struct rd_engine *engine)
{
    uint64_t soonest = FIRST_LOOK_NS;

    RD_EACH_LAUNCHED (engine, kernel)
        soonest = MIN(soonest, look_period(rd_idle_limit_ns(engine, kernel)));
    return soonest;
}

/* Parks a launched kernel if it is idle. Returns how soon to look again. */
static uint64_t review(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t now)
{
    uint64_t idle_limit = rd_idle_limit_ns(engine, kernel);
    bool prints = kernel->code->plan.prints;
    bool awaits_lull = !TAILQ_EMPTY(&engine->spares) || !TAILQ_EMPTY(&engine->detached);

    if (kernel->run_state != RD_LAUNCHED || kernel->launch_flags & RD_LAUNCH_ONE_CALL)
        return look_period(idle_limit);
    if (kernel->past & RD_PAST_EVICTED && now > kernel->launched_at + SETTLED_NS) {
        kernel->past &= ~RD_PAST_EVICTED;
        rd_announce(engine, kernel);
    }
    if ((idle_limit || prints || awaits_lull) && rd_note_activity(kernel, now))
        engine->printed |= prints;
    engine->traffic_at = MAX(engine->traffic_at, kernel->active_at);
    if (idle_limit && now >= kernel->active_at + idle_limit && rd_is_resident(kernel) &&
        rd_park(engine, kernel) && engine->device_info.short_park_ns) {
        kernel->next_flags &= ~RD_LAUNCH_HOOK; /* threads keep their scratch; a GPU does not */
        kernel->past &= ~RD_PAST_EVICTED;
    }
    return look_period(idle_limit);
}

/* How many detached lanes have waited in vain for their last messages to finish. */
static unsigned count_stuck_lanes(const struct rd_engine *engine, uint64_t now)
{
    unsigned count = 0;

    for (const struct rd_lane *lane = TAILQ_FIRST(&engine->detached);
         lane && lane->detached_at + RD_SPARE_NS <= now; lane = TAILQ_NEXT(lane, detached_link))
        count++;
    return count;
}

static bool stop_is_due(const struct rd_engine *engine, uint64_t now, bool running)
{
    unsigned stuck = count_stuck_lanes(engine, now);
    bool lull = now >= engine->traffic_at + RD_SPARE_NS;

    if (stuck >= MAX_STUCK_LANES || (lull && (stuck || rd_has_old_spares(engine, now))))
        return true;
    if (engine->printed && now >= engine->stopped_at + PRINT_NS)
        return true;
    return running && engine->relaunch_ns && now >= engine->stopped_at + engine->relaunch_ns;
}

uint64_t rd_review_residency(struct rd_engine *engine, uint64_t now)
{
    uint64_t period = RD_QUIET_TICK_NS;
    bool running = !TAILQ_EMPTY(&engine->launched) || engine->cutting;

    RD_EACH_LAUNCHED (engine, kernel) {
        uint64_t wanted = review(engine, kernel, now);

        period = MIN(period, wanted);
    }
    rd_wait_beside_caller(engine, !running && !engine->sleepers && now >= engine->shortage_until &&
                                      !engine->device_info.short_park_ns);
    if (!stop_is_due(engine, now, running))
        return engine->printed ? MIN(period, RD_WATCH_NS) : period;
    rd_stop_all(engine);
    rd_device_flush();
    engine->printed = false;
    rd_resume_all(engine);
    return 0; /* wake-ups meanwhile may have launched kernels */
}
