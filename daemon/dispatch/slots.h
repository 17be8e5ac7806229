/* The part of a poll that copies the owned lane's next slots into the block's state. */
#ifndef RD_DISPATCH_SLOTS_H
#define RD_DISPATCH_SLOTS_H

#include "daemon/dispatch/messaging/inbox.h"

namespace rd
{

/* Where cell `i` of a poll comes from and goes to. After `cells` of them comes the doorbell. */
struct cell_copy {
    const void *from;
    uint32_t *to;
    uint8_t *stale;
    uint32_t stamp;
};

RINGD_FN cell_copy cell_copy_of(block_state &s, uint32_t i, uint32_t cells)
{
    uint32_t seq = s.lane.cursor + i / polled_cells;
    uint32_t m = s.first + i / polled_cells, c = i % polled_cells;

    if (i >= cells)
        return {s.lane.memory + RD_DOORBELL_AT, (uint32_t *)&s.bell, &s.unused_stale, 0};
    return {(const rd_cell *)(s.lane.memory + rd_request_slot_at(&s.lane.shape, seq)) + c,
            c < RD_HEADER_CELLS ? (uint32_t *)&s.requests[m].header + 4 * c
                                : row_of(s, m) + 3 * (c - RD_HEADER_CELLS),
            &s.requests[m].stale[c], rd_stamp(seq)};
}

/* Stores a cell without its stamp, so that a payload lies flat in the request buffer. */
RINGD_FN void keep_cell(const cell_copy &copy, rd_cell cell)
{
    for (int k = 0; k < 3; k++)
        copy.to[k] = cell.word[k];
    *copy.stale = cell.stamp != copy.stamp;
}

RINGD_FN void read_slots(block_state &s)
{
    constexpr uint32_t depth = RINGD_GPU ? 5 : 1; /* all of a full claim at once, for 256 threads */
    uint32_t cells = s.want * polled_cells;

    RD_ROLLED
    for (uint32_t first = thread_index(); first <= cells; first += depth * block_threads) {
        rd_cell held[depth] = {};

        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * block_threads <= cells)
                held[k] = read_cell(cell_copy_of(s, first + k * block_threads, cells).from);
        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * block_threads <= cells)
                keep_cell(cell_copy_of(s, first + k * block_threads, cells), held[k]);
    }
}

/* The same for local messages, which are in shared memory. */
RINGD_FN void read_local(const block &b)
{
    uint32_t cells = b.s.want * polled_cells;

    RD_EACH (i, cells + 1) {
        cell_copy copy = cell_copy_of(b.s, i, cells);
        uint32_t slot = (b.s.lane.cursor + i / polled_cells) % local_slots, c = i % polled_cells;

        if (i == cells)
            keep_cell(copy, read_cell(copy.from));
        else
            keep_cell(copy, c + 1 <= local_cells ? b.routing().local[slot][c] : rd_cell{});
    }
}

/*
 * For a warp whose first threads each hold a cell of one slot. Whether some cell that the request
 * needs is not there yet, as a read can overtake the writer.
 */
RINGD_FN bool is_partial(const rd_cell &cell, uint32_t stamp)
{
    uint32_t len = warp_read(cell.word[0], 0);

    return warp_any(rd_cell_is_used(thread_index(), len) & (thread_index() < polled_cells) &
                    (cell.stamp != stamp));
}

/* How many times a poll reads a slot that stays empty. */
RINGD_FN uint32_t watch_polls(const block_state &s)
{
    return s.first ? 1 : s.survey ? 4 : 32;
}

/* The first warp reads one slot in a tight loop. Returns whether the request came whole. */
RINGD_FN bool watch_slot(block_state &s)
{
    cell_copy copy = cell_copy_of(s, thread_index(), polled_cells);
    uint32_t stamp = rd_stamp(s.lane.cursor), polls = watch_polls(s);
    rd_cell cell;
    bool partial;

    do {
        cell = read_cell(copy.from);
        partial = is_partial(cell, stamp);
    } while (partial && --polls && !warp_read(peek(&s.best), 0));
    if (thread_index() <= polled_cells)
        keep_cell(copy, cell);
    warp_sync();
    return !partial;
}

RINGD_FN void locate_request(const block &b, uint32_t i)
{
    const lane_view &lane = b.s.lane;
    request &p = b.s.requests[b.s.first + i];
    uint32_t seq = lane.cursor + i;

    p.reply_slot = (rd_cell *)(lane.memory + rd_reply_slot_at(&lane.shape, seq));
    p.mark = b.mark(lane.index, seq);
    p.arena = lane.memory + rd_arena_at(&lane.shape);
    p.page_at = rd_page_at(&lane.shape, seq) - rd_arena_at(&lane.shape);
    p.seq = seq;
    p.lane = (uint16_t)lane.index;
    p.min_cells = (uint8_t)rd_cells_stamped(&lane.shape, seq, 0);
    p.replayed = seq - lane.replay_from < lane.replay_count;
    p.old_mark = 0;
}

} // namespace rd

#endif
