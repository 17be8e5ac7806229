/* The part of a poll that looks for the most urgent of the lanes that no block owns. */
#ifndef RD_DISPATCH_SURVEY_H
#define RD_DISPATCH_SURVEY_H

#include "daemon/dispatch/base/block.h"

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

} // namespace rd

#endif
