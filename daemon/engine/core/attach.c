/* Attaching lanes, while kernels run, and freeing detached ones, in batches at a stop. */
#include "daemon/engine/core/attach.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/lane_recovery.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/wakeup.h"

void rd_publish_lane(struct rd_engine *engine, struct rd_lane *lane)
{
    uint32_t marks[RD_MAX_WINDOW] = {0},
             serial = rd_read_u32(engine->device, &lane->entry->status.serial);
    struct rd_lane_entry entry = {
        .status = {.serial = lane->serial},
        .memory = {.address = (uintptr_t)lane->device_address},
        .shape = lane->shape,
    };

    if (serial == lane->serial)
        rd_read_marks(lane, marks);
    /* The last engine may have freed it, between messages, and died before it could answer. */
    if (serial == lane->serial || !engine->serving)
        lane->suspect = rd_recover_lane(lane->head, marks, &entry);
    if (lane->suspect)
        engine->trials_at = rd_now_ns() + RD_TRIAL_DELAY_NS;
    /* In this order: each write is done before the next, and the loop goes by `live`. */
    rd_device_write(engine->device, rd_mark_of(lane, 0), marks, sizeof marks);
    rd_device_write(engine->device, lane->entry, &entry, sizeof entry);
    rd_show_lane(lane, !engine->isolating);
    rd_write_u32(engine->device, &rd_control_of(lane->kernel)->head.status.lanes,
                 lane->kernel->lane_end);
}

int rd_attach(struct rd_engine *engine, struct rd_kernel *kernel,
              const struct rd_engine_command *command, const struct rd_fds *fds,
              struct rd_error *err)
{
    uint32_t bytes = rd_lane_bytes(&command->shape);
    struct rd_lane *lane;

    if (fds->count != 2 || command->lane >= RD_MAX_LANES || kernel->lanes[command->lane])
        return rd_fail(err, RINGD_E_SYSTEM, "the engine cannot attach lane %u", command->lane);
    lane = malloc(sizeof *lane);
    if (!lane)
        return rd_fail_errno(err, "cannot attach a lane");
    *lane = (struct rd_lane){
        .kernel = kernel,
        .entry = &rd_control_of(kernel)->lanes[command->lane],
        .head = rd_lane_map(fds->fd[0], &command->shape, err),
        .shape = command->shape,
        .index = command->lane,
        .serial = command->serial,
        .quarantined = command->flags & RD_ATTACH_BARRED,
        .socket = fcntl(fds->fd[1], F_DUPFD_CLOEXEC, 0),
    };
    if (!lane->head || rd_listen_to_lane(engine, lane, err) ||
        !(lane->device_address = rd_device_pin(engine->device, lane->head, bytes, err))) {
        rd_forget_lane(engine, lane);
        if (lane->head)
            munmap(lane->head, bytes);
        free(lane);
        return err->status;
    }

    kernel->lanes[lane->index] = lane;
    if (kernel->lane_end <= lane->index)
        kernel->lane_end = lane->index + 1;
    rd_announce_lane(engine, lane);
    if (engine->memcheck) /* compute-sanitizer knows only the memory that there was at a launch */
        rd_relaunch_all(engine);
    if (engine->serving)
        rd_publish_lane(engine, lane);
    rd_wake_for_lane(engine, lane);
    return RINGD_OK;
}

void rd_detach(struct rd_engine *engine, struct rd_lane *lane, uint32_t tag)
{
    rd_forget_lane(engine, lane);
    rd_show_lane(lane, false);
    lane->detached = true;
    lane->detach_tag = tag;
    if (!engine->detached++)
        engine->detached_at = rd_now_ns();
}

/* No kernel may answer into a lane that is going, so its forwarded calls end here. */
static void abandon_calls(struct rd_engine *engine, struct rd_lane *lane)
{
    uint32_t released = RD_LOAD(lane->head->bell.released, ACQUIRE), marks[RD_MAX_WINDOW];

    rd_write_u32(engine->device, &lane->entry->status.serial, 0);
    if (lane->detached)
        return;
    /* Nothing runs, so what has started and not finished is on its way through other kernels. */
    rd_read_marks(lane, marks);
    for (uint32_t seq = released; seq != released + lane->shape.window; seq++)
        if (rd_is_running(rd_mark_bits(marks[seq % RD_MAX_WINDOW], seq)))
            rd_write_refusal(engine, lane, seq, RINGD_E_DISCONNECTED);
}

static void release(struct rd_engine *engine, struct rd_lane *lane)
{
    if (!lane->detached) {
        rd_forget_lane(engine, lane);
        rd_show_lane(lane, false);
    }
    if (engine->router.event_ring)
        abandon_calls(engine, lane);
    rd_device_unpin(lane->head);
    munmap(lane->head, rd_lane_bytes(&lane->shape));
    if (lane->detached) {
        rd_answer(&(struct rd_engine_answer){.tag = lane->detach_tag}, NULL);
        engine->detached--;
    }
    lane->kernel->lanes[lane->index] = NULL;
    free(lane);
}

void rd_free_lanes(struct rd_engine *engine, struct rd_kernel *kernel, bool all)
{
    uint32_t end = kernel->lane_end;

    RD_EACH_LANE (kernel, lane)
        if (all || lane->detached)
            release(engine, lane);
    while (kernel->lane_end && !kernel->lanes[kernel->lane_end - 1])
        kernel->lane_end--;
    if (kernel->lane_end != end)
        rd_write_u32(engine->device, &rd_control_of(kernel)->head.status.lanes, kernel->lane_end);
}
