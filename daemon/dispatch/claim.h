/*
 * Turning the slots that a look has copied into a claim: a run of one lane's messages, all of one
 * type, with access granted. The caller can rewrite its lane at any time, so only the copy is
 * checked and used.
 */
#ifndef RD_CLAIM_H
#define RD_CLAIM_H

namespace rd
{

/* What becomes of a message: it can run, it cannot yet, or it gets a negative status. */
constexpr int32_t runnable = 0, not_yet = 1, answered_before = 2;

RINGD_FN bool is_whole(const block_state &s, uint32_t m, uint32_t len)
{
    const uint64_t *stale = (const uint64_t *)s.stale[m];
    uint32_t cells = rd_cells_used(len);

    return cells <= 8 ? !(stale[0] << (64 - 8 * cells))
                      : !stale[0] && !(stale[1] << (128 - 8 * cells));
}

RINGD_FN int32_t judge_sizes(const lane_view &lane, uint32_t type, uint32_t len, uint32_t offset)
{
    if (type >= message_count)
        return RINGD_E_UNKNOWN_TYPE;
    if (len > plan_of(type).max_request)
        return RINGD_E_TOO_BIG;
    if (len < plan_of(type).request_size)
        return RINGD_E_BAD_PAYLOAD;
    if (len > RD_INLINE_BYTES && (offset % 16 || (uint64_t)offset + len > lane.shape.arena_bytes))
        return RINGD_E_BAD_FRAME;
    return runnable;
}

RINGD_FN int32_t judge_order(const block &b, uint32_t seq, uint32_t flags)
{
    const lane_view &lane = b.s.lane;

    if (lane.finished != seq)
        return not_yet;
    if (!(flags & RD_REQUEST_CHAIN))
        return runnable;
    fence(); /* acquire: pairs with the fence in mark_done() */
    return rd_mark_bits(load(b.mark(lane.index, seq - 1)), seq - 1) & RD_MARK_FAILED
               ? RINGD_E_CANCELLED
               : runnable;
}

RINGD_FN int32_t judge_replay(uint32_t mark)
{
    return mark & RD_MARK_DONE          ? answered_before
           : mark & RD_MARK_GUILTY      ? RINGD_E_FAULT
           : mark & RD_MARK_INTERRUPTED ? RINGD_E_INTERRUPTED
                                        : runnable;
}

/* Judges the message `i` places after the lane's cursor, and fills its pick if it can run. */
RINGD_FN int32_t judge(const block &b, uint32_t i)
{
    block_state &s = b.s;
    const lane_view &lane = s.lane;
    uint32_t m = s.first + i, seq = lane.cursor + i, mark = 0;
    const uint32_t *header = s.header[m];
    uint32_t len = header[0], type = header[1] & 0xff, flags = header[1] >> 8 & 0xff;
    bool replayed = seq - lane.replay_from < lane.replay_count;
    int32_t verdict;

    /* After a death, messages go one at a time, so that a second fault has few suspects. */
    if (lane.cursor - lane.replay_from < lane.replay_count && m)
        return not_yet;
    if (replayed) {
        mark = rd_mark_bits(load(b.mark(lane.index, seq)), seq);
        if ((verdict = judge_replay(mark)))
            return verdict;
    }
    if (!is_whole(s, m, len) || seq - s.bell.released >= lane.shape.window)
        return not_yet;
    if (flags & (RD_REQUEST_BARRIER | RD_REQUEST_CHAIN) && (verdict = judge_order(b, seq, flags)))
        return verdict;
    if ((verdict = judge_sizes(lane, type, len, header[2])))
        return verdict;
    if (m) {
        uint32_t room = flags & RD_REQUEST_PROMPT ? plan_of(type).width : s.quota[type];

        if (type != (s.header[0][1] & 0xff) || m >= room)
            return not_yet;
    }

    pick &p = s.picks[m];
    bool reads = plan_of(type).access == RINGD_ACCESS_READ;

    p.lane_memory = lane.memory;
    p.key = header[4] | (uint64_t)header[5] << 32;
    p.deadline = header[6] | (uint64_t)(header[1] >> 16) << 32;
    p.seq = seq;
    p.len = len;
    p.request_at = rd_arena_at(&lane.shape) + header[2];
    p.reply_at = rd_reply_slot_at(&lane.shape, seq);
    p.page_at = rd_page_at(&lane.shape, seq);
    p.lane = (uint16_t)lane.index;
    p.flags = (uint8_t)flags;
    p.mark = (uint8_t)(mark | RD_MARK_STARTED | (reads ? 0 : RD_MARK_WRITE));
    p.least_cells = (uint8_t)rd_cells_stamped(&lane.shape, seq, 0);
    p.replayed = replayed;
    if (has_keyed)
        p.key_lock = (uint16_t)(hash_key(b.launch, p.key) % RD_KEY_LOCKS);
    if (flags & RD_REQUEST_PROFILE)
        s.profiling = true;
    if (!m)
        s.type = type;
    return runnable;
}

RINGD_FN bool is_outranked(const block_state &s)
{
    return !s.first && s.best &&
           s.best >> lane_bits > urgency(s, s.lane.turn, biased(s.bell.priority));
}

/* Collective, after a look. Returns how many picks the block has, with those from before. */
RINGD_FN uint32_t claim(const block &b)
{
    block_state &s = b.s;

    if (s.lane.held) {
        RD_EACH (i, s.want) {
            int32_t verdict = !s.first && s.news.stop ? not_yet : judge(b, i);

            if (!i && verdict == runnable && is_outranked(s)) {
                s.deferred = true;
                verdict = not_yet;
            }
            if (verdict != runnable)
                lower(&s.count, s.first + i);
            if (!i && verdict != not_yet)
                s.verdict = verdict;
        }
    }
    block_sync();

    uint32_t count = s.count;

    if (count == s.first || !(has_gate || has_keyed))
        return count;

    type_plan plan = plan_of(s.type);

    if (has_gate && !s.first) {
        RD_ONCE ()
            s.entered = enter_gate(b, plan.access);
        block_sync();
        if (!s.entered)
            return 0;
    }
    if (has_keyed && plan.access == RINGD_ACCESS_KEYED) {
        count = lock_keys(b, count, plan.batch);
        if (has_gate && !count)
            RD_ONCE ()
                leave_gate(b, plan.access);
    }
    return count;
}

/* One thread, when nothing was claimed. Deals with a first message that is not to run. */
RINGD_FN void pass_over(const block &b)
{
    lane_view &lane = b.s.lane;

    if (b.s.verdict == answered_before)
        fetch_add(&b.lane(lane.index).rank.finished, 1u);
    else
        refuse(b, b.s.verdict);
    lane.cursor++;
}

/*
 * Collective. Adds the waiting messages of a batch's type from every lane, and waits for none.
 * Returns the batch's size; those from the lane still in hand are the picks from s.first on.
 */
RINGD_FN uint32_t gather(const block &b, uint32_t count)
{
    block_state &s = b.s;
    uint32_t width = plan_of(s.type).width;

    RD_ONCE ()
        s.gather_ticket = s.news.ticket;
    while (count < width && s.lane.held && !s.picks[0].replayed) {
        uint32_t taken = count - s.first;
        bool more = taken == s.want && before(s.lane.cursor + taken, bell_limit(s));

        if (!more && !s.best)
            break;
        block_sync();
        RD_ONCE () {
            if (more) {
                s.lane.limit = bell_limit(s);
                s.lane.cursor += taken;
            } else {
                drop_lane(b, taken, true);
                hold_lane(b, best_lane(s));
            }
            plan_look(b, count);
        }
        block_sync();
        look(b);
        count = claim(b);
    }
    return count;
}

} // namespace rd

#endif
