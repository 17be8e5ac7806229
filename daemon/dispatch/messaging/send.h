/*
 * Sending and publishing, within a handler. Nothing here waits for another block, so no cycle of
 * kernels can deadlock: a full inbox is the sender's to deal with.
 */
#ifndef RD_DISPATCH_SEND_H
#define RD_DISPATCH_SEND_H

#include "daemon/dispatch/messaging/payload.h"

namespace rd
{

RINGD_FN void return_room(const rd_destination &to, uint32_t shard)
{
    add(rd_inbox_count(&to.inboxes, shard), ~0u);
}

/* One thread. Makes sure of room for one message in an inbox; false if that is full. */
RINGD_FN bool reserve_room(const routing_state &routing, const rd_destination &to, uint32_t shard,
                           bool forwarding)
{
    uint32_t *count = rd_inbox_count(&to.inboxes, shard), half = (to.inboxes.capacity + 1) / 2;
    uint32_t waiting = fetch_add(count, 1u);

    if (forwarding && waiting + 1 >= half)
        write_device(&routing.table->backpressure, rd_backpressure{(uint64_t)count, half});
    if (waiting >= to.inboxes.capacity) {
        return_room(to, shard);
        return false;
    }
    /*
     * The engine parks a kernel only if it finds every count 0 once the kernel has stopped, and it
     * clears the wake-up word before it reads them. So it sees either this message's count or its
     * wake-up.
     */
    if (!waiting)
        store_host(to.wakeup, 1);
    return true;
}

/*
 * One thread, which has reserved room. Returns the inbox's index << 32, and a sequence number in
 * it.
 */
RINGD_FN uint64_t take_position(const rd_destination &to, uint32_t shard)
{
    rd_inbox *inbox = (rd_inbox *)rd_inbox_at(&to.inboxes, shard);

    return (uint64_t)shard << 32 | fetch_add(&inbox->bell.submitted, 1u);
}

struct inbox_place {
    rd_cell *slot, *page;
    uint32_t seq;
    uint32_t min_cells;
};

RINGD_FN inbox_place place_of(const rd_inboxes &inboxes, uint64_t position)
{
    uint8_t *inbox = rd_inbox_at(&inboxes, (uint32_t)(position >> 32));
    uint32_t seq = (uint32_t)position;
    rd_lane_shape shape = {inboxes.slots, 0, 0, 0};

    return {(rd_cell *)(inbox + rd_inbox_slot_at(inboxes.slots, seq)),
            (rd_cell *)(inbox + rd_inbox_page_at(&inboxes, seq)), seq,
            rd_cells_stamped(&shape, seq, 0)};
}

RINGD_FN rd_inbox_header header_for(const routing_state &routing, const rd_destination &to,
                                    uint64_t key, uint32_t len)
{
    rd_inbox_header header = {};

    header.len = len;
    header.type = to.type;
    header.kernel = routing.head.kernel;
    header.key = key;
    return header;
}

/*
 * Collective. A small message is stamped cells with no fence. A large one is a page, a fence, and
 * then its header.
 */
template <class Route>
RINGD_FN void write_message(const ringd_ctx *group, const inbox_place &place,
                            const rd_inbox_header &header, const payload<Route> &content)
{
    uint32_t cells = rd_cells_used(header.len);

    /* No reader waits for these, so they go first, from the thread that writes the header. */
    RD_ROLLED
    for (uint32_t c = cells; c < place.min_cells && group->rank == 0; c++)
        write_cell(place.slot + c, {{}, rd_stamp(place.seq)});
    if (header.len > RD_INLINE_BYTES) {
        RINGD_FOR (group, i, (header.len + 15) / 16) {
            uint32_t at = 16 * i;

            place.page[i] = {{content.word(at), content.word(at + 4), content.word(at + 8)},
                             content.word(at + 12)};
        }
        ringd_sync(group);
        if (group->rank < RD_HEADER_CELLS)
            fence(); /* release: the stamp orders the reads of read_flat() after it */
    }
    content.each_cell(group, header, cells, [&](uint32_t c, rd_cell cell) {
        cell.stamp = rd_stamp(place.seq);
        write_cell(place.slot + c, cell);
    });
}

/* Collective. Puts one message in an inbox of `to`. */
template <class Route>
RINGD_FN int deliver(ringd_ctx *group, const rd_destination &to, uint64_t key,
                     const payload<Route> &content)
{
    const routing_state &routing = *group->routing;
    uint64_t position = 0;

    if (!to.inboxes.memory)
        return RINGD_E_UNKNOWN_KERNEL;
    if (content.len > to.max_bytes)
        return RINGD_E_TOO_BIG;
    RINGD_ONCE (group) {
        uint32_t spread = group->block + group->thread / warp_threads;
        uint32_t shard = rd_shard_of(&to, key, routing.head.kernel, spread);

        position = reserve_room(routing, to, shard, false) ? take_position(to, shard) : no_position;
    }
    position = ringd_broadcast(group, position);
    if (position == no_position)
        return RINGD_E_FULL;
    write_message(group, place_of(to.inboxes, position),
                  header_for(routing, to, key, (uint32_t)content.len), content);
    return RINGD_OK;
}

/*
 * One thread. Sends a message to the block itself, unless its local inbox is full. It waits for no
 * device memory.
 */
template <class Route>
RINGD_FN bool send_local(const ringd_ctx *alone, uint64_t key, const payload<Route> &content)
{
    routing_state &routing = *alone->routing;
    uint32_t seq = fetch_add(&routing.local_tail, 1u);

    /* Room is made only between waves, so after one refusal all later senders are refused too. */
    if (seq - routing.local_head >= routing.local_room) {
        fetch_add(&routing.local_tail, ~0u);
        return false;
    }

    const rd_inboxes &inboxes = routing.head.inboxes;
    rd_inbox_header header = header_for(routing, routing.routes[Route::index], key, Route::size);

    content.each_cell(alone, header, local_cells, [&](uint32_t c, rd_cell cell) {
        cell.stamp = rd_stamp(seq);
        routing.local[seq % local_slots][c] = cell;
    });
    add(rd_inbox_count(&inboxes, routing.local_inbox), 1u);
    add(&((rd_inbox *)rd_inbox_at(&inboxes, routing.local_inbox))->bell.submitted, 1u);
    write_message(alone, place_of(inboxes, (uint64_t)routing.local_inbox << 32 | seq), header,
                  content);
    return true;
}

/* Collective. The broker gets the event first, so that a full ring means that nobody has it. */
template <class Route>
RINGD_FN int publish_event(ringd_ctx *group, uint64_t key, const payload<Route> &content)
{
    const routing_state &routing = *group->routing;
    rd_record record = record_of(RD_RECORD_EVENT, Route::index, key, RINGD_OK);
    uint32_t cells = rd_record_cells((uint32_t)content.len);
    uint64_t position = 0;
    int status = RINGD_OK;

    if (has_state && routing.refuses_sends)
        return RINGD_E_DISK;
    if (content.len > Route::largest)
        return RINGD_E_TOO_BIG;
    RINGD_ONCE (group)
        position = reserve_cells(routing, cells, RD_EVENT_RING_EVENT_CELLS);
    position = ringd_broadcast(group, position);
    if (position == no_position)
        return RINGD_E_FULL;
    record.len = (uint32_t)content.len;
    record.tag = routing.head.tag;
    content.each_cell(group, record, cells, [&](uint32_t c, rd_cell cell) {
        write_ring(routing, (uint32_t)position, c, cell);
    });

    RD_ROLLED
    for (uint32_t i = 0; i < routing.head.subscribers[Route::index]; i++) {
        const rd_destination to = routing.table->subscribers[Route::index][i];
        rd_record missed =
            record_of(RD_RECORD_UNSENT, Route::index, key, deliver(group, to, key, content));

        if (!missed.status)
            continue;
        status = RINGD_E_UNDELIVERED;
        missed.peer = to.kernel;
        missed.peer_type = to.type;
        RINGD_ONCE (group)
            report_dead_letter(routing, missed);
    }
    return status;
}

/* Runs `act` on the whole group for a large payload, and else on one thread. */
template <bool Together, bool Small, class Context, class Act>
RINGD_FN int run_on_group(Context *ctx, Act act)
{
    ringd_ctx alone = subgroup(ctx, RINGD_SCOPE_THREAD);
    int status = RINGD_OK;

    if constexpr (!Together) {
        return act(&alone);
    } else if constexpr (Small) {
        RINGD_ONCE (ctx)
            status = act(&alone);
        return ringd_broadcast(ctx, status);
    } else {
        status = act(ctx);
        ringd_sync(ctx); /* so that no thread changes what another is still copying */
        return status;
    }
}

template <class Route, bool Together, class Context, class... T>
RINGD_FN int send(Context *ctx, uint64_t key, const typename Route::message *message,
                  const T *...elements)
{
    static_assert(Route::kind == RD_ROUTE_SEND, "this route is not under `sends`");
    const payload<Route> content(message, elements...);

    return run_on_group<Together, payload<Route>::is_small>(ctx, [&](ringd_ctx *group) -> int {
        if (has_state && group->routing->refuses_sends)
            return RINGD_E_DISK;
        if constexpr (Route::stays)
            if (send_local(group, key, content))
                return RINGD_OK;
        return deliver(group, group->routing->routes[Route::index], key, content);
    });
}

template <class Route, bool Together, class Context, class... T>
RINGD_FN int publish(Context *ctx, uint64_t key, const typename Route::message *message,
                     const T *...elements)
{
    static_assert(Route::kind == RD_ROUTE_PUBLISH, "this route is not under `publishes`");
    const payload<Route> content(message, elements...);

    return run_on_group<Together, payload<Route>::is_small>(
        ctx, [&](ringd_ctx *group) -> int { return publish_event(group, key, content); });
}

} // namespace rd

#endif
