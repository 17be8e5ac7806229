/*
 * Forwarding. A handler builds the next kernel's request where its reply would be. Afterwards its
 * rd::request is pointed at a slot of that kernel's inbox, so the code that writes replies sends it
 * on.
 */
#ifndef RD_DISPATCH_FORWARD_H
#define RD_DISPATCH_FORWARD_H

#include "daemon/dispatch/base/wave.h"
#include "daemon/dispatch/messaging/send.h"

namespace rd
{

#if RINGD_HAS_FORWARDS

template <class Route, class Reply>
RINGD_FN typename Route::message *forward(bool records, message *record, Reply *out, uint64_t key)
{
    static_assert(Route::kind == RD_ROUTE_FORWARD && Route::from == reply_limit<Reply>::type,
                  "this route is not under this message's `forwards`");
    if (records) {
        record->route = Route::index + 1;
        record->next_key = key;
    }
    return (typename Route::message *)out;
}

/* The size of the struct that a message of this type has built. `route` is as in rd::message. */
RINGD_FN uint32_t built_size(uint32_t type, uint32_t route)
{
    uint32_t bytes = 0;

#define RD_REPLY(index, size) bytes = type == index ? size : bytes;
#define RD_ROUTE(index, name, kind, from, size, ...) bytes = route == index + 1 ? size : bytes;
    RINGD_REPLY_SIZES(RD_REPLY)
    RINGD_ROUTES(RD_ROUTE)
#undef RD_ROUTE
#undef RD_REPLY
    return bytes;
}

/* The buffer had room for the largest of the structs. Without spans, only its own is sent. */
RINGD_FN void trim(const wave &w, uint32_t j, uint32_t route)
{
    uint8_t *out = w.reply(j);
    uint32_t size = built_size(w.request_at(j).header.type, route), at = size;

    if (head_of(out)->used != w.plan.reply_size)
        return;
    head_of(out)->used = size;
    if (!route && !w.plan.batch)
        return;
    /* It may have begun a reply and then forwarded, or in a batch the other way round. */
    RD_ROLLED
    for (; at < w.plan.reply_size && at % sizeof(rd_cell); at++)
        out[at] = 0;
    RD_ROLLED
    for (; at < w.plan.reply_size; at += sizeof(rd_cell))
        *(rd_cell *)(out + at) = {};
}

/* Adds the request's return address to `header`, one hop further on. */
RINGD_FN rd_inbox_header next_hop_header(const block &b, const request &p, rd_inbox_header header)
{
    const return_address &address = b.address_of(p);

    if (address.caller) {
        if (is_inbox(p.lane))
            header.kernel = address.kernel;
        header.profile = p.header.flags & RD_REQUEST_PROFILE;
        header.lane = address.lane;
        header.serial = address.serial;
    }
    header.hops = address.hops + 1;
    header.seq = p.seq;
    return header;
}

/*
 * One thread, beside the handler of a lone message. Reserves room in the inbox that the last
 * message was forwarded to, which saves this one a trip to device memory if it goes there too. A
 * handler may be slow, so this is done only where all blocks together would reserve a small part of
 * the inbox.
 */
RINGD_FN void reserve_ahead(const block &b)
{
    routing_state &routing = b.routing();

    if (!routing.last_route)
        return;

    const rd_destination &to = routing.routes[routing.last_route - 1];

    if (to.sharding == RD_SHARD_BY_KEY || to.inboxes.capacity < 8 * b.launch.blocks)
        return;
    routing.reserved_shard = rd_shard_of(&to, 0, routing.head.kernel, b.index);
    if (reserve_room(routing, to, routing.reserved_shard, true))
        routing.reserved_route = routing.last_route;
}

/* Returns RINGD_OK, or why the request cannot be forwarded. */
RINGD_FN int32_t forward_request(const wave &w, uint32_t j, uint32_t route, uint64_t key)
{
    const block &b = w.b;
    routing_state &routing = b.routing();
    const rd_destination &to = routing.routes[route - 1];
    request &p = w.request_at(j);
    return_address &address = b.address_of(p);
    uint32_t len = head_of(w.reply(j))->used;

    if (address.hops >= RD_MAX_HOPS)
        return RINGD_E_HOPS;
    if (!to.inboxes.memory)
        return RINGD_E_UNKNOWN_KERNEL;
    if (len > to.max_bytes)
        return RINGD_E_TOO_BIG;

    bool reserved = routing.reserved_route == route;
    uint32_t shard = reserved ? routing.reserved_shard
                              : rd_shard_of(&to, key, routing.head.kernel, b.index + w.first + j);

    if (reserved)
        routing.reserved_route = 0;
    else if (!reserve_room(routing, to, shard, true))
        return RINGD_E_FULL;

    uint64_t position = take_position(to, shard);
    rd_inbox_header header = next_hop_header(
        b, p, header_for(routing, to, key, len)); /* while that atomic is under way */

    /*
     * Later kernels add to the caller's mark, so the store that began it must come first. A write's
     * has been fenced in begin_message(). Release: pairs with their loads of the message's stamps.
     */
    if (!is_inbox(p.lane) && !w.runs_once() && !w.on_grid())
        fence();

    inbox_place place = place_of(to.inboxes, position);

    p.header = bit_cast<request_header>(header);
    p.reply_slot = place.slot;
    p.seq = place.seq;
    p.min_cells = (uint8_t)place.min_cells;
    address.page = place.page;
    address.forwarded = true;
    return RINGD_OK;
}

/* Returns 1 + the route by which the request was forwarded, or 0. */
RINGD_FN uint32_t route_forward(const wave &w, uint32_t j)
{
    request &p = w.request_at(j);

    if (w.outcome(j))
        return 0;

    uint32_t route = w.message_at(j).route;
    uint64_t key = w.message_at(j).next_key;

    trim(w, j, route);

    int32_t why = route ? forward_request(w, j, route, key) : RINGD_OK;

    if (!why)
        return route;
    report_dead_letter(w.b.routing(), record_of(RD_RECORD_UNSENT, route - 1, key, why));
    w.b.address_of(p).reported = true;
    /* The handler has run, so the caller must not hear what would invite a retry. */
    p.refusal = why == RINGD_E_HOPS ? why : RINGD_E_UNDELIVERED;
    return 0;
}

/* Collective, after the handlers' barrier, and ends with one. */
RINGD_FN void route_forwards(const wave &w)
{
    routing_state &routing = w.b.routing();

    RD_EACH (j, w.count) {
        uint32_t route = route_forward(w, j);

        if (j)
            continue;
        routing.last_route = route;
        if (routing.reserved_route) {
            return_room(routing.routes[routing.reserved_route - 1], routing.reserved_shard);
            routing.reserved_route = 0;
        }
    }
    block_sync();
}

#else

template <class Route, class Reply>
RINGD_FN void forward(bool, message *, Reply *, uint64_t)
{
    static_assert(!sizeof(Route), "this route is not under this message's `forwards`");
}

#endif

} // namespace rd

#endif
