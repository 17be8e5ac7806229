/* The engine's side of the gauges. A sample stops nothing, and reads one word of each lane. */
#include "daemon/abi/shared_stats.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "daemon/engine/engine.h"
#include "proto/wire/lane_memory.h"

static struct rd_shared_stats *stats;

int rd_open_shared_stats(struct rd_error *err)
{
    stats = mmap(NULL, sizeof *stats, PROT_READ | PROT_WRITE, MAP_SHARED, RD_STATS_FD, 0);
    if (stats == MAP_FAILED)
        return rd_fail_errno(err, "cannot map the broker's gauges");
    return RINGD_OK;
}

void rd_show_life(uint64_t now)
{
    RD_STORE(stats->heartbeat_ns, now, RELAXED);
}

enum rd_kernel_state rd_state_of(const struct rd_kernel *kernel)
{
    if (kernel->paused || kernel->frozen)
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
        .depth = depth < lane->shape.slots ? depth : lane->shape.slots,
        .pid = caller.pid,
        .uid = caller.uid,
    };
}

static void sample_lanes(const struct rd_kernel *kernel, struct rd_kernel_sample *sample)
{
    static struct rd_lane_entry counts[RD_MAX_LANES];

    rd_device_read(counts, rd_control_of(kernel)->lanes, kernel->lane_end * sizeof *counts);
    sample->lane_end = kernel->lane_end;
    sample->pinned_bytes = 0;
    for (uint32_t i = 0; i < kernel->lane_end; i++) {
        const struct rd_lane *lane = kernel->lanes[i];

        sample->lanes[i] =
            lane && !lane->detached ? sample_lane(lane, &counts[i]) : (struct rd_lane_sample){0};
        sample->pinned_bytes += lane ? rd_lane_bytes(&lane->shape) : 0;
    }
}

static void sample_kernel(const struct rd_kernel *kernel, struct rd_kernel_sample *sample)
{
    struct rd_control_head head;

    rd_device_read(&head, &rd_control_of(kernel)->head, sizeof head);
    sample->state = rd_state_of(kernel);
    sample->messages = head.messages;
    sample->writes = head.writes + kernel->origin.writes_offset;
    sample->inbox_depth = rd_count_letters(&kernel->mailbox);
    sample->counters = head.counters;
    sample->device_bytes =
        kernel->control.bytes + kernel->code->staging.bytes + kernel->mailbox.memory.bytes;
    for (uint32_t i = 0; i < kernel->code->plan.state_count; i++)
        sample->device_bytes += kernel->states[i].bytes;
    sample_lanes(kernel, sample);
}

void rd_sample(const struct rd_engine *engine, uint32_t index)
{
    if (index >= RD_MAX_KERNELS) {
        rd_device_room(&stats->free_bytes, &stats->total_bytes);
    } else if (engine->kernels[index]) {
        sample_kernel(engine->kernels[index], &stats->kernel);
        stats->kernel.index = index;
        /* release: this engine may die at any point, and the broker reads what it left */
        RD_STORE(stats->kernel.taken, true, RELEASE);
    }
}
