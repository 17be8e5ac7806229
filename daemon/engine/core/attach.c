/*
 * Attaching and detaching lanes, while kernels run.
 *
 * A lane has an *entry* in its kernel's control block (control_block.h), which blocks read and the
 * engine can only overwrite, with no atomics. These can refer to a lane whose caller has left:
 *
 *   (a) the block that owns it, which alone claims its messages;
 *   (b) a block of any kernel that has one of those claimed messages, forwarded or not;
 *   (c) a block that saw it live or owned it, and may at any later time try to acquire it;
 *   (d) a block that is scanning it, which reads its doorbell and writes only hints.
 *
 * Closing an entry:
 *
 *   1. The engine sets `live` to RD_LANE_CLOSING. To a survey that looks like work, so the lane
 *      gets an owner if it has none.
 *   2. An owner reads `live` in each poll, beside `finished`. Once it has seen that, it claims no
 *      more, and in place of a release it stores the cursor with RD_LANE_OWNED and RD_LANE_CLOSED.
 *      The lane can now never be acquired, which ends (a), and makes (c) fail.
 *   3. The engine waits for that cursor, and for `finished` to reach it. To count a message there
 *      is the last that any block does with its lane, which ends (b). A block's cached caller_lane
 *      is found by serial, which no message has any more.
 *   4. A GPU does not fence between a reply and that count, so the engine also waits until it sees
 *      the replies themselves, lest one land in the memory's next lane. The caller may have
 *      overwritten them, so that wait is bounded.
 *
 * A kernel that is not launched has no (a), (c) or (d), and so skips to `finished`. If that never
 * comes, as when a call was forwarded to a paused kernel, the next stop of all kernels ends (b) by
 * clearing the serial. The memory stays pinned until such a stop in any case (spare_memory.c), so
 * (d) reads nothing that is gone.
 *
 * Opening an entry:
 *
 *   1. The engine writes all of it, with a cursor that is still closed.
 *   2. It writes the open cursor. A late (c) now acquires the new lane, as any block may. The entry
 *      of a quarantined lane stays closed, and isolation.c stops all kernels before it hides lanes.
 *   3. A block reads an entry at the same time as it acquires it, so (c) could pair the new cursor
 *      with the old memory. So a cursor has the number of its *opening*, and a block that meets a
 *      later number than it has before fences and reads the entry again.
 */
#include "daemon/engine/core/attach.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/lane_recovery.h"
#include "daemon/engine/core/memory.h"
#include "daemon/engine/core/reply.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/spare_memory.h"
#include "daemon/engine/core/wakeup.h"

/* Between looks at a closing entry: as long as it has taken so far, within these. */
#define MIN_LOOK_NS (200 * RD_US)
#define MAX_LOOK_NS (100 * RD_MS)

#define LANDING_NS (20 * RD_MS) /* thousands of times what a store takes to cross PCIe */

void rd_publish_lane(struct rd_engine *engine, struct rd_lane *lane)
{
    struct rd_kernel *kernel = lane->kernel;
    uint32_t marks[RD_MAX_WINDOW] = {0},
             serial = rd_read_u32(engine->device, &lane->entry->status.serial);
    struct rd_lane_entry entry = {
        .status = {.serial = lane->serial},
        .memory = {.address = (uintptr_t)lane->pages->device_address},
        .shape = lane->shape,
    };
    uint64_t cursor;

    if (serial == lane->serial)
        rd_read_marks(lane, marks);
    /* The last engine may have freed it, between messages, and died before it could answer. */
    if (serial == lane->serial || !engine->serving)
        lane->suspect = rd_recover_lane(lane->head, marks, &entry);
    if (lane->suspect)
        engine->trials_at = rd_now_ns() + RD_TRIAL_DELAY_NS;
    kernel->opening += RD_OPENING_STEP;
    cursor = entry.position.cursor | (uint64_t)kernel->opening << 32;
    entry.position.cursor |= RD_LANE_OWNED | RD_LANE_CLOSED;

    /* In this order: each write is done before the next. */
    rd_device_write(engine->device, rd_mark_of(lane, 0), marks, sizeof marks);
    rd_device_write(engine->device, lane->entry, &entry, sizeof entry);
    if (!lane->quarantined)
        rd_device_write(engine->device, &lane->entry->position.cursor, &cursor, sizeof cursor);
    rd_show_lane(lane, !engine->isolating);
    rd_write_u32(engine->device, &rd_control_of(kernel)->head.status.lanes, kernel->lane_end);
}

int rd_attach(struct rd_engine *engine, struct rd_kernel *kernel,
              const struct rd_engine_command *command, const struct rd_fds *fds,
              struct rd_error *err)
{
    struct rd_lane_pages *pages;
    struct rd_lane *lane;

    if (command->unpin_until) {
        rd_stop_all(engine);
        rd_unpin_spares(engine, command->unpin_until);
        rd_resume_all(engine);
    }
    if (fds->count != 2 || command->lane >= RD_MAX_LANES || kernel->lanes[command->lane])
        return rd_fail(err, RINGD_E_SYSTEM, "the engine cannot attach lane %u", command->lane);
    lane = malloc(sizeof *lane);
    if (!lane)
        return rd_fail_errno(err, "cannot attach a lane");
    if (!(pages = rd_pin_lane(engine, command, fds->fd[0], err))) {
        free(lane);
        return err->status;
    }
    *lane = (struct rd_lane){
        .kernel = kernel,
        .entry = &rd_control_of(kernel)->lanes[command->lane],
        .pages = pages,
        .head = pages->host,
        .shape = command->shape,
        .index = command->lane,
        .serial = command->serial,
        .quarantined = command->flags & RD_ATTACH_QUARANTINED,
        .pooled = command->flags & RD_ATTACH_POOLED,
        .socket = fcntl(fds->fd[1], F_DUPFD_CLOEXEC, 0),
    };
    if (rd_listen_to_lane(engine, lane, err)) {
        rd_forget_lane(engine, lane);
        rd_keep_spare(engine, pages);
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

/* ---- Freeing ---- */

/* Once no block will write to the lane again. One that is not detached needs a stop of all. */
static void release(struct rd_engine *engine, struct rd_lane *lane)
{
    struct rd_kernel *kernel = lane->kernel;

    rd_show_lane(lane, false);
    if (lane->detached) {
        TAILQ_REMOVE(&engine->detached, lane, detached_link);
        rd_answer(&(struct rd_engine_answer){.tag = lane->detach_tag,
                                             .spare_since = rd_keep_spare(engine, lane->pages)},
                  NULL);
    } else {
        rd_forget_lane(engine, lane);
        rd_unpin_lane(lane->pages);
    }
    kernel->lanes[lane->index] = NULL;
    if (lane->index + 1 == kernel->lane_end) {
        while (kernel->lane_end && !kernel->lanes[kernel->lane_end - 1])
            kernel->lane_end--;
        rd_write_u32(engine->device, &rd_control_of(kernel)->head.status.lanes, kernel->lane_end);
    }
    free(lane);
}

static bool replies_have_landed(struct rd_lane *lane, uint32_t cursor, uint64_t now)
{
    if (!lane->finished_at)
        lane->finished_at = now;
    return rd_lane_is_answered(lane, cursor) || now >= lane->finished_at + LANDING_NS;
}

/* Takes the next step in closing a detached lane's entry. Returns when to look again. */
static uint64_t try_to_close(struct rd_engine *engine, struct rd_lane *lane, uint64_t now)
{
    bool launched = rd_is_launched(lane->kernel);
    struct rd_lane_entry entry;

    rd_device_read(engine->device, &entry, lane->entry, sizeof entry);
    if ((!launched || entry.position.cursor & RD_LANE_CLOSED) &&
        entry.status.finished == (uint32_t)entry.position.cursor &&
        replies_have_landed(lane, entry.status.finished, now)) {
        release(engine, lane);
        return UINT64_MAX;
    }
    /* To park a kernel that is in a long handler would hold up its other callers. */
    lane->may_be_running = launched && (!lane->look_at || rd_busy_blocks(lane->kernel));
    /* While isolating, no block may take it, and kernels are stopped often enough. */
    if (!engine->isolating && entry.status.live != RD_LANE_CLOSING)
        rd_write_u32(engine->device, &lane->entry->status.live, RD_LANE_CLOSING);
    return lane->look_at = now + MIN(MAX(now - lane->detached_at, MIN_LOOK_NS), MAX_LOOK_NS);
}

void rd_detach(struct rd_engine *engine, struct rd_lane *lane, uint32_t tag)
{
    rd_forget_lane(engine, lane);
    lane->detached = true;
    lane->detach_tag = tag;
    lane->detached_at = rd_now_ns();
    TAILQ_INSERT_TAIL(&engine->detached, lane, detached_link);
    try_to_close(engine, lane, lane->detached_at);
}

uint64_t rd_poll_detached(struct rd_engine *engine, uint64_t now)
{
    uint64_t soonest = UINT64_MAX;

    for (struct rd_lane *lane = TAILQ_FIRST(&engine->detached), *next; lane; lane = next) {
        uint64_t look_at;

        next = TAILQ_NEXT(lane, detached_link);
        look_at = now < lane->look_at ? lane->look_at : try_to_close(engine, lane, now);
        soonest = MIN(soonest, look_at);
    }
    return soonest;
}

/* No kernel may answer into a lane that is going, so its forwarded calls end here. */
static void abandon_calls(struct rd_engine *engine, struct rd_lane *lane)
{
    uint32_t released = RD_LOAD(lane->head->bell.released, ACQUIRE), marks[RD_MAX_WINDOW];

    if (!engine->router.event_ring)
        return;
    rd_write_u32(engine->device, &lane->entry->status.serial, 0);
    if (lane->detached)
        return;
    /* Nothing runs, so what has started and not finished is on its way through other kernels. */
    rd_read_marks(lane, marks);
    for (uint32_t seq = released; seq != released + lane->shape.window; seq++)
        if (rd_is_running(rd_mark_bits(marks[seq % RD_MAX_WINDOW], seq)))
            rd_write_refusal(engine, lane, seq, RINGD_E_DISCONNECTED);
}

void rd_free_detached(struct rd_engine *engine)
{
    for (struct rd_lane *lane = TAILQ_FIRST(&engine->detached), *next; lane; lane = next) {
        next = TAILQ_NEXT(lane, detached_link);
        abandon_calls(engine, lane);
        release(engine, lane);
    }
}

void rd_free_lanes(struct rd_engine *engine, struct rd_kernel *kernel)
{
    RD_EACH_LANE (kernel, lane) {
        abandon_calls(engine, lane);
        release(engine, lane);
    }
}
