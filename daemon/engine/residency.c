/* Launching kernels, and stopping them at a message boundary. */
#include <sched.h>
#include <stdlib.h>

#include "daemon/engine/engine.h"
#include "proto/wire/lane_memory.h"

/* A kernel that takes longer than this to stop is in a long handler. */
#define PROMPT_STOP_NS (500 * RD_US)

/* Several times what kernels take to be resident again and to answer what waited for them. */
#define START_NS RD_MS

/* Long enough for many turns of other processes that share the GPU. */
#define REHEARSAL_NS (500 * RD_MS)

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
        launch.states[i] = kernel->states[i].address;
    RD_STORE(kernel->signals->host.stop, 0, RELEASE);
    if (rd_device_launch(code->program, &launch, err))
        return err->status;
    kernel->launched = true;
    kernel->launch_flags = flags;
    kernel->launched_at = launch.host_ns;
    return RINGD_OK;
}

void rd_settle(struct rd_engine *engine, struct rd_kernel *kernel)
{
    bool anew = kernel->fresh || !kernel->dozed;
    uint32_t flags = (anew ? RD_LAUNCH_HOOK : 0) | (kernel->fresh ? RD_LAUNCH_FRESH : 0) |
                     (kernel->rebuild ? RD_LAUNCH_REBUILD : 0) |
                     (engine->careful ? RD_LAUNCH_CAREFUL : 0);
    struct rd_error err;

    if (!engine->serving || kernel->launched || kernel->held || kernel->frozen || kernel->paused ||
        kernel->parked || kernel->refusing || rd_awaits_post(engine, kernel))
        return;
    if (launch(engine, kernel, flags, &err))
        rd_engine_fault("kernel %s: %s", kernel->code->plan.id, err.text);
    kernel->launches += anew;
    kernel->dozed = false;
}

bool rd_is_resident(const struct rd_kernel *kernel)
{
    /* acquire: pairs with tell_host() in the dispatch loop's arrive() */
    return RD_LOAD(kernel->signals->resident, ACQUIRE) == kernel->serial;
}

static void ask_to_stop(struct rd_kernel *kernel)
{
    kernel->held = true;
    kernel->stopping = kernel->launched;
    RD_STORE(kernel->signals->host.stop, 1, RELEASE);
}

static bool has_stopped(struct rd_kernel *kernel)
{
    /* acquire: pairs with tell_host() in the dispatch loop's depart() */
    if (!kernel->stopping || RD_LOAD(kernel->signals->left, ACQUIRE) != kernel->serial)
        return !kernel->stopping;
    rd_device_finish(kernel->code->program);
    kernel->launched = kernel->stopping = false;
    /* A launch that was called off for want of room has prepared nothing. */
    if (kernel->launch_flags & RD_LAUNCH_FRESH && rd_is_resident(kernel))
        kernel->fresh = kernel->rebuild = false;
    return true;
}

/* One step of a wait that began at `since`: usually microseconds, but a handler may take seconds.
 */
static void linger(struct rd_engine *engine, uint64_t since)
{
    struct timespec nap = rd_timespec(50 * RD_US);

    if (rd_now_ns() - since < PROMPT_STOP_NS)
        sched_yield();
    else
        nanosleep(&nap, NULL);
    rd_breathe(engine);
}

static void await_stop(struct rd_engine *engine, struct rd_kernel *kernel)
{
    for (uint64_t since = rd_now_ns(); !has_stopped(kernel);)
        linger(engine, since);
}

/*
 * A kernel may be waiting for room, which only the others can make. And under compute-sanitizer,
 * the wait for one kernel's stream is a wait for all of them.
 */
static bool must_stop_together(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    return (kernel->launched && !rd_is_resident(kernel)) || engine->memcheck;
}

static void stop_one(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (must_stop_together(engine, kernel)) {
        rd_stop_all(engine);
        rd_go_on(engine);
        return;
    }
    ask_to_stop(kernel);
    await_stop(engine, kernel);
    kernel->held = false;
}

void rd_pause(struct rd_engine *engine, struct rd_kernel *kernel)
{
    kernel->paused = true;
    stop_one(engine, kernel);
    kernel->dozed = false;
}

void rd_freeze(struct rd_engine *engine, struct rd_kernel *kernel)
{
    kernel->frozen = true;
    stop_one(engine, kernel);
}

void rd_thaw(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (!kernel->frozen)
        return;
    kernel->frozen = false;
    rd_unpark(engine, kernel);
}

void rd_park(struct rd_engine *engine, struct rd_kernel *kernel)
{
    kernel->parked = true;
    rd_announce(engine, kernel);
    if (rd_kernel_has_work(kernel)) {
        rd_unpark(engine, kernel);
        return;
    }
    stop_one(engine, kernel);
    kernel->dozed = engine->device.doze_ns; /* threads keep their scratch; a GPU does not */
    if (rd_has_letters(kernel))
        rd_unpark(engine, kernel);
    rd_settle(engine, kernel); /* in case of a knock while it was leaving */
}

void rd_unpark(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (rd_is_parked(kernel))
        kernel->dozed = false;
    kernel->parked = false;
    rd_settle(engine, kernel);
    kernel->active_at = rd_now_ns();
    rd_announce(engine, kernel);
}

/* Waits a short while. Returns whether some kernel is still in a long handler. */
static bool await_prompt_stops(struct rd_engine *engine)
{
    for (uint64_t since = rd_now_ns();; linger(engine, since)) {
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
 * Those with long handlers stop first. Nobody knows which they are, so all are asked, and those
 * that stop promptly serve on until the slow ones have left. Each round leaves fewer running.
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

            if (kernel && !(slow[i] |= kernel->stopping)) {
                kernel->held = false;
                rd_settle(engine, kernel);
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
static unsigned launch_order(struct rd_engine *engine, struct rd_kernel *newcomer,
                             struct rd_kernel **order)
{
    unsigned count = 0;

    RD_EACH_KERNEL (engine, kernel)
        if (kernel != newcomer)
            order[count++] = kernel;
    if (newcomer)
        order[count++] = newcomer;
    qsort(order, count, sizeof(struct rd_kernel *), by_block_size);
    return count;
}

void rd_go_on(struct rd_engine *engine)
{
    struct rd_kernel *order[RD_MAX_KERNELS];
    unsigned count = launch_order(engine, NULL, order);

    /* Detached lanes have been waiting for a moment when nothing runs. */
    for (unsigned i = 0; i < count && engine->detached; i++)
        rd_release_lanes(engine, order[i], false);
    rd_link_kernels(engine);
    for (unsigned i = 0; i < count; i++) {
        order[i]->held = false;
        rd_settle(engine, order[i]);
    }
    engine->crowded = false;
}

void rd_get_going(struct rd_engine *engine)
{
    rd_go_on(engine);

    uint64_t since = rd_now_ns();

    RD_EACH_KERNEL (engine, kernel)
        while (kernel->launched && !rd_is_resident(kernel) && rd_now_ns() - since < START_NS)
            linger(engine, since);

    rd_breathe(engine); /* for the knocks of those who have only just gone to sleep */
    uint64_t serving_at = rd_now_ns();

    while (rd_owes_wake(engine, serving_at) && rd_now_ns() - since < START_NS)
        linger(engine, since);
}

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
        while (!rd_is_resident(kernels[i]) && rd_stopwatch_within(&waited, REHEARSAL_NS))
            linger(engine, since);
        if (!rd_is_resident(kernels[i])) {
            missing = kernels[i];
            rd_device_read(arrived, &rd_control_of(missing)->head.arrived, sizeof *arrived);
        }
    }
    for (unsigned i = 0; i < count; i++)
        ask_to_stop(kernels[i]);
    for (unsigned i = 0; i < count; i++)
        await_stop(engine, kernels[i]);
    return missing;
}

int rd_rehearse(struct rd_engine *engine, struct rd_kernel *newcomer, struct rd_error *err)
{
    struct rd_kernel *order[RD_MAX_KERNELS], *missing;
    unsigned count = launch_order(engine, newcomer, order);
    uint32_t arrived = 0;

    /* Alone at first: a launch that needs more stack, or printf, waits for all other kernels. */
    err->status = RINGD_OK;
    missing = try_launch(engine, &newcomer, 1, &arrived, err);
    if (!missing && !err->status && count > 1 && engine->device.capacity.processors)
        missing = try_launch(engine, order, count, &arrived, err);
    if (!missing)
        return err->status;
    return rd_fail(err, RINGD_E_NO_ROOM,
                   "grid: with its %u blocks on the device, kernel %s needs %u blocks and only %u "
                   "find room; unload a kernel, or lower grid, block or shared_memory_bytes",
                   newcomer->code->info.footprint.blocks, missing->code->plan.id,
                   missing->code->info.footprint.blocks, arrived);
}
