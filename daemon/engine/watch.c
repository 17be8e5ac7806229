/* The engine's rounds: faults, hangs, idle kernels, and the stops that fall due. */
#include <sys/param.h>

#include "daemon/engine/engine.h"
#include "daemon/engine/key_clock.h"
#include "proto/wire/lane_memory.h"

#define WATCH_NS (20 * RD_MS)
#define LATE_NS (50 * RD_MS)  /* a longer gap between two watches is time that did not run */
#define BARRED_NS (5 * RD_MS) /* for callers that spin; one that sleeps knocks first */
#define FIRST_LOOK_NS RD_MS
#define QUIET_TICK_NS RD_SECOND
#define CROWDED_NS (200 * RD_MS) /* a launch that is not resident by now is waiting for room */
#define PRINT_NS (100 * RD_MS)

/* Each stop pauses every kernel, so detached lanes wait for company. */
#define DETACH_BATCH 16
#define DETACH_NS RD_SECOND

uint64_t rd_linger_ns(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;
    uint64_t idle = plan->event_driven ? plan->idle_ms * RD_MS + 1 : 0;
    uint64_t doze = engine->device.doze_ns;

    return doze && (!idle || doze < idle) ? doze : idle;
}

bool rd_is_parked(const struct rd_kernel *kernel)
{
    const struct rd_kernel_plan *plan = &kernel->code->plan;

    return plan->event_driven && kernel->parked &&
           rd_now_ns() - kernel->active_at >= plan->idle_ms * RD_MS;
}

/*
 * A block whose count stays on one odd number has been in one handler all that time, and has
 * reported no progress. It has `max_run_ms` for each message. While the process was stopped, so was
 * the handler on a CPU: that uses up a quarter of its time at most.
 */
static void find_hang(struct rd_engine *engine, struct rd_kernel *kernel)
{
    const struct rd_code *code = kernel->code;
    uint64_t limit = code->plan.max_run_ms * RD_MS;
    uint64_t now = rd_stopwatch_read(&kernel->run_time, MIN(LATE_NS, limit / 4));
    uint32_t blocks = code->info.footprint.blocks;
    static uint32_t counts[RD_MAX_BLOCKS];

    if (now - kernel->checked_at < limit / 4 || !(kernel->stopping || rd_kernel_has_work(kernel)))
        return;
    kernel->checked_at = now;
    rd_device_read(counts, rd_control_of(kernel)->handler_counts, blocks * sizeof *counts);
    for (uint32_t i = 0; i < blocks; i++) {
        struct rd_run *run = &code->runs[i];
        uint32_t messages =
            code->info.needs.messages_per_count + (counts[i] >> RD_HANDLER_BATCH_SHIFT);

        if (counts[i] != run->count)
            *run = (struct rd_run){counts[i], now};
        else if (run->count % 2 && now - run->since > limit * messages)
            rd_die_of_hang(engine, kernel);
    }
}

static void watch(struct rd_engine *engine, uint64_t now)
{
    if (now - engine->watched_at < WATCH_NS)
        return;
    engine->watched_at = now;
    rd_show_life(now);
    rd_device_check();
    RD_EACH_KERNEL (engine, kernel) {
        rd_key_clocks_renew(kernel, now);
        if (!kernel->launched)
            continue;
        RD_STORE(kernel->signals->host.host_ns, rd_now_ns(), RELAXED);
        find_hang(engine, kernel);
        if (!rd_is_resident(kernel) && now > kernel->launched_at + CROWDED_NS)
            engine->crowded = true;
    }
}

void rd_breathe(struct rd_engine *engine)
{
    rd_await_events(engine, 0);
    rd_serve_wakes(engine);
    watch(engine, rd_now_ns());
}

static bool was_active(struct rd_kernel *kernel)
{
    uint32_t before = kernel->submitted;

    kernel->submitted = 0;
    RD_EACH_LANE (kernel, lane)
        kernel->submitted += RD_LOAD(lane->head->bell.submitted, RELAXED);
    return kernel->submitted != before || rd_kernel_has_work(kernel);
}

static uint64_t look_period(uint64_t linger)
{
    return linger && linger / 2 < WATCH_NS ? linger / 2 + 100 * RD_US : WATCH_NS;
}

uint64_t rd_first_look_ns(struct rd_engine *engine)
{
    uint64_t soonest = FIRST_LOOK_NS;

    RD_EACH_KERNEL (engine, kernel)
        if (kernel->launched)
            soonest = MIN(soonest, look_period(rd_linger_ns(engine, kernel)));
    return soonest;
}

/* Parks the kernel if it is idle. Returns how soon to look again. */
static uint64_t tend(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t now)
{
    uint64_t linger = rd_linger_ns(engine, kernel);
    bool prints = kernel->code->plan.prints;

    /* A caller that read its lane just before a reload made the kernel park may not knock. */
    if (kernel->parked && rd_kernel_has_work(kernel))
        rd_unpark(engine, kernel);
    if (!kernel->launched)
        return QUIET_TICK_NS;
    if ((linger || prints) && was_active(kernel)) {
        kernel->active_at = now;
        engine->printed |= prints;
    }
    if (linger && now >= kernel->active_at + linger && rd_is_resident(kernel))
        rd_park(engine, kernel);
    return look_period(linger);
}

static bool stop_is_due(const struct rd_engine *engine, uint64_t now, bool running)
{
    if (engine->crowded || engine->detached >= DETACH_BATCH)
        return true;
    if (engine->detached && (!running || now >= engine->detached_at + DETACH_NS))
        return true;
    if (engine->printed && now >= engine->stopped_at + PRINT_NS)
        return true;
    return running && engine->relaunch_ns && now >= engine->stopped_at + engine->relaunch_ns;
}

uint64_t rd_tick(struct rd_engine *engine)
{
    uint64_t turns_at = rd_take_turns(engine); /* first, as it can take long */
    uint64_t now = rd_now_ns(), period = QUIET_TICK_NS;
    bool running = false;

    watch(engine, now);
    RD_EACH_KERNEL (engine, kernel) {
        uint64_t wanted = tend(engine, kernel, now), renewal = rd_key_clocks_renew(kernel, now);

        if (rd_refuse_barred(engine, kernel) && wanted > BARRED_NS)
            wanted = BARRED_NS;
        period = MIN(period, MIN(wanted, renewal));
        running |= kernel->launched;
    }
    rd_wait_beside_caller(engine, !running && !engine->sleepers && !engine->device.doze_ns);
    if (stop_is_due(engine, now, running)) {
        rd_stop_all(engine);
        rd_device_flush();
        engine->printed = false;
        rd_go_on(engine);
        return now; /* knocks meanwhile may have launched kernels */
    }
    if (engine->printed && period > WATCH_NS)
        period = WATCH_NS;
    return turns_at < now + period ? turns_at : now + period;
}
