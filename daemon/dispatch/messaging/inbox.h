/* Where an inbox differs from a lane, for the block that serves it. */
#ifndef RD_DISPATCH_INBOX_H
#define RD_DISPATCH_INBOX_H

#include "daemon/dispatch/messaging/event_ring.h"

namespace rd
{

/* Collective, at a launch. A barrier must follow. */
RINGD_FN void load_routes(const block &b)
{
    routing_state &routing = b.routing();
    rd_routing_table &table = b.launch.control->routes;

    RD_EACH (i, (sizeof table.head + route_count * sizeof *table.routes) / sizeof(rd_cell))
        ((rd_cell *)&routing)[i] = ((const rd_cell *)&table)[i];
    RD_ONCE_LAST ()
        routing.table = &table;
}

/* One thread, after that barrier. */
RINGD_FN void open_local_inbox(const block &b)
{
    routing_state &routing = b.routing();

    routing.local_inbox = routing.head.shards + b.index;
    if (routing.local_inbox >= routing.head.inbox_count)
        return;

    const rd_inbox &local_inbox = b.inbox(RD_MAX_LANES + routing.local_inbox);

    routing.local_room = min_u32(local_slots, routing.head.inboxes.capacity);
    routing.local_from = routing.local_tail = load(&local_inbox.bell.submitted);
    routing.local_head = (uint32_t)load(&local_inbox.lane.position.cursor);
    routing.local[local_slots - 1][0].stamp = RD_LAST_SLOT_BLANK;
}

/* Whether the owned inbox's next messages are local ones, in the block's shared memory. */
RINGD_FN bool reads_local(const block &b)
{
    return has_local_inbox && b.s.lane.index == RD_MAX_LANES + b.routing().local_inbox &&
           !before(b.s.lane.cursor, b.routing().local_from);
}

/* Gives the owned inbox's slots below `cursor` back to its senders. All their messages have run. */
RINGD_FN void free_slots(const block &b, uint32_t cursor)
{
    routing_state &routing = b.routing();
    uint32_t index = b.s.lane.index - RD_MAX_LANES;

    if (cursor == routing.taken_from)
        return;
    store(&b.inbox(b.s.lane.index).bell.released, cursor);
    add(rd_inbox_count(&routing.head.inboxes, index), routing.taken_from - cursor);
    add(&b.head().counters.inbox_messages, (uint64_t)(cursor - routing.taken_from));
    if (!has_local_inbox || index != routing.local_inbox)
        return;
    routing.local_head = cursor;
    if (before(routing.local_from, cursor))
        routing.local_from = cursor; /* or it would seem to lie ahead once the count has wrapped */
}

/* Takes the return address out of an inbox message's header, which leaves a plain request. */
RINGD_FN void split_header(const block &b, request &p)
{
    const rd_inboxes &inboxes = b.routing().head.inboxes;
    request_header &header = p.header;
    const rd_inbox_header sent = bit_cast<rd_inbox_header>(header);
    return_address &address = b.address_of(p);

    address.serial = sent.serial;
    address.seq = sent.seq;
    address.kernel = sent.kernel;
    address.lane = sent.lane;
    address.hops = sent.hops;
    header.flags &= RD_REQUEST_PROFILE;
    header.deadline_top = header.deadline_low = 0;
    header.offset = rd_inbox_page_at(&inboxes, p.seq);
    p.arena = b.s.lane.memory;
    p.mark = (uint32_t *)(b.s.lane.memory + rd_inbox_mark_at(inboxes.slots, p.seq));
}

/* After a poll. Notes who waits for the request's reply. */
RINGD_FN void read_address(const block &b, request &p)
{
    if (is_inbox(b.s.lane.index))
        split_header(b, p);
    else if (has_forwards)
        b.address_of(p).serial = b.routing().serial;
}

/* One thread, in a poll. */
RINGD_FN void check_backpressure(const block &b)
{
    rd_backpressure &hint = b.launch.control->routes.backpressure;
    rd_backpressure seen = read_device(&hint);

    b.routing().backpressure = seen.count && load((const uint32_t *)seen.count) >= seen.limit;
    if (seen.count && !b.routing().backpressure)
        store(&hint.count, (uint64_t)0);
}

/*
 * Backpressure: a caller's request waits in its lane while an inbox that it may be forwarded to is
 * half full. Inbox messages never wait for this, so every inbox keeps draining.
 */
RINGD_FN bool waits_for_room([[maybe_unused]] const block &b, [[maybe_unused]] const request &p)
{
#define RD_FORWARDS(index, name, kind, from, ...) \
    || (kind == RD_ROUTE_FORWARD && p.header.type == from)
    return (false RINGD_ROUTES(RD_FORWARDS)) && b.routing().backpressure && !is_inbox(p.lane);
#undef RD_FORWARDS
}

/* Makes a dead letter of an inbox message whose failure no caller hears of. */
RINGD_FN void report_failure(const block &b, const request &p, int32_t status)
{
    rd_record record = record_of(RD_RECORD_FAILED, p.header.type, p.header.key, status);

    record.peer = b.address_of(p).kernel;
    report_dead_letter(b.routing(), record);
}

} // namespace rd

#endif
