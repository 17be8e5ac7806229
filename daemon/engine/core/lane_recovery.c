/*
 * Where a new engine takes up a lane that a dead one was serving.
 *
 * Two records survive a death: the replies in the lane, and each message's *mark* in the control
 * block. The *window* is the messages, from the first that the caller has not released, that can
 * have started. For each of those:
 *
 *   - If its whole reply is there, it is over, whatever its mark says: a death can lose either of
 *     two stores in flight.
 *   - Otherwise any part of a reply is wiped. A started write will be answered `interrupted`; its
 *     mark was fenced before its handler ran. A read runs again, unless fault attribution has
 *     marked it as faulted or as a suspect.
 *
 * The lane's cursor goes to the first message that is not over. From there the dispatch loop
 * *replays*: it obeys each mark before it runs anything. A caller that lies about its lane can only
 * repeat its own messages.
 */
#include "daemon/engine/core/lane_recovery.h"

#include "proto/wire/lane_memory.h"

static uint32_t answered_bits(const struct rd_lane_head *head, const struct rd_lane_shape *shape,
                              uint32_t seq)
{
    const struct rd_cell *reply = rd_lane_cells(head, rd_reply_slot_at(shape, seq));

    return RD_MARK_DONE | (RD_LOAD(reply->word[0], RELAXED) ? RD_MARK_FAILED : 0);
}

static uint32_t unanswered_bits(uint32_t bits)
{
    if (bits & RD_MARK_WRITE)
        return RD_MARK_INTERRUPTED;
    if (bits & RD_MARK_DONE)
        return 0;
    if (bits & RD_MARK_SUSPECT)
        return RD_MARK_SUSPECT | RD_MARK_SUSPENDED;
    return bits & (RD_MARK_FAULTED | RD_MARK_INTERRUPTED);
}

/* Gives that message's cells among these a stamp that is never valid in their slots. */
static void wipe(struct rd_cell *cells, uint32_t slots, uint32_t seq)
{
    for (uint32_t i = 0; i < slots * RD_SLOT_CELLS; i++)
        if (RD_LOAD(cells[i].stamp, RELAXED) == rd_stamp(seq))
            RD_STORE(cells[i].stamp, rd_stale_stamp(seq), SEQ_CST);
}

static void wipe_reply(struct rd_lane_head *head, const struct rd_lane_shape *shape, uint32_t seq,
                       bool oldest)
{
    wipe(rd_lane_cells(head, rd_reply_slot_at(shape, seq)), 1, seq);
    if (oldest && rd_can_spread(shape, 0))
        wipe(rd_lane_cells(head, rd_spread_at(shape, seq)), RD_SPREAD_SLOTS, seq);
}

bool rd_recover_lane(struct rd_lane_head *head, uint32_t marks[RD_MAX_WINDOW],
                     struct rd_lane_entry *entry)
{
    const struct rd_lane_shape *shape = &entry->shape;
    uint32_t released = RD_LOAD(head->bell.released, ACQUIRE);
    uint32_t sent = RD_LOAD(head->bell.submitted, ACQUIRE) - released;
    uint32_t over = 0, touched = sent < shape->slots ? sent : shape->slots;
    uint32_t last = released - 1;
    bool suspect = false;

    /* The next message may be chained to this one. */
    if (rd_mark_bits(marks[last % RD_MAX_WINDOW], last) && rd_lane_answered(head, shape, last))
        marks[last % RD_MAX_WINDOW] = rd_mark(last, answered_bits(head, shape, last));

    /* The whole window, as a message can start before its caller has rung the doorbell. */
    for (uint32_t i = 0; i < shape->window; i++) {
        uint32_t seq = released + i, *mark = &marks[seq % RD_MAX_WINDOW];
        uint32_t bits = rd_mark_bits(*mark, seq);

        if (rd_lane_answered(head, shape, seq)) {
            *mark = rd_mark(seq, answered_bits(head, shape, seq));
            over += over == i;
        } else {
            wipe_reply(head, shape, seq, i == 0);
            if (!bits)
                continue;
            *mark = rd_mark(seq, unanswered_bits(bits));
            suspect |= *mark & RD_MARK_SUSPECT;
        }
        if (touched <= i)
            touched = i + 1;
    }

    entry->position.cursor = entry->position.limit = entry->status.finished = released + over;
    entry->memory.replay_from = released + over;
    entry->memory.replay_count = touched - over;
    return suspect;
}
