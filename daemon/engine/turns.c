/*
 * Serving one lane at a time, over all kernels, so that a fault has one suspect.
 *
 * A trial does that for one read, which was running at a fault that nobody was blamed for. Writes
 * cannot be run again, so where they keep faulting in company, a probation does it for all lanes
 * until the culprit strikes again. Either way every kernel stays launched, and only which lanes the
 * dispatch loops can see changes.
 */
#include <time.h>

#include "daemon/engine/engine.h"

/* Everyone else has waited for a new engine, and is served before a trial risks another. */
#define GRACE_NS (100 * RD_MS)

/* A turn in which nothing finishes ends after this, as a caller can ring without a request. */
#define PATIENCE_NS (250 * RD_MS)

#define POLL_NS (50 * RD_US)
#define ROUND_NS RD_MS

static struct rd_lane_entry *entry_of(const struct rd_lane *lane)
{
    return &rd_control_of(lane->kernel)->lanes[lane->index];
}

static uint32_t *mark_of(const struct rd_lane *lane, uint32_t seq)
{
    return &rd_control_of(lane->kernel)->marks[lane->index][seq % RD_MAX_WINDOW];
}

static uint32_t get_word(const uint32_t *word)
{
    uint32_t value;

    rd_device_read(&value, word, sizeof value);
    return value;
}

static uint32_t get_bits(const struct rd_lane *lane, uint32_t seq)
{
    return rd_mark_bits(get_word(mark_of(lane, seq)), seq);
}

static void set_bits(const struct rd_lane *lane, uint32_t seq, uint32_t bits)
{
    uint32_t mark = rd_mark(seq, bits);

    rd_device_write(mark_of(lane, seq), &mark, sizeof mark);
}

static bool can_run(const struct rd_lane *lane)
{
    return !lane->detached && !lane->barred && !lane->kernel->paused && !lane->kernel->frozen &&
           !lane->kernel->refusing;
}

static void set_single_file(struct rd_engine *engine, bool single_file)
{
    if (engine->single_file == single_file)
        return;
    engine->single_file = single_file;
    RD_EACH_KERNEL (engine, kernel)
        RD_EACH_LANE (kernel, lane)
            rd_show_lane(lane, !single_file);
    if (single_file) {
        /* After this no block has a hidden lane in hand. */
        rd_stop_all(engine);
        rd_go_on(engine);
    }
}

/*
 * In single file. Serves the lane until a message has finished, and returns whether one did. It
 * leaves all kernels stopped, for rd_go_on().
 */
static bool give_turn(struct rd_engine *engine, struct rd_lane *lane)
{
    const struct timespec nap = rd_timespec(POLL_NS);
    const uint32_t *finished = &entry_of(lane)->status.finished, before = get_word(finished);
    struct rd_stopwatch waited = rd_stopwatch_start();

    rd_show_lane(lane, true);
    if (lane->kernel->parked)
        rd_unpark(engine, lane->kernel);
    while (get_word(finished) == before && rd_stopwatch_within(&waited, PATIENCE_NS)) {
        nanosleep(&nap, NULL);
        rd_breathe(engine);
    }
    rd_show_lane(lane, false);
    rd_stop_all(engine);
    return get_word(finished) != before;
}

/* Whether the lane has got as far as a suspect, which is then `seq`. */
static bool awaits_trial(const struct rd_lane *lane, uint32_t *seq)
{
    struct rd_lane_position place;

    rd_device_read(&place, &entry_of(lane)->position, sizeof place);
    *seq = (uint32_t)place.cursor;
    return get_bits(lane, *seq) & RD_MARK_SUSPENDED;
}

/* Returns whether the lane has any suspect, and with `acquit` lets them all run as usual. */
static bool review(const struct rd_lane *lane, bool acquit)
{
    uint32_t marks[RD_MAX_WINDOW], first;
    bool any = false;

    rd_device_read(marks, mark_of(lane, 0), sizeof marks);
    awaits_trial(lane, &first);
    for (uint32_t seq = first; seq != first + RD_MAX_WINDOW; seq++) {
        if (!(rd_mark_bits(marks[seq % RD_MAX_WINDOW], seq) & RD_MARK_SUSPENDED))
            continue;
        any = true;
        if (acquit)
            set_bits(lane, seq, 0);
    }
    return any && !acquit;
}

/* In single file. If the suspect is guilty, this does not return. */
static bool try_alone(struct rd_engine *engine, struct rd_lane *lane, uint32_t seq)
{
    struct rd_lane_memory *memory = &entry_of(lane)->memory, replay;
    uint32_t next = get_bits(lane, seq + 1);
    bool ran;

    /* The next message is held back by its mark, which counts only if it is being replayed. */
    rd_device_read(&replay, memory, sizeof replay);
    if (seq + 1 - replay.replay_from >= replay.replay_count) {
        replay.replay_count = seq + 2 - replay.replay_from;
        rd_device_write(memory, &replay, sizeof replay);
    }
    set_bits(lane, seq + 1, next | RD_MARK_SUSPENDED);
    set_bits(lane, seq, RD_MARK_SUSPECT);
    ran = give_turn(engine, lane);
    set_bits(lane, seq + 1, next);
    /* It may be unfinished still, and will not be alone from here on. */
    set_bits(lane, seq, get_bits(lane, seq) & ~RD_MARK_SUSPECT);
    rd_go_on(engine);
    return ran;
}

/* Returns whether the lane has suspects left, behind other messages or in a stopped kernel. */
static bool hold_trials(struct rd_engine *engine, struct rd_lane *lane)
{
    bool ran = true;
    uint32_t seq;

    if (lane->detached || lane->barred)
        return false;
    while (ran && can_run(lane) && awaits_trial(lane, &seq)) {
        set_single_file(engine, true);
        ran = try_alone(engine, lane, seq);
    }
    /* A caller that has spoilt its request does not get to stall the rest for each of them. */
    return review(lane, !ran);
}

void rd_plan_turns(struct rd_engine *engine, uint32_t probation_ms)
{
    engine->single_file = probation_ms;
    engine->probation_end = probation_ms ? rd_now_ns() + probation_ms * RD_MS : 0;
}

void rd_plan_trials(struct rd_engine *engine)
{
    engine->trials_at = rd_now_ns() + GRACE_NS;
}

uint64_t rd_take_turns(struct rd_engine *engine)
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

            if (trials && lane->suspect && (lane->suspect = hold_trials(engine, lane)) &&
                (can_run(lane) || !engine->trials_at))
                engine->trials_at = now + (can_run(lane) ? ROUND_NS : GRACE_NS);
            if (rd_now_ns() < engine->probation_end && can_run(lane) && rd_lane_has_work(lane) &&
                !(lane->suspect && awaits_trial(lane, &seq))) {
                give_turn(engine, lane);
                rd_go_on(engine);
            }
        }
    }
    set_single_file(engine, engine->probation_end);
    if (engine->probation_end)
        return now + ROUND_NS;
    return engine->trials_at ? engine->trials_at : UINT64_MAX;
}
