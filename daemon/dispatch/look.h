/*
 * One look around: the slots of the lane in hand, the board's news, and, for a block that is
 * free to serve other lanes, a survey of them. Different warps do each, so a look takes one PCIe
 * round trip.
 *
 * A lane that was just served stays in a block's hand, which polls its next slot. All others are
 * cold: every few microseconds one block scans their doorbells and posts what it finds.
 */
#ifndef RD_LOOK_H
#define RD_LOOK_H

namespace rd
{

/* An urgency and a lane share a word. */
constexpr uint32_t lane_bits = has_inbox ? 11 : 10;
constexpr uint32_t most_late = has_inbox ? (1u << 21) - 16 : 1u << 21;
static_assert(RD_BOARD_LANES + (has_inbox ? RD_MAX_INBOXES : 0) == 1 << lane_bits, "lanes");

RINGD_FN uint32_t biased(int32_t priority)
{
    return (uint32_t)(priority < -128 ? 0 : priority > 127 ? 255 : priority + 128);
}

/*
 * The turn at which a lane is due. A level of priority is worth four rounds of all lanes, so
 * higher goes first, and lower gets there in the end.
 */
RINGD_FN uint32_t due_turn(const block_state &s, uint32_t turn, uint32_t priority)
{
    return turn - priority * (4 * s.lanes + 16);
}

RINGD_FN uint32_t urgency(const block_state &s, uint32_t turn, uint32_t priority)
{
    int32_t late = (int32_t)(s.ticket - due_turn(s, turn, priority));

    return least(late < 0 ? 0 : (uint32_t)late, most_late) + 1;
}

/* Where cell `i` of a look comes from and goes to. After `cells` of them comes the doorbell. */
struct route {
    const void *from;
    uint32_t *to;
    uint8_t *stale;
    uint32_t stamp;
};

RINGD_FN route route_of(block_state &s, uint32_t i, uint32_t cells)
{
    uint32_t seq = s.lane.cursor + i / RD_SLOT_CELLS;
    uint32_t m = s.first + i / RD_SLOT_CELLS, c = i % RD_SLOT_CELLS;

    if (i >= cells)
        return {s.lane.memory + RD_DOORBELL_AT, (uint32_t *)&s.bell, &s.unused_stale, 0};
    return {(const rd_cell *)(s.lane.memory + rd_request_slot_at(&s.lane.shape, seq)) + c,
            c < RD_HEADER_CELLS ? (uint32_t *)&s.picks[m].header + 4 * c
                                : &s.inbox[m][3 * (c - RD_HEADER_CELLS)],
            &s.picks[m].stale[c], rd_stamp(seq)};
}

/* Takes the stamp out, so that a payload lies flat in the inbox. */
RINGD_FN void keep_cell(const route &way, rd_cell cell)
{
    for (int k = 0; k < 3; k++)
        way.to[k] = cell.word[k];
    *way.stale = cell.stamp != way.stamp;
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
                held[k] = read_cell(route_of(s, first + k * block_threads, cells).from);
        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * block_threads <= cells)
                keep_cell(route_of(s, first + k * block_threads, cells), held[k]);
    }
}

/* The same for letters that the block has kept. */
RINGD_FN void read_kept(const block &b)
{
    uint32_t cells = b.s.want * RD_SLOT_CELLS;

    RD_EACH (i, cells + 1) {
        route way = route_of(b.s, i, cells);
        uint32_t slot = (b.s.lane.cursor + i / RD_SLOT_CELLS) % kept_slots, c = i % RD_SLOT_CELLS;

        if (i == cells)
            keep_cell(way, read_cell(way.from));
        else
            keep_cell(way, c + 1 <= kept_cells ? b.mail().kept[slot][c] : rd_cell{});
    }
}

/* For a warp whose first threads each have a cell of one slot. A read can overtake its writer. */
RINGD_FN bool is_partial(const rd_cell &cell, uint32_t stamp)
{
    uint32_t len = warp_read(cell.word[0], 0);

    return warp_any(rd_cell_is_used(thread_index(), len) & (cell.stamp != stamp));
}

/* One slot, by the first warp, which polls it with nothing in between. Whether it came whole. */
RINGD_FN bool watch_slot(block_state &s)
{
    route way = route_of(s, thread_index(), RD_SLOT_CELLS);
    uint32_t stamp = rd_stamp(s.lane.cursor), polls = s.first ? 1 : s.survey ? 4 : 32;
    rd_cell cell;
    bool partial;

    do {
        cell = read_cell(way.from);
        partial = is_partial(cell, stamp);
    } while (partial && --polls && !warp_read(peek(&s.best), 0));
    if (thread_index() <= RD_SLOT_CELLS)
        keep_cell(way, cell);
    warp_sync();
    return !partial;
}

RINGD_FN void place_pick(const block &b, uint32_t i)
{
    const lane_view &lane = b.s.lane;
    pick &p = b.s.picks[b.s.first + i];
    uint32_t seq = lane.cursor + i;

    p.reply_slot = (rd_cell *)(lane.memory + rd_reply_slot_at(&lane.shape, seq));
    p.mark = b.mark(lane.index, seq);
    p.arena = lane.memory + rd_arena_at(&lane.shape);
    p.page_at = rd_page_at(&lane.shape, seq) - rd_arena_at(&lane.shape);
    p.seq = seq;
    p.lane = (uint16_t)lane.index;
    p.least_cells = (uint8_t)rd_cells_stamped(&lane.shape, seq, 0);
    p.replayed = seq - lane.replay_from < lane.replay_count;
    p.old_mark = 0;
}

/*
 * A reading of the host's clock is old by the time it is seen, so the greatest offset is the
 * truest, and nothing expires early. The old one decays faster than two crystals drift apart.
 */
RINGD_FN rd_board_clock adjust_clock(const block &b, rd_board_clock clock, uint64_t host_ns)
{
    if (host_ns <= clock.host_ns)
        return clock;

    uint64_t fresh = host_ns - now_ns();
    uint64_t aged = clock.offset - (host_ns - clock.host_ns) / 8192;

    clock = {(int64_t)(fresh - aged) > 0 ? fresh : aged, host_ns};
    write_line(&b.head().clock, clock);
    return clock;
}

/* A look that gathers must not hear a stop: that sends off blocks that its batch may summon. */
RINGD_FN void read_news(const block &b)
{
    block_state &s = b.s;
    bool hears = RINGD_GPU ? s.scan : !s.first; /* a GPU pays a trip over PCIe for it */
    rd_orders orders = hears ? read_host_line(&b.launch.control->orders) : rd_orders{};
    rd_board_news news = read_line(&b.head().news);
    rd_board_clock clock = read_line(&b.head().clock);
    uint64_t next_scan = load(&b.head().next_scan);
    uint32_t finished = s.lane.held ? load(&b.lane(s.lane.index).rank.finished) : 0;

    if (clock.host_ns < b.launch.host_ns)
        clock = {s.clock_offset, b.launch.host_ns};
    s.clock_offset = adjust_clock(b, clock, orders.host_ns).offset;
    if (orders.stop) {
        news.stop = 1;
        store(&b.head().news.stop, 1);
        store(&b.head().call.stop, 1);
    }
    if constexpr (has_forwards)
        check_crowding(b);
    s.news = news;
    s.next_scan = next_scan;
    s.lane.finished = finished;
}

/* Posts a cold lane's doorbell on the board. These words are hints, so races do no harm. */
RINGD_FN void scan_lane(const block &b, rd_board_lane &lane, rd_lane_place &place,
                        rd_lane_rank &rank)
{
    rd_lane_memory memory = read_line(&lane.memory);
    rd_lane_shape shape = read_line(&lane.shape);
    rd_doorbell bell = read_host_line((const rd_doorbell *)(memory.address + RD_DOORBELL_AT));
    uint32_t limit = rd_start_limit(&shape, bell.submitted, bell.released);

    if (!before((uint32_t)place.hold, place.limit) && before((uint32_t)place.hold, limit))
        store(&lane.place.turn, place.turn = b.s.ticket); /* it joins the back of the line */
    if (limit != place.limit)
        store(&lane.place.limit, place.limit = limit);
    if (biased(bell.priority) != rank.priority)
        store(&lane.rank.priority, rank.priority = biased(bell.priority));
}

RINGD_FN void propose(const block &b, uint32_t index, uint32_t turn, uint32_t priority)
{
    /* Idle blocks would all rush for one lane, were near ties not broken differently for each. */
    uint32_t bias = b.s.idle ? (index + b.index) % 8 : 0;

    raise(&b.s.best, (urgency(b.s, turn, priority) + bias) << lane_bits | index);
}

/* Its doorbell is in device memory, so it needs no scan. A block's own is for that block alone. */
RINGD_FN void survey_inbox(const block &b, uint32_t i)
{
    uint32_t shards = b.mail().head.shards;

    if (keeps_mail && i >= shards && (i - shards) % b.launch.blocks != b.index)
        return;

    rd_inbox &inbox = b.inbox(RD_BOARD_LANES + i);
    rd_lane_place place = read_line(&inbox.lane.place);
    rd_doorbell bell = read_line(&inbox.bell);

    if (place.hold & RD_LANE_HELD)
        return;
    if (before((uint32_t)place.hold, bell.submitted))
        propose(b, RD_BOARD_LANES + i, place.turn, biased(bell.priority));
    else if (b.s.scan && place.turn != b.s.ticket)
        store(&inbox.lane.place.turn, b.s.ticket); /* its next letter joins the back of the line */
}

RINGD_FN void survey_lane(const block &b, uint32_t index)
{
    block_state &s = b.s;
    rd_board_lane &lane = b.lane(index);
    rd_lane_place place = read_line(&lane.place);
    rd_lane_rank rank = read_line(&lane.rank);

    if (!rank.live || (place.hold & RD_LANE_HELD))
        return;
    if (s.scan)
        scan_lane(b, lane, place, rank);
    if (!before((uint32_t)place.hold, place.limit))
        return;
    if (has_batch && s.first && s.gathered[index / 32] >> index % 32 & 1)
        return;
    propose(b, index, place.turn, rank.priority);
}

/* Collective; a barrier must follow. The first thread learns whether it saw a lone slot whole. */
RINGD_FN bool look(const block &b)
{
    block_state &s = b.s;
    uint32_t thread = thread_index();
    bool watching = block_threads >= 32 && s.lane.held && s.want == 1 && !reads_kept(b);

    /* In a block that has warps to spare, the first goes straight from its poll to the barrier. */
    uint32_t spared = block_threads >= 128 && watching ? warp_threads : 0;
    bool whole = false;

    if (thread < spared)
        return watch_slot(s);
    if (s.lane.held) {
        RD_ROLLED
        for (uint32_t i = (thread + block_threads - block_threads / 4) % block_threads; i < s.want;
             i += block_threads)
            place_pick(b, i);
        if (reads_kept(b))
            read_kept(b);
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
             i < s.lanes + (has_inbox ? b.mail().head.inbox_count : 0);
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
