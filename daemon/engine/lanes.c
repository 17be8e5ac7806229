/* Lanes coming and going. They come while kernels run; they go in batches, at a stop. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/engine/engine.h"
#include "daemon/engine/recover.h"
#include "proto/wire/lane_memory.h"

static void set_word(uint32_t *word, uint32_t value)
{
    rd_device_write(word, &value, sizeof value);
}

void rd_show_lane(struct rd_lane *lane, bool shown)
{
    set_word(&rd_control_of(lane->kernel)->lanes[lane->index].status.live,
             shown && !lane->barred && !lane->detached);
}

void rd_publish_lane(struct rd_engine *engine, struct rd_lane *lane)
{
    struct rd_control_block *control = rd_control_of(lane->kernel);
    struct rd_lane_entry *place = &control->lanes[lane->index];
    uint32_t marks[RD_MAX_WINDOW] = {0}, serial;
    struct rd_lane_entry entry = {
        .status = {.serial = lane->serial},
        .memory = {.address = (uintptr_t)lane->device_address},
        .shape = lane->shape,
    };

    rd_device_read(&serial, &place->status.serial, sizeof serial);
    if (serial == lane->serial)
        rd_device_read(marks, control->marks[lane->index], sizeof marks);
    /* The last engine may have let go of it, between messages, and died before it could say so. */
    if (serial == lane->serial || !engine->serving)
        lane->suspect = rd_recover_lane(lane->head, marks, &entry);
    if (lane->suspect)
        rd_plan_trials(engine);
    /* In this order: each write is done before the next, and the loop goes by `live`. */
    rd_device_write(control->marks[lane->index], marks, sizeof marks);
    rd_device_write(place, &entry, sizeof entry);
    rd_show_lane(lane, !engine->single_file);
    set_word(&control->head.status.lanes, lane->kernel->lane_end);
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
        .head = rd_lane_map(fds->fd[0], &command->shape, err),
        .shape = command->shape,
        .index = command->lane,
        .serial = command->serial,
        .barred = command->flags & RD_ATTACH_BARRED,
        .socket = fcntl(fds->fd[1], F_DUPFD_CLOEXEC, 0),
    };
    if (!lane->head || rd_listen_to_lane(engine, lane, err) ||
        !(lane->device_address = rd_device_pin(lane->head, bytes, err))) {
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
    if (engine->memcheck) {
        /* compute-sanitizer knows only the memory that there was at a launch. */
        rd_stop_all(engine);
        rd_go_on(engine);
    }
    if (engine->serving)
        rd_publish_lane(engine, lane);
    if (kernel->parked && rd_lane_has_work(lane))
        rd_unpark(engine, kernel);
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

static void release(struct rd_engine *engine, struct rd_lane *lane)
{
    if (!lane->detached) {
        rd_forget_lane(engine, lane);
        rd_show_lane(lane, false);
    }
    rd_abandon_calls(engine, lane);
    rd_device_unpin(lane->head);
    munmap(lane->head, rd_lane_bytes(&lane->shape));
    if (lane->detached) {
        rd_answer(&(struct rd_engine_answer){.tag = lane->detach_tag}, NULL);
        engine->detached--;
    }
    lane->kernel->lanes[lane->index] = NULL;
    free(lane);
}

void rd_release_lanes(struct rd_engine *engine, struct rd_kernel *kernel, bool all)
{
    uint32_t end = kernel->lane_end;

    RD_EACH_LANE (kernel, lane)
        if (all || lane->detached)
            release(engine, lane);
    while (kernel->lane_end && !kernel->lanes[kernel->lane_end - 1])
        kernel->lane_end--;
    if (kernel->lane_end != end)
        set_word(&rd_control_of(kernel)->head.status.lanes, kernel->lane_end);
}

bool rd_lane_has_work(const struct rd_lane *lane)
{
    uint32_t released = RD_LOAD(lane->head->bell.released, ACQUIRE);
    uint32_t submitted = RD_LOAD(lane->head->bell.submitted, ACQUIRE);

    if (lane->detached || lane->barred)
        return false;
    for (uint32_t seq = rd_start_limit(&lane->shape, submitted, released); seq != released; seq--)
        if (!rd_lane_answered(lane->head, &lane->shape, seq - 1))
            return true;
    return false;
}

bool rd_kernel_has_work(const struct rd_kernel *kernel)
{
    for (uint32_t i = 0; i < kernel->lane_end; i++)
        if (kernel->lanes[i] && rd_lane_has_work(kernel->lanes[i]))
            return true;
    return rd_has_letters(kernel);
}
