/*
 * A poll's tight loop, for when one warp's reads of the next slot are not enough. Each round is one
 * trip over PCIe for the whole block, which may read beside the slot:
 *
 *   the preview  (proto/wire/lane.h) as far as the block's last requests reached. That spares a
 *                lone flat request the second trip, for its payload.
 *   its share    the doorbells of a range of lanes that is this block's alone. While more lanes
 *                are in use than there are blocks, that finds their requests sooner than a scan.
 *
 * Both only save time. What they miss is read from the arena, or found by the next scan.
 */
#ifndef RD_DISPATCH_WATCH_H
#define RD_DISPATCH_WATCH_H

#include "daemon/dispatch/slots.h"
#include "daemon/dispatch/survey.h"

namespace rd
{

/* Those that read the preview and the share: all but the first warp, which reads the slot. */
constexpr uint32_t watchers = can_watch ? block_threads - warp_threads : 1;

/* One lane of the block's share, as the thread that watches it knows it. */
struct watched_lane {
    uint32_t index;
    rd_lane_position position;
    rd_lane_status status;
    rd_lane_memory memory;
    rd_lane_shape shape;
};

/* Starts the reads of this thread's lane, if it has one. Nothing waits for them here. */
RINGD_FN watched_lane read_watched_lane(const block &b)
{
    uint32_t share = (b.s.lanes + b.launch.blocks - 1) / b.launch.blocks;
    uint32_t place = thread_index() - warp_threads;
    watched_lane lane = {b.index * share + place};

    if (place < share && lane.index < b.s.lanes) {
        const rd_lane_entry &entry = b.lane(lane.index);

        lane.position = read_device(&entry.position);
        lane.status = read_device(&entry.status);
        lane.memory = read_device(&entry.memory);
        lane.shape = read_device(&entry.shape);
    }
    return lane;
}

/* NULL if there is none to watch, as the lane has an owner or is known to have work. */
RINGD_FN const rd_doorbell *doorbell_of(const watched_lane &lane)
{
    bool idle = lane.status.live && !(lane.position.cursor & RD_LANE_OWNED) &&
                !before((uint32_t)lane.position.cursor, lane.position.limit);

    return idle ? (const rd_doorbell *)(lane.memory.address + RD_DOORBELL_AT) : nullptr;
}

/* Stores a fresh cell without its stamp, as keep_cell() does. A stale one ends the preview. */
RINGD_FN void keep_preview_cell(block_state &s, uint32_t c, rd_cell cell)
{
    if (cell.stamp != rd_stamp(s.lane.cursor))
        return lower(&s.preview_cells, c);
    for (int k = 0; k < 3; k++)
        ((uint32_t *)s.request_buffer)[3 * c + k] = cell.word[k];
}

/*
 * Collective. In place of watch_slot(). A lane that rang is proposed but not published, or other
 * blocks would leave their own shares to race for it.
 */
RINGD_FN bool watch_together(const block &b, const watched_lane &lane)
{
    constexpr uint32_t depth = max_u32(1, (max_preview_cells + watchers - 1) / watchers);
    block_state &s = b.s;
    const rd_doorbell *doorbell = has_shares ? doorbell_of(lane) : nullptr;
    const rd_cell *preview = (const rd_cell *)(s.lane.memory + RD_PREVIEW_AT);
    bool has_slot = thread_index() < warp_threads && s.lane.owned, whole = false, rang = false;
    uint32_t first = thread_index() - warp_threads, stamp = rd_stamp(s.lane.cursor);
    uint32_t cells = thread_index() < warp_threads ? 0 : s.preview_cells;
    uint32_t polls = s.watches_share ? 16 : watch_polls(s);
    cell_copy copy = cell_copy_of(s, thread_index(), polled_cells);
    rd_cell held[depth] = {};
    rd_doorbell bell = {};

    do {
        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * watchers < cells)
                held[k] = read_cell(preview + first + k * watchers);
        if (doorbell) {
            bell = read_host(doorbell);
            rang = before((uint32_t)lane.position.cursor,
                          rd_start_limit(&lane.shape, bell.submitted, bell.released));
        }
        if (has_slot)
            whole = !is_partial(held[0] = read_cell(copy.from), stamp);
    } while (!block_any(whole | rang | (peek(&s.best) != 0)) && --polls);

    if (has_slot) {
        bool flat = warp_read(held[0].word[0], 0) > RD_INLINE_BYTES;

        if (thread_index() == polled_cells ||
            thread_index() < (flat ? RD_HEADER_CELLS : polled_cells))
            keep_cell(copy, held[0]);
        warp_sync();
    }
    RD_UNROLLED
    for (uint32_t k = 0; k < depth; k++)
        if (first + k * watchers < cells)
            keep_preview_cell(s, first + k * watchers, held[k]);
    if (rang) {
        store(&b.lane(lane.index).position.turn, s.turns);
        propose(b, lane.index, s.turns, biased(bell.priority));
    }
    return whole;
}

} // namespace rd

#endif
