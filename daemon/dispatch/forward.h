/*
 * Forwarding. A handler builds the next kernel's request where its reply would be. Afterwards its
 * pick is pointed at a slot of that kernel's inbox, and what sends replies sends the letter.
 */
#ifndef RD_FORWARD_H
#define RD_FORWARD_H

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

/* Of the struct that a message of this type has built; `route` is as in its record. */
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
    uint32_t size = built_size(w.pick_at(j).header.type, route), at = size;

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

/* The letter that takes the pick's return address one hop further. */
RINGD_FN rd_letter readdress(const block &b, const pick &p, rd_letter letter)
{
    const envelope &cover = b.envelope_of(p);

    if (cover.caller) {
        letter.origin =
            is_inbox(p.lane) ? cover.origin : letter.origin | (p.header.flags & RD_REQUEST_PROFILE);
        letter.path = cover.path;
        letter.serial = cover.serial;
    } else {
        letter.path = cover.path >> RD_HOPS_SHIFT << RD_HOPS_SHIFT;
    }
    letter.path += 1 << RD_HOPS_SHIFT;
    letter.seq = p.seq;
    return letter;
}

/* Returns why it cannot go on, or RINGD_OK. */
RINGD_FN int32_t pass_on(const wave &w, uint32_t j, const rd_destination &to, uint64_t key)
{
    const block &b = w.b;
    pick &p = w.pick_at(j);
    envelope &cover = b.envelope_of(p);
    rd_letter letter = readdress(b, p, letter_to(b.mail(), to, key, head_of(w.reply(j))->used));

    if (letter.path >> RD_HOPS_SHIFT > RD_MAX_HOPS)
        return RINGD_E_HOPS;
    if (!to.inboxes.memory)
        return RINGD_E_UNKNOWN_KERNEL;
    if (letter.len > to.max_bytes)
        return RINGD_E_TOO_BIG;

    /*
     * Later kernels add to the caller's mark, so the store that began it must come first. A write's
     * has been fenced in begin_message(). Release: pairs with their loads of the letter's stamps.
     */
    bool fenced = !is_inbox(p.lane) && !w.runs_once() && !w.on_grid();
    uint64_t ticket = take_ticket(b.mail(), to, key, b.index + w.first + j,
                                  fenced ? forwarding_fenced : forwarding);

    if (ticket == no_ticket)
        return RINGD_E_FULL;

    letter_place place = place_of(to.inboxes, ticket);

    p.header = bit_cast<request_header>(letter);
    p.reply_slot = place.slot;
    p.seq = place.seq;
    p.least_cells = (uint8_t)place.least_cells;
    cover.page = place.page;
    cover.onward = true;
    return RINGD_OK;
}

/* Collective, after the handlers' barrier, and ends with one. */
RINGD_FN void route_forwards(const wave &w)
{
    RD_EACH (j, w.count) {
        pick &p = w.pick_at(j);

        if (w.outcome(j))
            continue;

        uint32_t route = w.message_at(j).route;
        uint64_t key = w.message_at(j).next_key;

        trim(w, j, route);

        int32_t why = route ? pass_on(w, j, w.b.mail().routes[route - 1], key) : RINGD_OK;

        if (!why)
            continue;
        report(w.b.mail(), record_of(RD_RECORD_UNSENT, route - 1, key, why));
        w.b.envelope_of(p).reported = true;
        /* The handler has run, so the caller must not hear what would invite a retry. */
        p.refusal = why == RINGD_E_HOPS ? why : RINGD_E_UNDELIVERED;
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
