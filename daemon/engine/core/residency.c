/*
 * When kernels are launched and stopped. engine.h has the run states and the holds.
 *
 * A launch starts a kernel's dispatch loop, which serves until the engine sets its stop signal, and
 * then leaves between two messages. It is *resident* once all of its blocks have started. A kernel
 * is launched whenever the engine is serving and the kernel has no hold.
 *
 * An idle kernel is *parked*: the engine says so in each lane, looks once more for work, and stops
 * it. A caller that then submits sends a wake-up (wakeup.c). Where spinning takes a core, every
 * kernel gets a *short park* soon after its last message. That shows nowhere: the next launch is
 * not counted and runs no hook.
 *
 * Some driver calls wait until no kernel is resident, so they go between a stop of all kernels and
 * a resume. A resume launches the largest blocks first, so it also cures a launch that found no
 * room. A *probe launch* only takes up room: it proves that a new kernel fits beside all the
 * others.
 */
#include "daemon/engine/core/residency.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/wakeup.h"

/* A kernel that takes longer than this to stop is in a long handler. */
#define PROMPT_STOP_NS (500 * RD_US)

/* Several times what kernels take to be resident again and to answer what waited for them. */
#define START_NS RD_MS

/* Long enough for many time slices of other processes that share the GPU. */
#define PROBE_NS (500 * RD_MS)

#define FIRST_LOOK_NS RD_MS
#define CROWDED_NS (200 * RD_MS) /* a launch that is not resident by now is waiting for room */
#define PRINT_NS (100 * RD_MS)   /* between flushes of what handlers print */

/* Each stop pauses every kernel, so detached lanes are freed in batches. */
#define DETACH_BATCH 16
#define DETACH_NS RD_SECOND

static int launch(struct rd_engine *engine, struct rd_kernel *kernel, uint32_t flags,
                  struct rd_error *err)
{
    const struct rd_code *code = kernel->code;
    struct rd_launch launch = {
        .control = rd_control_of(kernel),
        .signals = kernel->device_signals,
        .staging = code->staging.address,
        .host_ns = rd_now_ns(),
        .key_seed = engine->key_seed,
        .epoch = rd_present_epoch(&kernel->origin.history),
        .writes_offset = kernel->origin.writes_offset,
        .serial = ++kernel->serial,
        .generation = engine->generation,
        .blocks = code->info.footprint.blocks,
        .flags = flags,
    };

    for (unsigned i = 0; i < RD_MAX_STATES; i++)
        launch.states[i] = kernel->states.at[i];
    RD_STORE(kernel->signals->host.stop, 0, RELEASE);
    if (rd_device_launch(code->program, &launch, err))
        return err->status;
    kernel->run_state = RD_LAUNCHED;
    kernel->launch_flags = flags;
    kernel->launched_at = launch.host_ns;
    return RINGD_OK;
}

/* A sender must not put messages where an engine's death would lose them. */
static bool awaits_export(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    if (kernel->inboxes.plan.route_count)
        RD_EACH_KERNEL (engine, other)
            if (other->inboxes.unexported)
                return true;
    return false;
}

void rd_ensure_launched(struct rd_engine *engine, struct rd_kernel *kernel)
{
    uint32_t flags = kernel->next_flags |
                     (kernel->next_flags & RD_LAUNCH_FRESH ? RD_LAUNCH_HOOK : 0) |
                     (engine->careful ? RD_LAUNCH_CAREFUL : 0);
    struct rd_error err;

    if (!engine->serving || rd_is_launched(kernel) || kernel->holds ||
        awaits_export(engine, kernel))
        return;
    if (launch(engine, kernel, flags, &err))
        rd_engine_fault("kernel %s: %s", kernel->code->plan.id, err.text);
    kernel->launches += (flags & RD_LAUNCH_HOOK) != 0;
    kernel->next_flags |= RD_LAUNCH_HOOK;
}

bool rd_is_resident(const struct rd_kernel *kernel)
{
    /* acquire: pairs with release_to_host() in the dispatch loop's arrive() */
    return RD_LOAD(kernel->signals->resident, ACQUIRE) == kernel->serial;
}

static void ask_to_stop(struct rd_kernel *kernel)
{
    kernel->holds |= RD_HOLD_STOP;
    if (kernel->run_state == RD_LAUNCHED)
        kernel->run_state = RD_STOPPING;
    RD_STORE(kernel->signals->host.stop, 1, RELEASE);
}

static bool has_stopped(struct rd_kernel *kernel)
{
    if (kernel->run_state != RD_STOPPING)
        return true;
    /* acquire: pairs with release_to_host() in the dispatch loop's depart() */
    if (RD_LOAD(kernel->signals->left, ACQUIRE) != kernel->serial)
        return false;
    rd_device_finish(kernel->code->program);
    kernel->run_state = RD_STOPPED;
    /* A launch that was called off for want of room has prepared nothing. */
    if (kernel->launch_flags & RD_LAUNCH_FRESH && rd_is_resident(kernel))
        kernel->next_flags &= ~(RD_LAUNCH_FRESH | RD_LAUNCH_REBUILD);
    return true;
}

/* One step of a wait that began at `since`: usually microseconds, but at times seconds. */
static void wait_step(struct rd_engine *engine, uint64_t since)
{
    struct timespec nap = rd_timespec(50 * RD_US);

    if (rd_now_ns() - since < PROMPT_STOP_NS)
        sched_yield();
    else
        nanosleep(&nap, NULL);
    rd_service_events(engine);
}

static void await_stop(struct rd_engine *engine, struct rd_kernel *kernel)
{
    for (uint64_t since = rd_now_ns(); !has_stopped(kernel);)
        wait_step(engine, since);
}

/*
 * A kernel may be waiting for room, which only the others can make. And under compute-sanitizer,
 * the wait for one kernel's stream is a wait for all of them.
 */
static bool must_stop_together(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return (rd_is_launched(kernel) && !rd_is_resident(kernel)) || engine->memcheck;
}

static void stop_one(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (must_stop_together(engine, kernel)) {
        rd_relaunch_all(engine);
        return;
    }
    ask_to_stop(kernel);
    await_stop(engine, kernel);
    kernel->holds &= ~RD_HOLD_STOP;
}

void rd_hold(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold)
{
    kernel->holds |= hold;
    stop_one(engine, kernel);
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

/* ---- Parking ---- */

uint64_t rd_idle_limit_ns(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    uint64_t idle = plan->event_driven ? plan->idle_ms * RD_MS + 1 : 0;
    uint64_t short_park = engine->device_info.short_park_ns;

    return short_park && (!idle || short_park < idle) ? short_park : idle;
}

bool rd_is_parked(const struct rd_kernel *kernel)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;

    return plan->event_driven && rd_is_held(kernel, RD_HOLD_PARKED) &&
           rd_now_ns() - kernel->active_at >= plan->idle_ms * RD_MS;
}

static void park(struct rd_engine *engine, struct rd_kernel *kernel)
{
    kernel->holds |= RD_HOLD_PARKED;
    rd_announce(engine, kernel);
    if (rd_kernel_has_work(kernel)) {
        rd_unpark(engine, kernel);
        return;
    }
    stop_one(engine, kernel);
    if (engine->device_info.short_park_ns) /* threads keep their scratch; a GPU does not */
        kernel->next_flags &= ~RD_LAUNCH_HOOK;
    if (rd_has_inbox_work(kernel))
        rd_unpark(engine, kernel);
    rd_ensure_launched(engine, kernel); /* in case of a wake-up while it was leaving */
}

void rd_unpark(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (rd_is_parked(kernel))
        kernel->next_flags |= RD_LAUNCH_HOOK;
    kernel->holds &= ~RD_HOLD_PARKED;
    rd_ensure_launched(engine, kernel);
    kernel->active_at = rd_now_ns();
    rd_announce(engine, kernel);
}

bool rd_wake_for_lane(struct rd_engine *engine, const struct rd_lane *lane)
{
    if (!rd_is_held(lane->kernel, RD_HOLD_PARKED) || !rd_lane_has_work(lane))
        return false;
    rd_unpark(engine, lane->kernel);
    return true;
}

/* ---- Stopping and resuming all kernels ---- */

/* Waits a short while. Returns whether some kernel is still in a long handler. */
static bool await_prompt_stops(struct rd_engine *engine)
{
    for (uint64_t since = rd_now_ns();; wait_step(engine, since)) {
        bool running = false, together = false;

        RD_EACH_KERNEL (engine, kernel) {
            if (!has_stopped(kernel)) {
                running = true;
                together |= must_stop_together(engine, kernel);
            }
        }
        if (!running || (!together && rd_now_ns() - since > PROMPT_STOP_NS))
            return running;
    }
}

/*
 * So that one long handler does not stall the other kernels: all are asked to stop, and those that
 * do so promptly serve on until the slow ones have left. Each round leaves fewer running.
 */
void rd_stop_all(struct rd_engine *engine)
{
    bool slow[RD_MAX_KERNELS] = {0};

    for (;;) {
        RD_EACH_KERNEL (engine, kernel)
            ask_to_stop(kernel);
        if (!await_prompt_stops(engine))
            break;
        for (unsigned i = 0; i < RD_MAX_KERNELS; i++) {
            struct rd_kernel *kernel = engine->kernels[i];

            if (kernel && !(slow[i] |= kernel->run_state == RD_STOPPING)) {
                kernel->holds &= ~RD_HOLD_STOP;
                rd_ensure_launched(engine, kernel);
            }
        }
        RD_EACH_KERNEL (engine, kernel)
            await_stop(engine, kernel);
    }
    engine->stopped_at = rd_now_ns();
}

static int by_block_size(const void *a, const void *b)
{
    uint32_t fit_a = (*(struct rd_kernel *const *)a)->code->info.footprint.per_processor;
    uint32_t fit_b = (*(struct rd_kernel *const *)b)->code->info.footprint.per_processor;

    return (fit_a > fit_b) - (fit_a < fit_b);
}

/* Large blocks go first, while processors are empty, and small ones fill the gaps. */
static unsigned launch_order(struct rd_engine *engine, struct rd_kernel *added,
                             struct rd_kernel **order)
{
    unsigned count = 0;

    RD_EACH_KERNEL (engine, kernel)
        if (kernel != added)
            order[count++] = kernel;
    if (added)
        order[count++] = added;
    qsort(order, count, sizeof(struct rd_kernel *), by_block_size);
    return count;
}

void rd_resume_all(struct rd_engine *engine)
{
    struct rd_kernel *order[RD_MAX_KERNELS];
    unsigned count = launch_order(engine, NULL, order);

    engine->hooks.before_resume(engine);
    for (unsigned i = 0; i < count; i++) {
        order[i]->holds &= ~RD_HOLD_STOP;
        rd_ensure_launched(engine, order[i]);
    }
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

    RD_EACH_KERNEL (engine, kernel)
        while (rd_is_launched(kernel) && !rd_is_resident(kernel) && rd_now_ns() - since < START_NS)
            wait_step(engine, since);

    rd_service_events(engine); /* for the wake-ups of those who have only just gone to sleep */
    uint64_t serving_at = rd_now_ns();

    while (rd_owes_wake(engine, serving_at) && rd_now_ns() - since < START_NS)
        wait_step(engine, since);
}

/* ---- Probe launches ---- */

/* Launches kernels to do nothing but arrive. Returns the first whose blocks do not all, or NULL. */
static struct rd_kernel *try_launch(struct rd_engine *engine, struct rd_kernel **kernels,
                                    unsigned count, uint32_t *arrived, struct rd_error *err)
{
    uint64_t since = rd_now_ns();
    struct rd_stopwatch waited = rd_stopwatch_start();
    struct rd_kernel *missing = NULL;

    for (unsigned i = 0; i < count && !err->status; i++)
        launch(engine, kernels[i], RD_LAUNCH_PROBE, err);
    for (unsigned i = 0; i < count && !err->status && !missing; i++) {
        while (!rd_is_resident(kernels[i]) && rd_stopwatch_within(&waited, PROBE_NS))
            wait_step(engine, since);
        if (!rd_is_resident(kernels[i])) {
            missing = kernels[i];
            rd_device_read(engine->device, arrived, &rd_control_of(missing)->head.arrived,
                           sizeof *arrived);
        }
    }
    for (unsigned i = 0; i < count; i++)
        ask_to_stop(kernels[i]);
    for (unsigned i = 0; i < count; i++)
        await_stop(engine, kernels[i]);
    return missing;
}

int rd_probe_launch(struct rd_engine *engine, struct rd_kernel *added, struct rd_error *err)
{
    struct rd_kernel *order[RD_MAX_KERNELS], *missing;
    unsigned count = launch_order(engine, added, order);
    uint32_t arrived = 0;

    /* Alone at first: a launch that needs more stack, or printf, waits for all other kernels. */
    err->status = RINGD_OK;
    missing = try_launch(engine, &added, 1, &arrived, err);
    if (!missing && !err->status && count > 1 && engine->device_info.capacity.processors)
        missing = try_launch(engine, order, count, &arrived, err);
    if (!missing)
        return err->status;
    return rd_fail(err, RINGD_E_NO_ROOM,
                   "grid: with its %u blocks on the device, kernel %s needs %u blocks and only %u "
                   "find room; unload a kernel, or lower grid, block or shared_memory_bytes",
                   added->code->info.footprint.blocks, missing->code->plan.id,
                   missing->code->info.footprint.blocks, arrived);
}

/* ---- Launches and stops that fall due with time ---- */

static bool was_active(struct rd_kernel *kernel)
{
    uint32_t before = kernel->submitted;

    kernel->submitted = 0;
    RD_EACH_LANE (kernel, lane)
        kernel->submitted += RD_LOAD(lane->head->bell.submitted, RELAXED);
    return kernel->submitted != before || rd_kernel_has_work(kernel);
}

static uint64_t look_period(uint64_t idle_limit)
{
    return idle_limit && idle_limit / 2 < RD_WATCH_NS ? idle_limit / 2 + 100 * RD_US : RD_WATCH_NS;
}

uint64_t rd_first_look_ns(struct rd_engine *engine)
{
    uint64_t soonest = FIRST_LOOK_NS;

    RD_EACH_KERNEL (engine, kernel)
        if (rd_is_launched(kernel))
            soonest = MIN(soonest, look_period(rd_idle_limit_ns(engine, kernel)));
    return soonest;
}

/* Parks the kernel if it is idle. Returns how soon to look again. */
static uint64_t park_if_idle(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t now)
{
    uint64_t idle_limit = rd_idle_limit_ns(engine, kernel);
    bool prints = kernel->code->plan.prints;

    /* A caller that read its lane just before a reload made the kernel park may send no wake-up. */
    if (rd_is_held(kernel, RD_HOLD_PARKED) && rd_kernel_has_work(kernel))
        rd_unpark(engine, kernel);
    if (!rd_is_launched(kernel))
        return RD_QUIET_TICK_NS;
    if ((idle_limit || prints) && was_active(kernel)) {
        kernel->active_at = now;
        engine->printed |= prints;
    }
    if (idle_limit && now >= kernel->active_at + idle_limit && rd_is_resident(kernel))
        park(engine, kernel);
    return look_period(idle_limit);
}

static bool stop_is_due(const struct rd_engine *engine, uint64_t now, bool running)
{
    if (engine->detached >= DETACH_BATCH)
        return true;
    if (engine->detached && (!running || now >= engine->detached_at + DETACH_NS))
        return true;
    if (engine->printed && now >= engine->stopped_at + PRINT_NS)
        return true;
    return running && engine->relaunch_ns && now >= engine->stopped_at + engine->relaunch_ns;
}

uint64_t rd_review_residency(struct rd_engine *engine, uint64_t now)
{
    uint64_t period = RD_QUIET_TICK_NS;
    bool running = false, crowded = false;

    RD_EACH_KERNEL (engine, kernel) {
        uint64_t wanted = park_if_idle(engine, kernel, now);

        period = MIN(period, wanted);
        running |= rd_is_launched(kernel);
        crowded |= rd_is_launched(kernel) && !rd_is_resident(kernel) &&
                   now > kernel->launched_at + CROWDED_NS;
    }
    rd_wait_beside_caller(engine,
                          !running && !engine->sleepers && !engine->device_info.short_park_ns);
    if (!crowded && !stop_is_due(engine, now, running))
        return engine->printed ? MIN(period, RD_WATCH_NS) : period;
    rd_stop_all(engine);
    rd_device_flush();
    engine->printed = false;
    rd_resume_all(engine);
    return 0; /* wake-ups meanwhile may have launched kernels */
}
