/* Where an inbox differs from a lane, for the block that serves it. */
#ifndef RD_DISPATCH_INBOX_H
#define RD_DISPATCH_INBOX_H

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

/* Whether the next letters of the lane in hand are in the block's own memory. */
RINGD_FN bool reads_local(const block &b)
{
    return has_local_inbox && b.s.lane.index == RD_MAX_LANES + b.routing().local_inbox &&
           !before(b.s.lane.cursor, b.routing().local_from);
}

/* The block has run all that it claimed, and has read its letters for the last time. */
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
        routing.local_from = cursor; /* or in time it would seem to lie ahead */
}

/* Moves a letter's return address to its envelope, which leaves a plain request. */
RINGD_FN void split_header(const block &b, request &p)
{
    const rd_inboxes &inboxes = b.routing().head.inboxes;
    request_header &header = p.header;
    return_address &address = b.address_of(p);

    address.serial = header.offset;
    address.seq = header.deadline_low;
    address.path = header.deadline_top;
    address.origin = header.flags;
    header.flags &= RD_REQUEST_PROFILE;
    header.deadline_top = header.deadline_low = 0;
    header.offset = rd_inbox_page_at(&inboxes, p.seq);
    p.arena = b.s.lane.memory;
    p.mark = (uint32_t *)(b.s.lane.memory + rd_inbox_mark_at(inboxes.slots, p.seq));
}

/* After a look. Notes who waits for a pick's reply. */
RINGD_FN void read_address(const block &b, request &p)
{
    if (is_inbox(b.s.lane.index))
        split_header(b, p);
    else if (has_forwards)
        b.address_of(p).serial = b.routing().serial;
}

/* One thread, in a look. */
RINGD_FN void check_backpressure(const block &b)
{
    rd_backpressure &hint = b.launch.control->routes.backpressure;
    rd_backpressure seen = read_device(&hint);

    b.routing().backpressure = seen.count && load((const uint32_t *)seen.count) >= seen.limit;
    if (seen.count && !b.routing().backpressure)
        store(&hint.count, (uint64_t)0);
}

/*
 * Backpressure: a caller's request waits in its lane while what it may forward would find little
 * room. Letters never wait so, which keeps every inbox draining.
 */
RINGD_FN bool waits_for_room([[maybe_unused]] const block &b, [[maybe_unused]] const request &p)
{
#define RD_FORWARDS(index, name, kind, from, ...) \
    || (kind == RD_ROUTE_FORWARD && p.header.type == from)
    return (false RINGD_ROUTES(RD_FORWARDS)) && b.routing().backpressure && !is_inbox(p.lane);
#undef RD_FORWARDS
}

/* Its serial is not the envelope's if that caller has left. */
RINGD_FN caller_lane find_caller(const block &b, const return_address &address)
{
    rd_control_block *control = b.routing().table->control_blocks[address.origin >> 1];

    if (!control)
        return {};

    const rd_lane_entry &lane = control->lanes[address.path % RD_MAX_LANES];
    rd_lane_status status = read_device(&lane.status);
    rd_lane_memory memory = read_device(&lane.memory);

    return {read_device(&lane.shape), (uint8_t *)memory.address, control, status.serial};
}

/*
 * Just before a message starts. A forwarded call takes on its first caller's sequence number, mark
 * and reply slot, so it is answered, and found after a death, as that caller's own request is.
 * One pick of a wave may be `first`.
 */
RINGD_FN void open_route(const block &b, request &p, bool first)
{
    routing_state &routing = b.routing();
    return_address &address = b.address_of(p);

    address.forwarded = address.reported = false;
    if (!is_inbox(p.lane)) {
        address.caller = b.launch.control;
        address.path = p.lane;
        address.page = (rd_cell *)(p.arena + p.page_at);
        return;
    }
    address.caller = nullptr;
    address.page = p.reply_slot = nullptr;
    if (!address.serial)
        return;

    bool known = first && routing.last_caller.serial == address.serial;
    caller_lane lane = known ? routing.last_caller : find_caller(b, address);
    uint32_t index = address.path % RD_MAX_LANES;

    if (lane.serial != address.serial)
        return;
    if (first && !known)
        routing.last_caller = lane;
    store(p.mark, rd_mark(p.seq, RD_MARK_STARTED)); /* so that no mark grows old enough to fit */
    p.seq = address.seq;
    p.mark = &lane.control->marks[index][p.seq % RD_MAX_WINDOW];
    p.reply_slot = (rd_cell *)(lane.memory + rd_reply_slot_at(&lane.shape, p.seq));
    p.min_cells = (uint8_t)rd_cells_stamped(&lane.shape, p.seq, 0);
    address.page = (rd_cell *)(lane.memory + rd_page_at(&lane.shape, p.seq));
    address.caller = lane.control;
}

/* Whether the pick's mark is one that an earlier kernel began, and so is only to be added to. */
RINGD_FN bool shares_mark(const block &b, const request &p)
{
    return is_inbox(p.lane) && b.address_of(p).caller;
}

/* For a letter whose failure no caller hears of. */
RINGD_FN void report_failure(const block &b, const request &p, int32_t status)
{
    rd_record record = record_of(RD_RECORD_FAILED, p.header.type, p.header.key, status);

    record.peer = rd_sender_of(b.address_of(p).origin, b.address_of(p).path);
    report_dead_letter(b.routing(), record);
}

} // namespace rd

#endif
