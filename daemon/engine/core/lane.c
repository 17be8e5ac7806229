/* What the engine reads and writes in lanes: their marks, refusals, and whether work waits. */
#include "daemon/engine/core/lane.h"

#include <stdatomic.h>
#include <sys/param.h>

uint32_t *rd_mark_of(const struct rd_lane *lane, uint32_t seq)
{
    return &rd_control_of(lane->kernel)->marks[lane->index][seq % RD_MAX_WINDOW];
}

void rd_read_marks(const struct rd_lane *lane, uint32_t marks[RD_MAX_WINDOW])
{
    rd_device_read(lane->kernel->device, marks, rd_mark_of(lane, 0), RD_MAX_WINDOW * sizeof *marks);
}

void rd_set_mark(const struct rd_lane *lane, uint32_t seq, uint32_t bits)
{
    rd_write_u32(lane->kernel->device, rd_mark_of(lane, seq), rd_mark(seq, bits));
}

void rd_show_lane(struct rd_lane *lane, bool shown)
{
    rd_write_u32(lane->kernel->device, &lane->entry->status.live,
                 shown && !lane->quarantined && !lane->detached ? RD_LANE_LIVE : RD_LANE_HIDDEN);
}

void rd_write_refusal(const struct rd_engine *engine, struct rd_lane *lane, uint32_t seq,
                      int status)
{
    struct rd_cell *cells = rd_lane_cells(lane->head, rd_reply_slot_at(&lane->shape, seq));

    /* The header goes last, as the caller waits for no more than that. */
    for (uint32_t i = rd_cells_stamped(&lane->shape, seq, 0); i--;) {
        RD_STORE(cells[i].word[0], i ? 0 : (uint32_t)status, RELAXED);
        RD_STORE(cells[i].word[1], 0, RELAXED);
        RD_STORE(cells[i].word[2], i ? 0 : engine->generation & 0xff, RELAXED);
        /* release: pairs with the acquire in the caller's read_reply() */
        RD_STORE(cells[i].stamp, rd_stamp(seq), RELEASE);
    }
}

static bool awaits_release(const struct rd_lane *lane, uint32_t seq)
{
    const struct rd_cell *cell = rd_lane_cells(lane->head, rd_request_slot_at(&lane->shape, seq));

    return RD_LOAD(cell->word[1], RELAXED) >> 8 & RD_REQUEST_AFTER_RELEASE;
}

/* Of the requests before `end`, only those count that can start without the caller's help. */
static bool are_answered(const struct rd_lane *lane, uint32_t released, uint32_t end)
{
    end = rd_start_limit(&lane->shape, end, released);
    for (uint32_t seq = released; seq != end && (seq == released || !awaits_release(lane, seq));
         seq++)
        if (!rd_lane_answered(lane->head, &lane->shape, seq))
            return false;
    return true;
}

bool rd_lane_is_answered(const struct rd_lane *lane, uint32_t end)
{
    return are_answered(lane, RD_LOAD(lane->head->bell.released, ACQUIRE), end);
}

bool rd_lane_has_work(const struct rd_lane *lane)
{
    uint32_t released = RD_LOAD(lane->head->bell.released, ACQUIRE);
    uint32_t submitted = RD_LOAD(lane->head->bell.submitted, ACQUIRE);

    if (lane->detached || lane->quarantined)
        return lane->may_be_running;
    return !are_answered(lane, released, submitted);
}

uint64_t rd_inbox_depth(const struct rd_inbox_set *set, bool *busy)
{
    uint32_t counts[RD_MAX_INBOXES][RD_COUNT_BYTES / sizeof(uint32_t)];
    uint64_t total = 0;

    if (set->count)
        rd_device_read(set->device, counts, set->shape.memory, set->count * sizeof *counts);
    for (uint32_t i = 0; i < set->count; i++) {
        /* A sender that finds an inbox full has added to its count for a moment. */
        total += MIN(counts[i][0], set->shape.capacity);
        if (busy)
            busy[i] = counts[i][0];
    }
    return total;
}

bool rd_has_inbox_work(const struct rd_kernel *kernel)
{
    /* Wake-up cleared, fence, counts read: pairs with reserve_room() in the dispatch loop. */
    atomic_thread_fence(memory_order_seq_cst);
    return kernel->inboxes.count && rd_inbox_depth(&kernel->inboxes, NULL);
}

bool rd_kernel_has_work(const struct rd_kernel *kernel)
{
    RD_EACH_LANE (kernel, lane)
        if (rd_lane_has_work(lane))
            return true;
    return rd_has_inbox_work(kernel);
}
