/*
 * A series is a wave of small block-scope reads, whose handlers run one after another with only a
 * barrier between them. Beginning and ending a wave take several times as long as a short handler,
 * and a series does both once for all its messages, a thread for each.
 *
 * The block keeps the lane meanwhile. So if the handlers turn out slow, it ends the series early,
 * and the rest are any block's again. A series also ends after a reply that outgrows its slot, as
 * all its messages share the staging for that.
 */
#ifndef RD_DISPATCH_SERIES_H
#define RD_DISPATCH_SERIES_H

#include "daemon/dispatch/messaging/reply_route.h"

namespace rd
{

/* Fewer messages than this gain little, and lose by keeping the lane. */
constexpr uint32_t min_series = 4;

/* Not a request with a payload to fetch, or one that is timed or announced just as it starts. */
RINGD_FN bool fits_series(const request_header &header)
{
    return header.len <= RD_INLINE_BYTES &&
           !(header.flags & (RD_REQUEST_PROFILE | RD_REQUEST_ANNOUNCE));
}

/* Whether the `left` messages of the block's claim that have yet to run are to be a series. */
RINGD_FN bool forms_series(const block &b, const type_plan &plan, uint32_t left)
{
    const block_state &s = b.s;

    return has_series && plan.series && left >= min_series && !s.irregular &&
           !s.large_reply[s.type] && !is_inbox(s.lane.index) &&
           !(b.launch.flags & RD_LAUNCH_CAREFUL);
}

/*
 * Collective, after the handler of message `j`. Returns whether the next is to run. Only the
 * message whose handler runs is marked as started, so a fault or a hang has one suspect, and the
 * others are served again like any read with no reply.
 */
RINGD_FN bool continues_series(const wave &w, uint32_t j)
{
    bool late = false;

    RD_ONCE_BEFORE_LAST (1)
        late = is_overdue(w.b.s, now_ns());
    if (block_any(late) || head_of(w.reply(j))->used > RD_INLINE_BYTES)
        return false;
    RD_ROLLED
    for (uint32_t k = block_threads - 1 - thread_index(); k < 2; k += block_threads) {
        const request &p = w.request_at(j + k);

        store(p.mark, rd_mark(p.seq, k * RD_MARK_STARTED));
    }
    return true;
}

/* Collective, after the handlers' barrier. Leaves out the messages from `ran` on. */
RINGD_FN void cut_series(wave &w, uint32_t ran)
{
    RD_EACH (j, w.count - ran)
        *head_of(w.reply(ran + j)) = {};
    w.count = ran;
}

} // namespace rd

#endif
