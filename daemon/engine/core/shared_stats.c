/* Samples for the broker's metrics. One stops nothing, and reads one word of each lane. */
#include "daemon/engine/core/shared_stats.h"

#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/residency.h"

int rd_open_shared_stats(struct rd_engine *engine, struct rd_error *err)
{
    engine->stats =
        mmap(NULL, sizeof *engine->stats, PROT_READ | PROT_WRITE, MAP_SHARED, RD_STATS_FD, 0);
    if (engine->stats == MAP_FAILED)
        return rd_fail_errno(err, "cannot map the broker's shared stats");
    RD_STORE(engine->stats->unpinned_until, rd_now_ns(), RELAXED); /* a dead engine's spares */
    return RINGD_OK;
}

enum rd_kernel_state rd_state_of(const struct rd_kernel *kernel)
{
    if (rd_is_held(kernel, RD_HOLD_PAUSED | RD_HOLDS_ON_STATE))
        return RD_STATE_PAUSED;
    return rd_is_parked(kernel) ? RD_STATE_PARKED : RD_STATE_RUNNING;
}

static struct rd_lane_sample sample_lane(const struct rd_lane *lane,
                                         const struct rd_lane_entry *counts)
{
    uint32_t depth = RD_LOAD(lane->head->bell.submitted, RELAXED) - counts->status.finished;
    struct ucred caller = {.uid = (uid_t)-1};
    socklen_t size = sizeof caller;

    /* A message can finish before its caller has rung the doorbell for it. */
    if ((int32_t)depth < 0)
        depth = 0;
    getsockopt(lane->socket, SOL_SOCKET, SO_PEERCRED, &caller, &size);
    return (struct rd_lane_sample){
        .serial = lane->serial,
        .finished = counts->status.finished,
        .failed = counts->failed,
        .depth = MIN(depth, lane->shape.slots),
        .pid = caller.pid,
        .uid = caller.uid,
    };
}

static void sample_lanes(const struct rd_kernel *kernel, struct rd_kernel_sample *sample)
{
    struct rd_lane_entry counts[RD_MAX_LANES];

    rd_device_read(kernel->device, counts, rd_control_of(kernel)->lanes,
                   kernel->lane_end * sizeof *counts);
    sample->lane_end = kernel->lane_end;
    sample->pinned_bytes = 0;
    for (uint32_t i = 0; i < kernel->lane_end; i++) {
        const struct rd_lane *lane = kernel->lanes[i];

        sample->lanes[i] =
            lane && !lane->detached ? sample_lane(lane, &counts[i]) : (struct rd_lane_sample){0};
        sample->pinned_bytes += lane ? rd_lane_bytes(&lane->shape) : 0;
    }
}

static uint64_t count_in_use(const struct rd_kernel *kernel, uint32_t index)
{
    const struct rd_state_plan *state = &kernel->code->plan.states[index];
    struct rd_key_table table;
    uint32_t taken;

    if (!state->per_key)
        return rd_rows_in_use(kernel, state);
    rd_device_read(kernel->device, &table,
                   (char *)kernel->states.at[index] + rd_key_table_at(state->per_key, state->bytes),
                   sizeof table);
    taken = MIN(table.fresh, state->per_key);
    return taken - MIN(table.freed, taken);
}

static void sample_kernel(const struct rd_kernel *kernel, struct rd_kernel_sample *sample)
{
    struct rd_control_head head;

    rd_device_read(kernel->device, &head, &rd_control_of(kernel)->head, sizeof head);
    sample->state = rd_state_of(kernel);
    sample->saved_ms = kernel->saved.taken_ms;
    sample->saved_writes = kernel->saved.writes;
    sample->messages = head.messages;
    sample->writes = head.writes + kernel->lineage.writes_offset;
    sample->inbox_depth = rd_inbox_depth(&kernel->inboxes, NULL);
    sample->counters = head.counters;
    sample->scheduling = rd_scheduling_of(kernel);
    sample->device_bytes = kernel->control.bytes + kernel->inboxes.memory.bytes +
                           kernel->code->constants.bytes + rd_allocated_bytes(&kernel->states);
    for (uint32_t i = 0; i < kernel->code->plan.state_count; i++)
        sample->in_use[i] = count_in_use(kernel, i);
    sample_lanes(kernel, sample);
}

/*
 * While this stays the same, so does a parked kernel's sample. 0 for any other kernel, and for one
 * whose requests others may answer: the engine, or the kernels that it forwards to.
 */
static uint64_t summary_of(const struct rd_kernel *kernel)
{
    uint64_t sum = (uint64_t)kernel->serial << 32 | 2 * rd_scheduling_of(kernel).placement | 1;

    sum += 2 * kernel->saved.taken_ms;
    if (kernel->holds != RD_HOLD_PARKED || kernel->run_state != RD_STOPPED)
        return 0;
    RD_EACH_LANE (kernel, lane) {
        if (lane->quarantined || lane->detached || kernel->inboxes.plan.route_count)
            return 0;
        sum = sum * UINT64_C(0x100000001b3) + UINT64_C(2) * lane->serial;
    }
    return sum;
}

void rd_sample(const struct rd_engine *engine, struct rd_kernel *kernel)
{
    kernel->sampled = summary_of(kernel);
    sample_kernel(kernel, &engine->stats->kernel);
    engine->stats->kernel.index = kernel->index;
    /* release: this engine may die at any point, and the broker reads what it left */
    RD_STORE(engine->stats->kernel.taken, true, RELEASE);
}

void rd_sample_next(const struct rd_engine *engine, uint32_t index)
{
    for (; index < engine->kernel_end; index++) {
        struct rd_kernel *kernel = engine->kernels[index];

        if (kernel && (!kernel->sampled || kernel->sampled != summary_of(kernel))) {
            rd_sample(engine, kernel);
            return;
        }
    }
    rd_device_room(engine->device, &engine->stats->free_bytes, &engine->stats->total_bytes);
}
