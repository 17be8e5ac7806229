/*
 * Serving one lane at a time, over all kernels, so that a fault has one suspect.
 *
 * A *trial* reruns alone one read, which was running at a fault that had no culprit. Writes cannot
 * be run again, so where they keep faulting beside others, a *probation* isolates each lane in turn
 * until the next fault. Either way every kernel stays launched, and only which lanes the dispatch
 * loops can see changes.
 */
#include "daemon/engine/faults/isolation.h"

#include <time.h>

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/residency.h"

/* A lane is isolated no longer than this, as a caller can ring the doorbell without a request. */
#define MAX_ALONE_NS (250 * RD_MS)

#define POLL_NS (50 * RD_US)
#define ROUND_NS RD_MS

static uint32_t get_bits(const struct rd_lane *lane, uint32_t seq)
{
    return rd_mark_bits(rd_read_u32(lane->kernel->device, rd_mark_of(lane, seq)), seq);
}

static bool can_run(const struct rd_lane *lane)
{
    return !lane->detached && !lane->quarantined &&
           !rd_is_held(lane->kernel, RD_HOLD_PAUSED | RD_HOLDS_ON_STATE | RD_HOLD_UNFILLED);
}

static void set_isolating(struct rd_engine *engine, bool isolating)
{
    if (engine->isolating == isolating)
        return;
    engine->isolating = isolating;
    RD_EACH_KERNEL (engine, kernel)
        RD_EACH_LANE (kernel, lane)
            rd_show_lane(lane, !isolating);
    if (isolating)
        rd_relaunch_all(engine); /* so that no block still owns a hidden lane */
}

/*
 * While isolating. Serves the lane until a message has finished, and returns whether one did. It
 * leaves all kernels stopped, for rd_resume_all().
 */
static bool serve_alone(struct rd_engine *engine, struct rd_lane *lane)
{
    const struct timespec nap = rd_timespec(POLL_NS);
    const uint32_t *finished = &lane->entry->status.finished,
                   before = rd_read_u32(engine->device, finished);
    struct rd_stopwatch waited = rd_stopwatch_start();

    rd_show_lane(lane, true);
    if (rd_is_held(lane->kernel, RD_HOLD_PARKED))
        rd_unpark(engine, lane->kernel);
    while (rd_read_u32(engine->device, finished) == before &&
           rd_stopwatch_within(&waited, MAX_ALONE_NS)) {
        nanosleep(&nap, NULL);
        rd_service_events(engine);
    }
    rd_show_lane(lane, false);
    rd_stop_all(engine);
    return rd_read_u32(engine->device, finished) != before;
}

/* Whether the lane has got as far as a suspect, which is then `seq`. */
static bool awaits_trial(const struct rd_lane *lane, uint32_t *seq)
{
    struct rd_lane_position place;

    rd_device_read(lane->kernel->device, &place, &lane->entry->position, sizeof place);
    *seq = (uint32_t)place.cursor;
    return get_bits(lane, *seq) & RD_MARK_SUSPENDED;
}

/* Returns whether the lane has suspects left. With `release`, lets them all run as usual. */
static bool review(const struct rd_lane *lane, bool release)
{
    uint32_t marks[RD_MAX_WINDOW], first;
    bool any = false;

    rd_read_marks(lane, marks);
    awaits_trial(lane, &first);
    for (uint32_t seq = first; seq != first + RD_MAX_WINDOW; seq++) {
        if (!(rd_mark_bits(marks[seq % RD_MAX_WINDOW], seq) & RD_MARK_SUSPENDED))
            continue;
        any = true;
        if (release)
            rd_set_mark(lane, seq, 0);
    }
    return any && !release;
}

/* While isolating. If the suspect faults again, this does not return. */
static bool try_alone(struct rd_engine *engine, struct rd_lane *lane, uint32_t seq)
{
    struct rd_lane_memory *memory = &lane->entry->memory, replay;
    uint32_t next = get_bits(lane, seq + 1);
    bool ran;

    /* The next message is held back by its mark, which counts only if it is being replayed. */
    rd_device_read(engine->device, &replay, memory, sizeof replay);
    if (seq + 1 - replay.replay_from >= replay.replay_count) {
        replay.replay_count = seq + 2 - replay.replay_from;
        rd_device_write(engine->device, memory, &replay, sizeof replay);
    }
    rd_set_mark(lane, seq + 1, next | RD_MARK_SUSPENDED);
    rd_set_mark(lane, seq, RD_MARK_SUSPECT);
    ran = serve_alone(engine, lane);
    rd_set_mark(lane, seq + 1, next);
    /* It may be unfinished still, and will not be alone from here on. */
    rd_set_mark(lane, seq, get_bits(lane, seq) & ~RD_MARK_SUSPECT);
    rd_resume_all(engine);
    return ran;
}

/* Returns whether the lane has suspects left, behind other messages or in a stopped kernel. */
static bool run_trials(struct rd_engine *engine, struct rd_lane *lane)
{
    bool ran = true;
    uint32_t seq;

    if (lane->detached || lane->quarantined)
        return false;
    while (ran && can_run(lane) && awaits_trial(lane, &seq)) {
        set_isolating(engine, true);
        ran = try_alone(engine, lane, seq);
    }
    /*
     * If one never ran, its caller has corrupted it: do not stall all lanes for each of the rest.
     */
    return review(lane, !ran);
}

void rd_plan_probation(struct rd_engine *engine, uint32_t probation_ms)
{
    engine->isolating = probation_ms;
    engine->probation_end = probation_ms ? rd_now_ns() + probation_ms * RD_MS : 0;
}

uint64_t rd_isolate_faults(struct rd_engine *engine)
{
    uint64_t now = rd_now_ns();
    bool trials = engine->trials_at && now >= engine->trials_at;

    if (!engine->serving || !(engine->trials_at || engine->probation_end))
        return UINT64_MAX;
    if (trials)
        engine->trials_at = 0;
    if (now >= engine->probation_end)
        engine->probation_end = 0;

    RD_EACH_KERNEL (engine, kernel) {
        RD_EACH_LANE (kernel, lane) {
            uint32_t seq;

            if (trials && lane->suspect && (lane->suspect = run_trials(engine, lane)) &&
                (can_run(lane) || !engine->trials_at))
                engine->trials_at = now + (can_run(lane) ? ROUND_NS : RD_TRIAL_DELAY_NS);
            if (rd_now_ns() < engine->probation_end && can_run(lane) && rd_lane_has_work(lane) &&
                !(lane->suspect && awaits_trial(lane, &seq))) {
                serve_alone(engine, lane);
                rd_resume_all(engine);
            }
        }
    }
    set_isolating(engine, engine->probation_end);
    if (engine->probation_end)
        return now + ROUND_NS;
    return engine->trials_at ? engine->trials_at : UINT64_MAX;
}
