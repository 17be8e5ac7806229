/*
 * Where a request's outcome goes. The rest of the loop asks here, and knows nothing of return
 * addresses. There are four routes:
 *
 *   direct     the request came by a lane, and is answered in it;
 *   relayed    it was forwarded here, and is answered in the lane of its first caller;
 *   forwarded  its handler passes it on, so its "reply" is written to another kernel's inbox;
 *   none       a kernel sent it, or its caller has left. A failure becomes a dead letter.
 *
 * For each request the loop calls open_route(), mark_started(), redirect_forwards(),
 * mark_finished() and close_route(), in that order. In a kernel with no routes or inboxes, these
 * compile to the direct route alone.
 */
#ifndef RD_DISPATCH_REPLY_ROUTE_H
#define RD_DISPATCH_REPLY_ROUTE_H

#include "daemon/dispatch/base/outcome.h"
#include "daemon/dispatch/messaging/forward.h"
#include "daemon/dispatch/messaging/inbox.h"

namespace rd
{

/* The lane that `address` names. If its caller has left, the two serials differ. */
RINGD_FN caller_lane find_caller(const block &b, const return_address &address)
{
    rd_control_block *control =
        (rd_control_block *)load(&b.routing().head.shared->control_blocks[address.kernel]);

    if (!control)
        return {};

    const rd_lane_entry &lane = control->lanes[address.lane];
    rd_lane_status status = read_device(&lane.status);
    rd_lane_memory memory = read_device(&lane.memory);

    return {read_device(&lane.shape),
            (uint8_t *)memory.address,
            control,
            status.serial,
            address.kernel,
            address.lane};
}

/*
 * Just before a message starts. A relayed call takes on its first caller's sequence number, mark
 * and reply slot. So it is answered, and found after a death, as that caller's own request would
 * be. At most one request of a wave is `first`, which may use the block's cached lane.
 */
RINGD_FN void open_route(const block &b, request &p, bool first)
{
    if (!has_messaging)
        return;

    routing_state &routing = b.routing();
    return_address &address = b.address_of(p);

    address.forwarded = address.reported = false;
    if (!is_inbox(p.lane)) {
        address.caller = b.launch.control;
        address.lane = p.lane;
        address.hops = 0;
        address.page = (rd_cell *)(p.arena + p.page_at);
        return;
    }
    address.caller = nullptr;
    address.page = p.reply_slot = nullptr;
    if (!address.serial)
        return;

    const caller_lane &last = routing.last_caller;
    bool known = first & (last.serial == address.serial) & (last.kernel == address.kernel) &
                 (last.index == address.lane);
    caller_lane lane = known ? last : find_caller(b, address);

    if (lane.serial != address.serial)
        return;
    if (first && !known)
        routing.last_caller = lane;
    store(p.mark, rd_mark(p.seq, RD_MARK_STARTED)); /* so that no old mark can match after a wrap */
    p.seq = address.seq;
    p.mark = &lane.control->marks[address.lane][p.seq % RD_MAX_WINDOW];
    p.reply_slot = (rd_cell *)(lane.memory + rd_reply_slot_at(&lane.shape, p.seq));
    p.min_cells = (uint8_t)rd_cells_stamped(&lane.shape, p.seq, 0);
    address.page = (rd_cell *)(lane.memory + rd_page_at(&lane.shape, p.seq));
    address.caller = lane.control;
}

/* Whether an earlier kernel began the request's mark, so that this one may only add bits to it. */
RINGD_FN bool shares_mark(const block &b, const request &p)
{
    return is_inbox(p.lane) && b.address_of(p).caller;
}

RINGD_FN bool is_forwarded(const block &b, const request &p)
{
    return has_forwards && b.address_of(p).forwarded;
}

/* One thread. `bits` are RD_MARK_STARTED and whatever else the request has earned. */
RINGD_FN void mark_started(const block &b, const request &p, uint32_t bits)
{
    if (!shares_mark(b, p))
        store(p.mark, rd_mark(p.seq, bits));
    else if (bits & RD_MARK_WRITE)
        set_bits(p.mark, RD_MARK_WRITE); /* from now on, a death must not start the call again */
}

/* One thread, before the reply is written. A forwarded call is not finished yet. */
RINGD_FN void mark_finished(const block &b, const request &p, uint32_t bits, int32_t status)
{
    if (is_forwarded(b, p))
        return;
    if (shares_mark(b, p))
        set_bits(p.mark, done_bits(0, status));
    else
        mark_done(p.mark, p.seq, bits, status);
}

/*
 * The status for a request that found its key table full. An earlier kernel has already run a
 * forwarded call, whose caller would take RINGD_E_TABLE_FULL to mean that nothing had.
 */
RINGD_FN int32_t refuse_for_full_table(const block &b, const request &p)
{
    if (!shares_mark(b, p))
        return RINGD_E_TABLE_FULL;
    report_failure(b, p, RINGD_E_TABLE_FULL);
    return RINGD_E_UNDELIVERED;
}

/* Collective, after the handlers' barrier. Points forwarded requests at their next inbox. */
RINGD_FN void redirect_forwards([[maybe_unused]] const wave &w)
{
#if RINGD_HAS_FORWARDS
    route_forwards(w);
#endif
}

/* False for a message that a kernel sent, or whose caller has left. */
RINGD_FN bool has_receiver(const request &p)
{
    return !has_inbox || p.reply_slot;
}

/* Whether the reply goes to this kernel's own caller, in the lane that the request came by. */
RINGD_FN bool is_direct(const block &b, const request &p)
{
    return !is_inbox(p.lane) & !is_forwarded(b, p);
}

/* Where a reply too large for its slot goes; NULL for nowhere. */
RINGD_FN rd_cell *reply_page(const block &b, const request &p)
{
    if (has_large_requests && is_direct(b, p) && is_large(p.header.len)) {
        rd_lane_shape shape = read_device(&b.lane(p.lane).shape);

        if (p.reply_len > shape.page_bytes)
            return (rd_cell *)(p.arena + shape.arena_bytes);
    }
    return has_messaging ? b.address_of(p).page : (rd_cell *)(p.arena + p.page_at);
}

/* The entry of the lane in which the first caller waits. */
RINGD_FN const rd_lane_entry &caller_entry(const block &b, const request &p)
{
    return has_inbox ? b.address_of(p).caller->lanes[b.address_of(p).lane] : b.lane(p.lane);
}

/* Writes cell `c` of a forwarded request, whose header is by now that of the inbox message. */
RINGD_FN void send_forwarded_cell(const request &p, uint32_t c, rd_cell cell, uint32_t len)
{
    if (c < RD_HEADER_CELLS)
        cell = ((const rd_cell *)&p.header)[c];
    cell.stamp = rd_stamp(p.seq);
    if (rd_cell_is_used(c, len) | (c < p.min_cells))
        write_cell(p.reply_slot + c, cell);
}

/* One thread, after the reply is out. Counts the request as finished in its first caller's lane. */
RINGD_FN void close_route(const block &b, const request &p)
{
    if (!has_messaging)
        return count_finished(b, b.launch.control, p.lane, p.status);

    const return_address &address = b.address_of(p);

    if (address.caller && !address.forwarded) {
        count_finished(b, address.caller, address.lane, p.status);
    } else if (p.status) {
        count_error(b, p.status);
        if (!address.reported)
            report_failure(b, p, p.status);
    }
}

} // namespace rd

#endif
