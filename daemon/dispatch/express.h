/*
 * The short way to a handler, for what latency is measured by: a lone read of the type that the
 * block ran last. One thread takes a microsecond over a claim and the start of a wave. Here, what
 * does not depend on the request is done during the poll, and what the handler does not need is
 * done beside it, by other warps. Anything else is left as it was, for claim().
 */
#ifndef RD_EXPRESS_H
#define RD_EXPRESS_H

namespace rd
{

/* Only reads, which need no access granted and no mark fenced. */
constexpr bool has_express = !has_gate && !has_keyed && !one_taker && !has_sends;

/* Just before a look, by a warp that does not poll. */
RINGD_FN void pave_express(const block &b)
{
    block_state &s = b.s;
    const wave w = {b, plan_of(s.type), 0, 1};

    s.picks[0].refusal = 0;
    open_reply(w, 0);
    open_record(w, 0, (const uint8_t *)s.inbox[0]);
}

/* The thread that polled, before the look's barrier. */
RINGD_FN void screen_express(const block &b, bool whole)
{
    block_state &s = b.s;
    const request_header header = s.picks[0].header;
    bool letter = is_inbox(s.lane.index);
    uint32_t unusual = RD_REQUEST_PROFILE | (letter ? 0 : waits_its_turn | RD_REQUEST_ANNOUNCE);
    uint64_t now = now_ns();

    if (!RINGD_GPU)
        whole = s.want == 1 && has_arrived(s, s.picks[0]);
    s.began_ns = now;
    s.messages[0].key = header.key;
    /* After a fault, blame needs a message's mark to be there before its handler starts. */
    s.plain = whole & !(s.lane.replay_count | (b.launch.flags & RD_LAUNCH_CAREFUL)) &
              (header.type == s.type) & !(header.flags & unusual) & !judge_header(s.lane, header) &
              has_room(s, s.lane.cursor) &
              (header.len <= (letter ? RD_INLINE_BYTES : sizeof s.inbox)) &
              (letter | !has_expired(header, b.host_ns(now)));
}

/* Collective, after the look's barrier. Whether the first pick is claimed, and ready to run. */
RINGD_FN bool takes_express(const block &b)
{
    block_state &s = b.s;
    const pick &p = s.picks[0];
    uint32_t len = p.header.len;

    if (!s.plain | s.news.stop | s.best | (has_forwards && b.mail().crowded))
        return false;
    if (has_flat_requests && len > RD_INLINE_BYTES) {
        read_flat(crew_for(1), (uint8_t *)s.inbox, p.arena + p.header.offset, len);
        block_sync();
    }
    return spans_fit(s.type, (const uint8_t *)s.inbox, len);
}

/* Collective, but no barrier: in place of begin_wave(), and done by the handler's end. */
RINGD_FN void begin_express(const wave &w)
{
    pick &p = w.b.s.picks[0];

    RD_ASIDE_ON (1) {
        if (has_mail) {
            read_envelope(w.b, p);
            open_envelope(w.b, p, true);
        }
        if (!shares_mark(w.b, p))
            store(p.mark, rd_mark(p.seq, RD_MARK_STARTED));
        if (has_state)
            p.writes = count_writes(w, p);
    }
#if RINGD_HAS_FORWARDS
    RD_ASIDE_ON (2)
        book_room(w.b);
#endif
}

} // namespace rd

#endif
