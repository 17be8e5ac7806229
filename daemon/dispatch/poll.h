/*
 * A poll: the reads that a block makes to find work. Different warps do each of these, so that
 * together they take one PCIe round trip.
 *
 *   slots    the next requests of the owned lane, with its doorbell.
 *   status   the stop flag, the clock and the counts in the control block.
 *   survey   the entries of the other lanes, to find the most urgent one with work. A block that
 *            owns a lane leaves this to idle blocks, if there are any.
 *   scan     a survey that also reads those lanes' doorbells, across PCIe, and copies them into
 *            their entries. One block does it every few microseconds.
 *
 * A lane that was served lately stays owned, and its owner reads its next slot directly. All others
 * wait for a scan.
 */
#ifndef RD_DISPATCH_POLL_H
#define RD_DISPATCH_POLL_H

#include "daemon/dispatch/messaging/inbox.h"

namespace rd
{

/* An urgency and a lane share a word. */
constexpr uint32_t lane_bits = has_inbox ? 11 : 10;
constexpr uint32_t most_late = has_inbox ? (1u << 21) - 16 : 1u << 21;
static_assert(RD_MAX_LANES + (has_inbox ? RD_MAX_INBOXES : 0) == 1 << lane_bits, "lanes");

RINGD_FN uint32_t biased(int32_t priority)
{
    return (uint32_t)(priority < -128 ? 0 : priority > 127 ? 255 : priority + 128);
}

/*
 * The turn at which a lane is due. One level of priority is worth four rounds of all lanes, so
 * higher goes first and lower is never starved.
 */
RINGD_FN uint32_t due_turn(const block_state &s, uint32_t turn, uint32_t priority)
{
    return turn - priority * (4 * s.lanes + 16);
}

RINGD_FN uint32_t urgency(const block_state &s, uint32_t turn, uint32_t priority)
{
    int32_t late = (int32_t)(s.turns - due_turn(s, turn, priority));

    return min_u32(late < 0 ? 0 : (uint32_t)late, most_late) + 1;
}

/* Where cell `i` of a poll comes from and goes to. After `cells` of them comes the doorbell. */
struct cell_copy {
    const void *from;
    uint32_t *to;
    uint8_t *stale;
    uint32_t stamp;
};

RINGD_FN cell_copy cell_copy_of(block_state &s, uint32_t i, uint32_t cells)
{
    constexpr uint32_t kept_cells = RD_HEADER_CELLS + request_row_bytes / RD_CELL_BYTES;
    uint32_t seq = s.lane.cursor + i / RD_SLOT_CELLS;
    uint32_t m = s.first + i / RD_SLOT_CELLS, c = i % RD_SLOT_CELLS;

    if (i >= cells)
        return {s.lane.memory + RD_DOORBELL_AT, (uint32_t *)&s.bell, &s.unused_stale, 0};
    return {(const rd_cell *)(s.lane.memory + rd_request_slot_at(&s.lane.shape, seq)) + c,
            c < RD_HEADER_CELLS ? (uint32_t *)&s.requests[m].header + 4 * c
            : c < kept_cells    ? &s.request_buffer[m][3 * (c - RD_HEADER_CELLS)]
                                : s.discarded,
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
    uint32_t cells = s.want * RD_SLOT_CELLS;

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
    uint32_t cells = b.s.want * RD_SLOT_CELLS;

    RD_EACH (i, cells + 1) {
        cell_copy copy = cell_copy_of(b.s, i, cells);
        uint32_t slot = (b.s.lane.cursor + i / RD_SLOT_CELLS) % local_slots, c = i % RD_SLOT_CELLS;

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

    return warp_any(rd_cell_is_used(thread_index(), len) & (cell.stamp != stamp));
}

/* The first warp reads one slot in a tight loop. Returns whether the request came whole. */
RINGD_FN bool watch_slot(block_state &s)
{
    cell_copy copy = cell_copy_of(s, thread_index(), RD_SLOT_CELLS);
    uint32_t stamp = rd_stamp(s.lane.cursor), polls = s.first ? 1 : s.survey ? 4 : 32;
    rd_cell cell;
    bool partial;

    do {
        cell = read_cell(copy.from);
        partial = is_partial(cell, stamp);
    } while (partial && --polls && !warp_read(peek(&s.best), 0));
    if (thread_index() <= RD_SLOT_CELLS)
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

/*
 * A reading of the host's clock is old by the time it is seen, so the greatest offset is the
 * truest, and nothing expires early. The old one decays faster than two crystals drift apart.
 */
RINGD_FN rd_device_clock adjust_clock(const block &b, rd_device_clock clock, uint64_t host_ns)
{
    if (host_ns <= clock.host_ns)
        return clock;

    uint64_t fresh = host_ns - now_ns();
    uint64_t aged = clock.offset - (host_ns - clock.host_ns) / 8192;

    clock = {(int64_t)(fresh - aged) > 0 ? fresh : aged, host_ns};
    write_device(&b.head().clock, clock);
    return clock;
}

/*
 * A poll that gathers a batch must not see a stop, which would send away blocks that the batch
 * needs.
 */
RINGD_FN void read_news(const block &b)
{
    block_state &s = b.s;
    bool hears = RINGD_GPU ? s.scan : !s.first; /* a GPU pays a trip over PCIe for it */
    rd_host_signals host = hears ? read_host(&b.launch.signals->host) : rd_host_signals{};
    rd_block_status status = read_device(&b.head().status);
    rd_device_clock clock = read_device(&b.head().clock);
    uint64_t next_scan = load(&b.head().next_scan);
    rd_lane_status lane =
        s.lane.owned ? read_device(&b.lane(s.lane.index).status) : rd_lane_status{};

    if (clock.host_ns < b.launch.host_ns)
        clock = {s.clock_offset, b.launch.host_ns};
    s.clock_offset = adjust_clock(b, clock, host.host_ns).offset;
    if (host.stop) {
        status.stop = 1;
        store(&b.head().status.stop, 1);
        store(&b.head().grid_request.stop, 1);
    }
    if constexpr (has_forwards)
        check_backpressure(b);
    s.status = status;
    s.next_scan = next_scan;
    s.lane.finished = lane.finished;
    s.lane.closing = lane.live == RD_LANE_CLOSING;
    if (s.lane.closing)
        s.count = s.first; /* which claims nothing */
}

/* Copies an unowned lane's doorbell into its entry. These words are hints, so races do no harm. */
RINGD_FN void scan_lane(const block &b, rd_lane_entry &lane, rd_lane_position &position,
                        rd_lane_status &status)
{
    rd_lane_memory memory = read_device(&lane.memory);
    rd_lane_shape shape = read_device(&lane.shape);
    rd_doorbell bell = read_host((const rd_doorbell *)(memory.address + RD_DOORBELL_AT));
    uint32_t limit = rd_start_limit(&shape, bell.submitted, bell.released);

    if (!before((uint32_t)position.cursor, position.limit) &&
        before((uint32_t)position.cursor, limit))
        store(&lane.position.turn,
              position.turn = b.s.turns); /* it goes to the back of the queue */
    if (limit != position.limit)
        store(&lane.position.limit, position.limit = limit);
    if (biased(bell.priority) != status.priority)
        store(&lane.status.priority, status.priority = biased(bell.priority));
}

RINGD_FN void propose(const block &b, uint32_t index, uint32_t turn, uint32_t priority)
{
    /* Each idle block breaks near ties differently, or all would try for one lane. */
    uint32_t bias = b.s.idle ? (index + b.index) % 8 : 0;

    raise(&b.s.best, (urgency(b.s, turn, priority) + bias) << lane_bits | index);
}

/*
 * An inbox's doorbell is in device memory, so it needs no scan. A local inbox is for its own block.
 */
RINGD_FN void survey_inbox(const block &b, uint32_t i)
{
    uint32_t shards = b.routing().head.shards;

    if (has_local_inbox && i >= shards && (i - shards) % b.launch.blocks != b.index)
        return;

    rd_inbox &inbox = b.inbox(RD_MAX_LANES + i);
    rd_lane_position position = read_device(&inbox.lane.position);
    rd_doorbell bell = read_device(&inbox.bell);

    if (position.cursor & RD_LANE_OWNED)
        return;
    if (before((uint32_t)position.cursor, bell.submitted))
        propose(b, RD_MAX_LANES + i, position.turn, biased(bell.priority));
    else if (b.s.scan && position.turn != b.s.turns)
        store(&inbox.lane.position.turn,
              b.s.turns); /* its next message goes to the back of the queue */
}

RINGD_FN void survey_lane(const block &b, uint32_t index)
{
    block_state &s = b.s;
    rd_lane_entry &lane = b.lane(index);
    rd_lane_position position = read_device(&lane.position);
    rd_lane_status status = read_device(&lane.status);

    if (!status.live || (position.cursor & RD_LANE_OWNED))
        return;
    if (s.scan)
        scan_lane(b, lane, position, status);
    if (!before((uint32_t)position.cursor, position.limit) && status.live != RD_LANE_CLOSING)
        return;
    if (has_batch && s.first && s.gathered[index / 32] >> index % 32 & 1)
        return;
    propose(b, index, position.turn, status.priority);
}

/* Collective; a barrier must follow. The first thread learns whether it saw a lone slot whole. */
RINGD_FN bool poll(const block &b)
{
    block_state &s = b.s;
    uint32_t thread = thread_index();
    bool watching = block_threads >= 32 && s.lane.owned && s.want == 1 && !reads_local(b);

    /* In a block that has warps to spare, the first goes straight from its poll to the barrier. */
    uint32_t spared = block_threads >= 128 && watching ? warp_threads : 0;
    bool whole = false;

    if (thread < spared)
        return watch_slot(s);
    if (s.lane.owned) {
        RD_ROLLED
        for (uint32_t i = (thread + block_threads - block_threads / 4) % block_threads; i < s.want;
             i += block_threads)
            locate_request(b, i);
        if (reads_local(b))
            read_local(b);
        else if (!watching)
            read_slots(s);
        else if (block_threads < 128 && thread < warp_threads)
            whole = watch_slot(s);
    }
    if (thread == block_threads / 2)
        read_news(b);
    if (s.survey) {
        RD_ROLLED
        for (uint32_t i = block_threads - 1 - thread;
             i < s.lanes + (has_inbox ? b.routing().head.inbox_count : 0);
             i += block_threads - spared) {
            if (!has_inbox || i < s.lanes)
                survey_lane(b, i);
            else
                survey_inbox(b, i - s.lanes);
        }
    }
    return whole;
}

} // namespace rd

#endif
