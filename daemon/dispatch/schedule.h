/*
 * Scheduling: which lane a block owns, and what its next poll reads. One thread of the block runs
 * these. Lanes take turns: each has the number of the turn at which it was last served, and the one
 * that has waited for the most turns, allowing for its priority, goes first.
 */
#ifndef RD_DISPATCH_SCHEDULE_H
#define RD_DISPATCH_SCHEDULE_H

#include "daemon/dispatch/poll.h"

namespace rd
{

/* A lane stays owned this long after its last message. More pollers would slow each other. */
constexpr uint64_t hot_ns = 250000000;

/*
 * Fails if another block owns the lane, or it is closed. Its entry must have been seen live, but
 * may be another lane's by now: see the engine's attach.c.
 */
RINGD_FN bool acquire_lane(const block &b, uint32_t index)
{
    rd_lane_entry &lane = b.lane(index);
    lane_view &view = b.s.lane;
    uint64_t word = fetch_or(&lane.position.cursor, RD_LANE_OWNED);
    rd_lane_position position;
    rd_lane_memory memory;
    rd_lane_shape shape;
    uint32_t serial;

    RD_ROLLED
    for (;;) {
        position = read_device(&lane.position);
        memory = read_device(&lane.memory);
        shape = read_device(&lane.shape);
        serial = has_forwards ? load(&lane.status.serial) : 0;
        if (is_inbox(index))
            position.limit = load(&b.inbox(index).bell.submitted);
        if (word & RD_LANE_OWNED)
            return false;
        view.opening = (uint32_t)(word >> 32);
        if (!before(b.s.opening, view.opening))
            break;
        b.s.opening = view.opening;
        acquire(); /* pairs with the order of the writes in rd_publish_lane() */
    }
    view.memory = (uint8_t *)memory.address;
    view.shape = shape;
    view.hot_until = now_ns() + hot_ns;
    view.index = index;
    view.cursor = (uint32_t)word;
    view.limit = position.limit;
    view.turn = position.turn;
    view.replay_from = memory.replay_from;
    view.replay_count = memory.replay_count;
    view.owned = true;
    view.served = false;
    if (has_inbox)
        b.routing().taken_from = view.cursor;
    if (has_forwards)
        b.routing().serial = serial;
    return true;
}

/* Once in a launch. The engine may know of a lane with work, which then needs no scan. */
RINGD_FN void acquire_first_lane(const block &b)
{
    if (b.launch.first_lane)
        acquire_lane(b, b.launch.first_lane - 1);
    b.s.ends_launch = b.launch.flags & RD_LAUNCH_ONE_CALL;
}

/*
 * After a lane's turn. If the launch was for that alone, has the next poll stop it: only a block
 * that polls may, as it alone knows that no wave needs the grid.
 */
RINGD_FN bool end_launch_for_call(const block &b)
{
    if (b.s.ends_launch)
        store(&b.head().cues.served, 1u);
    return b.s.ends_launch;
}

RINGD_FN uint32_t bell_limit(const block_state &s)
{
    return rd_start_limit(&s.lane.shape, s.bell.submitted, s.bell.released);
}

/*
 * Writes the owned lane's position to its entry. If it `had_turn`, it goes to the back of the
 * queue.
 */
RINGD_FN void publish_position(const block &b, uint32_t cursor, bool had_turn, uint64_t word)
{
    block_state &s = b.s;
    rd_lane_entry &lane = b.lane(s.lane.index);

    store(&lane.position.limit, bell_limit(s));
    store(&lane.status.priority, biased(s.bell.priority));
    if (had_turn) {
        store(&lane.position.turn, s.status.turns + 1);
        add(&b.head().status.turns, 1u);
    }
    if (s.lane.replay_count && cursor - s.lane.replay_from >= s.lane.replay_count)
        store(&lane.memory.replay_count, s.lane.replay_count = 0);
    if (is_inbox(s.lane.index))
        free_slots(b, cursor);
    store(&lane.position.cursor, cursor | word | (uint64_t)s.lane.opening << 32);
}

/*
 * After a poll. The block keeps `claimed` messages, and any block may acquire the lane from here
 * on, unless this closes it. The lane has had its turn if it was served, or has `missed` it.
 */
RINGD_FN void release_lane(const block &b, uint32_t claimed, bool missed = false)
{
    lane_view &lane = b.s.lane;

    publish_position(b, lane.cursor + claimed, claimed || lane.served || missed,
                     lane.closing ? RD_LANE_OWNED | RD_LANE_CLOSED : 0);
    lane.owned = false;
}

/* As release_lane() and then acquire_lane(), with no trip to device memory to wait for. */
RINGD_FN void renew_lane(const block &b, uint32_t claimed, uint64_t now)
{
    block_state &s = b.s;
    uint32_t cursor = s.lane.cursor + claimed;
    bool had_turn = !has_batch || claimed || s.lane.served; /* a batch may end at another's lane */

    publish_position(b, cursor, had_turn, RD_LANE_OWNED);
    s.lane.hot_until = now + hot_ns;
    s.lane.cursor = cursor;
    s.lane.limit = bell_limit(s);
    if (had_turn)
        s.lane.turn = s.status.turns + 1;
    s.lane.served = false;
    if (has_inbox)
        b.routing().taken_from = cursor;
}

/* Whether blocks are to watch their shares of the lanes (watch.h). */
RINGD_FN bool is_crowded(const block &b, uint64_t now)
{
    return has_shares && b.s.lanes > b.launch.blocks && now < b.s.contended_until;
}

/*
 * Whether this block is to make the next scan. The more lanes there are, the less often they are
 * scanned. A poll that scans takes longer, so for a while after a lone caller's message there is
 * none, as its next one is likely to come.
 */
RINGD_FN bool claim_scan(const block &b, bool after_claim)
{
    block_state &s = b.s;

    if (!s.survey)
        return false;

    uint64_t now = now_ns();

    if (s.best)
        s.contended_until = now + 1000000;

    uint64_t next = now + (2000 + 24 * s.lanes) * (is_crowded(b, now) ? 4 : 1);

    if (now < s.next_scan + (after_claim && s.lane.owned && now > s.contended_until ? 40000 : 0))
        return false;
    if (single_poller) {
        store(&b.head().cues.next_scan, next);
        return true;
    }
    return compare_swap(&b.head().cues.next_scan, s.next_scan, next) == s.next_scan;
}

/* After a claim, with the length of its request if it had just one. Previews follow that. */
RINGD_FN void note_length(block_state &s, uint32_t len)
{
    bool previewed = len > RD_INLINE_BYTES && len <= max_preview_cells * RD_CELL_BYTES;

    s.usual_cells =
        previewed ? max_u32(rd_cells_for(len), s.usual_cells * 7 / 8) : s.usual_cells / 2;
}

/* The next poll reads into the requests from `first` on; more than 0 means it gathers a batch. */
RINGD_FN void plan_poll(const block &b, uint32_t first, bool after_claim = false)
{
    block_state &s = b.s;
    uint32_t room = first ? min_u32(plan_of(s.type).width - first, max_claim) : s.quota[s.type];

    if (!single_poller && s.idle == s.lane.owned) {
        s.idle = !s.idle;
        add(&b.head().status.idle, s.idle ? 1u : ~0u);
        if (!s.idle && s.status.idle)
            s.status.idle--;
    }
    s.first = first;
    s.want = before(s.lane.cursor, s.lane.limit) ? min_u32(s.lane.limit - s.lane.cursor, room) : 1;
    if (!s.lane.owned)
        s.want = 0;
    s.count = first + s.want;
    s.lanes = s.status.lanes;
    s.turns = s.status.turns;

    bool lone = !first && s.want <= 1 && !(s.lane.owned && is_inbox(s.lane.index));
    bool crowded = lone && s.lanes > b.launch.blocks && is_crowded(b, now_ns());
    bool chosen = crowded && s.best && s.want && !after_claim; /* by the last poll, for its work */

    s.survey = single_poller || has_local_inbox || !s.lane.owned || (!s.status.idle && !chosen);
    s.scan = !first && claim_scan(b, after_claim);
    s.watches_share = crowded && !chosen;
    s.preview_cells = lone && s.want ? s.usual_cells : 0;
    s.best = 0;
    s.decision = 0;
    s.deferred = false;
    if (!first)
        s.profiling = s.irregular = false;
}

RINGD_FN uint32_t best_lane(const block_state &s)
{
    return s.best & ((1 << lane_bits) - 1);
}

/* After a poll that gave nothing to run. */
RINGD_FN void choose_lane(const block &b)
{
    block_state &s = b.s;
    bool ends = end_launch_for_call(b);

    if (s.lane.owned) {
        s.lane.limit = bell_limit(s);
        /* A lane whose doorbell rang for nothing has had its turn, or it could starve the rest. */
        if (s.best || s.status.stop || s.lane.closing || ends || now_ns() > s.lane.hot_until)
            release_lane(b, 0, !s.deferred);
    }
    if (s.status.stop)
        return;
    if (s.best)
        acquire_lane(b, best_lane(s));
    else if (!RINGD_GPU || !s.lane.owned)
        back_off();
    plan_poll(b, 0);
}

} // namespace rd

#endif
