/*
 * Finding the message that caused a fault or a hang.
 *
 * A faulted context does not say, so the next engine reads the control blocks. A message was
 * *running* if its mark is started and not done, and a block was *busy* if its count of handler
 * entries and exits is odd. The *culprit* is:
 *
 *   1. the running message that is marked as the *suspect*, by a trial or by the engine that saw it
 *      hang; or else
 *   2. the only one that was running, if the engine was *careful*, that is, fenced after every
 *      handler. Otherwise a stray store can fault after its own reply has gone out.
 *
 * Then the marks are rewritten for lane_recovery.c. Running writes are interrupted, and a culprit
 * that is a read is faulted. With no culprit, every running read waits for a trial (isolation.c).
 */
#include "daemon/engine/faults/attribution.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/memory.h"

/* How long an engine that has found a hang lets other handlers finish. */
#define DRAIN_NS (20 * RD_MS)

#define LATE_NS (50 * RD_MS) /* a longer gap between two checks is time that did not run */

struct running {
    struct rd_kernel *kernel;
    uint32_t lane, serial;
    uint32_t *place; /* of its mark, on the device */
    uint32_t mark;
};

/* The messages that were running. */
struct survey {
    uint32_t reads, writes;
    bool one_lane;
    struct running last, suspect;
};

/* How their marks are to be rewritten. */
struct rewrite {
    bool fault;
    const uint32_t *culprit; /* its mark's place, or NULL */
    struct rd_attribution *attribution;
    struct rd_findings *findings;
};

/* Reads only the control block, as the culprit's caller may have left with its lane. */
static void each_running(struct rd_kernel *kernel, void (*visit)(const struct running *, void *),
                         void *arg)
{
    struct rd_lane_entry lanes[RD_MAX_LANES];
    struct rd_control_block *control = rd_control_of(kernel);
    uint32_t marks[RD_MAX_WINDOW];

    rd_device_read(kernel->device, lanes, control->lanes, sizeof lanes);
    for (uint32_t lane = 0; lane < RD_MAX_LANES; lane++) {
        uint32_t serial = lanes[lane].status.serial;

        if (!serial)
            continue;
        rd_device_read(kernel->device, marks, control->marks[lane], sizeof marks);
        for (uint32_t i = 0; i < RD_MAX_WINDOW; i++)
            if (rd_is_running(marks[i]))
                visit(&(struct running){kernel, lane, serial, &control->marks[lane][i], marks[i]},
                      arg);
    }
}

static void add_to_survey(const struct running *seen, void *arg)
{
    struct survey *survey = arg;

    survey->one_lane =
        !survey->last.kernel || (survey->one_lane && survey->last.serial == seen->serial);
    survey->last = *seen;
    if (seen->mark & RD_MARK_WRITE)
        survey->writes++;
    else
        survey->reads++;
    if (seen->mark & RD_MARK_SUSPECT)
        survey->suspect = *seen;
}

bool rd_died_in_write(struct rd_kernel *kernel)
{
    struct survey survey = {0};

    each_running(kernel, add_to_survey, &survey);
    return survey.writes || kernel->inboxes.cut_short;
}

static void rewrite_mark(const struct running *seen, void *arg)
{
    const struct rewrite *rewrite = arg;
    uint32_t bits = 0;

    if (seen->mark & RD_MARK_WRITE) {
        bits = RD_MARK_INTERRUPTED;
        rewrite->findings->interrupted[seen->kernel->index] = true;
    } else if (seen->place == rewrite->culprit) {
        bits = RD_MARK_FAULTED;
    } else if (seen->mark & RD_MARK_SUSPECT || (rewrite->fault && !rewrite->culprit)) {
        bits = RD_MARK_SUSPECT | RD_MARK_SUSPENDED;
        rewrite->attribution->suspects++;
    }
    rd_write_u32(seen->kernel->device, seen->place, rd_mark(seen->mark >> 8, bits));
}

/* The kernel that had a block in a handler or a hook, if just one had. */
static struct rd_kernel *sole_busy_kernel(struct rd_engine *engine, bool *none)
{
    struct rd_kernel *last = NULL;
    unsigned count = 0;

    RD_EACH_KERNEL (engine, kernel) {
        if (kernel->died_busy) {
            last = kernel;
            count++;
        }
    }
    *none = count == 0;
    return count == 1 ? last : NULL;
}

/*
 * Whether one message, or one lane's writes, account for all that the kernel was doing. A busy
 * block without a mark was running a hook, or a message that came from no lane. In a kernel that
 * both takes and sends those, a marked call may be away in another kernel while one of them runs.
 */
static bool stands_alone(const struct survey *survey, const struct rd_kernel *kernel, uint32_t busy)
{
    if (kernel->inboxes.count && kernel->code->plan.messaging.route_count)
        return false;
    return survey->last.kernel == kernel && survey->one_lane &&
           busy <= survey->reads + survey->writes &&
           (!survey->reads || survey->reads + survey->writes == 1);
}

void rd_attribute_fault(struct rd_engine *engine, uint32_t flags,
                        struct rd_attribution *attribution)
{
    struct rd_findings *findings = memset(&engine->stats->findings, 0, sizeof *findings);
    struct rewrite rewrite = {
        .fault = flags & RD_DEATH_FAULT, .attribution = attribution, .findings = findings};
    struct rd_kernel *at_fault = sole_busy_kernel(engine, &attribution->idle);
    const struct running *culprit = NULL;
    struct survey survey = {0};

    RD_EACH_KERNEL (engine, kernel)
        each_running(kernel, add_to_survey, &survey);
    attribution->proven = rewrite.fault && survey.suspect.kernel;
    if (attribution->proven)
        culprit = &survey.suspect;
    else if (!rewrite.fault || !(flags & RD_DEATH_CAREFUL))
        at_fault = NULL;
    else if (at_fault && stands_alone(&survey, at_fault, at_fault->died_busy))
        culprit = &survey.last;

    if (culprit) {
        at_fault = culprit->kernel;
        rewrite.culprit = culprit->place;
        attribution->has_lane = true;
        attribution->lane = culprit->lane;
        attribution->serial = culprit->serial;
    }
    RD_EACH_KERNEL (engine, kernel) {
        if (survey.last.kernel)
            each_running(kernel, rewrite_mark, &rewrite);
        findings->interrupted[kernel->index] |= kernel->inboxes.cut_short;
        findings->suspected[kernel->index] =
            at_fault ? kernel == at_fault : kernel->died_busy || attribution->idle;
        if (kernel == at_fault) {
            attribution->has_kernel = true;
            attribution->kernel = kernel->index;
        }
    }
}

/* Whether nothing runs but one block of `hung`. */
static bool is_left_alone(struct rd_engine *engine, const struct rd_kernel *hung)
{
    RD_EACH_KERNEL (engine, kernel)
        if (kernel != hung && rd_is_launched(kernel) &&
            RD_LOAD(kernel->signals->left, RELAXED) != kernel->serial)
            return false;
    return rd_busy_blocks(hung) <= 1;
}

/* Ends the engine, and leaves the next one the hung message as its suspect if that is certain. */
static _Noreturn void die_of_hang(struct rd_engine *engine, struct rd_kernel *kernel)
{
    const struct timespec nap = rd_timespec(200 * RD_US);
    struct rd_stopwatch waited = rd_stopwatch_start();
    struct survey survey = {0};

    /* The device still works: let other handlers finish, so that none is cut short or suspect. */
    RD_EACH_KERNEL (engine, each)
        RD_STORE(each->signals->host.stop, 1, RELEASE);
    do
        nanosleep(&nap, NULL);
    while (!is_left_alone(engine, kernel) && rd_stopwatch_within(&waited, DRAIN_NS));

    each_running(kernel, add_to_survey, &survey);
    /* Before the start only hooks run, and the marks are the last engine's. */
    if (engine->serving && stands_alone(&survey, kernel, rd_busy_blocks(kernel)))
        rd_write_u32(engine->device, survey.last.place, survey.last.mark | RD_MARK_SUSPECT);
    rd_engine_fault("kernel %s: a handler has run for more than its max_run_ms of %u",
                    kernel->code->plan.id, kernel->code->plan.max_run_ms);
}

/*
 * A block whose count stays on one odd number has been in one handler all that time, and has
 * reported no progress. It has `max_run_ms` for each message. While the process was stopped, so was
 * the handler on a CPU: that uses up a quarter of its time at most.
 */
void rd_check_for_hang(struct rd_engine *engine, struct rd_kernel *kernel)
{
    const struct rd_code *code = kernel->code;
    uint64_t limit = code->plan.max_run_ms * RD_MS;
    uint64_t now = rd_stopwatch_read(&kernel->run_time, MIN(LATE_NS, limit / 4));
    uint32_t blocks = code->info.footprint.blocks;
    uint32_t counts[RD_MAX_BLOCKS];

    if (now - kernel->checked_at < limit / 4 ||
        !(kernel->run_state == RD_STOPPING || rd_kernel_has_work(kernel)))
        return;
    kernel->checked_at = now;
    rd_device_read(engine->device, counts, rd_control_of(kernel)->handler_counts,
                   blocks * sizeof *counts);
    for (uint32_t i = 0; i < blocks; i++) {
        struct rd_handler_timer *timer = &code->timers[i];
        uint32_t messages =
            code->info.needs.messages_per_count + (counts[i] >> RD_HANDLER_BATCH_SHIFT);

        if (counts[i] != timer->count)
            *timer = (struct rd_handler_timer){counts[i], now};
        else if (timer->count % 2 && now - timer->since > limit * messages)
            die_of_hang(engine, kernel);
    }
}
