/*
 * The fast path, for a lone read of the type that the block ran last. On the ordinary path, one
 * thread takes a microsecond to claim a message and begin its wave. Here, what does not depend on
 * the request is done during the poll, and what the handler does not need is done beside it by
 * other warps. Any other request is left untouched for claim().
 */
#ifndef RD_DISPATCH_FAST_PATH_H
#define RD_DISPATCH_FAST_PATH_H

#include "daemon/dispatch/claim.h"
#include "daemon/dispatch/run.h"

namespace rd
{

/* Only for kernels with nothing but reads, which need no lock and no fenced mark. */
constexpr bool has_fast_path = !has_access_lock && !has_keyed && !single_poller && !has_sends;

/*
 * Just before a poll, by a warp that does not poll. A reply that is built in staging has no fast
 * path: its head would stay there if no request came, and its limit may depend on the request.
 */
RINGD_FN void prepare_fast_path(const block &b)
{
    block_state &s = b.s;
    const wave w = {b, plan_of(s.type), 0, 1};

    if (!w.plan.room)
        return;
    s.requests[0].refusal = 0;
    open_reply(w, 0);
    open_record(w, 0, (const uint8_t *)s.request_buffer[0]);
}

/* The thread that polled, before the poll's barrier. */
RINGD_FN void check_fast_path(const block &b, bool whole)
{
    block_state &s = b.s;
    const request_header header = s.requests[0].header;
    bool from_inbox = is_inbox(s.lane.index);
    uint32_t unusual = RD_REQUEST_PROFILE | (from_inbox ? 0 : ordering_flags | RD_REQUEST_ANNOUNCE);
    uint64_t now = now_ns();

    if (!RINGD_GPU)
        whole = s.want == 1 && has_arrived(s, s.requests[0]);
    s.began_ns = now;
    s.messages[0].key = header.key;
    /* In careful mode, a message's mark must be stored before its handler starts. */
    s.fits_fast_path = whole & !(s.lane.replay_count | (b.launch.flags & RD_LAUNCH_CAREFUL)) &
                       (header.type == s.type) & (plan_of(s.type).room != 0) &
                       !(header.flags & unusual) & !check_header(s.lane, header) &
                       has_room(s, s.lane.cursor) &
                       (header.len <= (from_inbox ? RD_INLINE_BYTES : sizeof s.request_buffer)) &
                       (from_inbox | !has_expired(header, b.host_ns(now)));
}

/* Collective, after the poll's barrier. Whether the first request is claimed, and ready to run. */
RINGD_FN bool takes_fast_path(const block &b)
{
    block_state &s = b.s;
    const request &p = s.requests[0];
    uint32_t len = p.header.len;

    if (!s.fits_fast_path | s.status.stop | s.best | (has_forwards && b.routing().backpressure))
        return false;
    if (has_forwards && joins_commits && s.write_mode & (RD_WRITES_WAIT | RD_WRITES_REFUSED))
        return false; /* is_shut_out() may have to hold it back */
    if (has_flat_requests && len > RD_INLINE_BYTES && !is_previewed(s, len)) {
        read_flat(group_for(1), (uint8_t *)s.request_buffer, p.arena + p.header.offset, len);
        block_sync();
    }
    return spans_fit(s.type, (const uint8_t *)s.request_buffer, len);
}

/* Collective, but no barrier: in place of begin_wave(), and done by the handler's end. */
RINGD_FN void begin_fast_path(const wave &w)
{
    request &p = w.b.s.requests[0];

    RD_ONCE_BEFORE_LAST (1) {
        read_address(w.b, p);
        open_route(w.b, p, true);
        mark_started(w.b, p, RD_MARK_STARTED);
        if (has_state)
            p.writes = count_writes(w, p);
    }
#if RINGD_HAS_FORWARDS
    RD_ONCE_BEFORE_LAST (2)
        reserve_ahead(w.b);
#endif
}

} // namespace rd

#endif
