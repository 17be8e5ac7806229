/*
 * Sending and publishing, within a handler. Nothing here waits for another block, so no cycle of
 * kernels can deadlock: a full inbox is the sender's to deal with.
 */
#ifndef RD_SEND_H
#define RD_SEND_H

namespace rd
{

RINGD_FN void return_room(const rd_destination &to, uint32_t shard)
{
    add(rd_inbox_count(&to.inboxes, shard), ~0u);
}

/* One thread. Makes sure of room for one letter in an inbox; false if that is full. */
RINGD_FN bool take_room(const mail_state &mail, const rd_destination &to, uint32_t shard,
                        bool forwarding)
{
    uint32_t *count = rd_inbox_count(&to.inboxes, shard), half = (to.inboxes.capacity + 1) / 2;
    uint32_t letters_before = fetch_add(count, 1u);

    if (forwarding && letters_before + 1 >= half)
        write_line(&mail.post->crowding, rd_crowding{(uint64_t)count, half});
    if (letters_before >= to.inboxes.capacity) {
        return_room(to, shard);
        return false;
    }
    /*
     * The engine parks a kernel only if it finds every count 0 once that has stopped, and it clears
     * the knock before it reads them. So it sees this letter's count, or else its knock.
     */
    if (!letters_before && to.knock)
        nudge_host(to.knock, 1);
    return true;
}

/* One thread, that has room. Returns the inbox's index above a place in it. */
RINGD_FN uint64_t take_ticket(const rd_destination &to, uint32_t shard)
{
    rd_inbox *inbox = (rd_inbox *)rd_inbox_at(&to.inboxes, shard);

    return (uint64_t)shard << 32 | fetch_add(&inbox->bell.submitted, 1u);
}

struct letter_place {
    rd_cell *slot, *page;
    uint32_t seq;
    uint32_t least_cells;
};

RINGD_FN letter_place place_of(const rd_inboxes &inboxes, uint64_t ticket)
{
    uint8_t *inbox = rd_inbox_at(&inboxes, (uint32_t)(ticket >> 32));
    uint32_t seq = (uint32_t)ticket;
    rd_lane_shape shape = {inboxes.slots, 0, 0, 0};

    return {(rd_cell *)(inbox + rd_letter_slot_at(inboxes.slots, seq)),
            (rd_cell *)(inbox + rd_letter_page_at(&inboxes, seq)), seq,
            rd_cells_stamped(&shape, seq, 0)};
}

RINGD_FN rd_letter letter_to(const mail_state &mail, const rd_destination &to, uint64_t key,
                             uint32_t len)
{
    rd_letter letter = {};

    letter.len = len;
    letter.type = to.type;
    letter.origin = (uint8_t)(mail.head.kernel << 1);
    letter.key = key;
    return letter;
}

/* Collective. A small letter is stamped cells and no fence; a large one a page, a fence, a header.
 */
template <class Route>
RINGD_FN void write_letter(const ringd_ctx *group, const letter_place &place,
                           const rd_letter &letter, const parcel<Route> &load)
{
    uint32_t cells = rd_cells_used(letter.len);

    /* No reader waits for these, so they go first, from the thread that writes the header. */
    RD_ROLLED
    for (uint32_t c = cells; c < place.least_cells && group->rank == 0; c++)
        write_cell(place.slot + c, {{}, rd_stamp(place.seq)});
    if (letter.len > RD_INLINE_BYTES) {
        RINGD_FOR (group, i, (letter.len + 15) / 16) {
            uint32_t at = 16 * i;

            place.page[i] = {{load.word(at), load.word(at + 4), load.word(at + 8)},
                             load.word(at + 12)};
        }
        ringd_sync(group);
        if (group->rank < RD_HEADER_CELLS)
            fence(); /* release: the stamp orders the reads of read_flat() after it */
    }
    load.each_cell(group, letter, cells, [&](uint32_t c, rd_cell cell) {
        cell.stamp = rd_stamp(place.seq);
        write_cell(place.slot + c, cell);
    });
}

/* Collective. */
template <class Route>
RINGD_FN int deliver(ringd_ctx *group, const rd_destination &to, uint64_t key,
                     const parcel<Route> &load)
{
    const mail_state &mail = *group->mail;
    uint64_t ticket = 0;

    if (!to.inboxes.memory)
        return RINGD_E_UNKNOWN_KERNEL;
    if (load.len > to.max_bytes)
        return RINGD_E_TOO_BIG;
    RINGD_ONCE (group) {
        uint32_t spread = group->block + group->thread / warp_threads;
        uint32_t shard = rd_shard_of(&to, key, mail.head.kernel, spread);

        ticket = take_room(mail, to, shard, false) ? take_ticket(to, shard) : no_ticket;
    }
    ticket = ringd_broadcast(group, ticket);
    if (ticket == no_ticket)
        return RINGD_E_FULL;
    write_letter(group, place_of(to.inboxes, ticket), letter_to(mail, to, key, (uint32_t)load.len),
                 load);
    return RINGD_OK;
}

/* One thread. Keeps a letter in its block, unless that is full. It waits for no device memory. */
template <class Route>
RINGD_FN bool keep(const ringd_ctx *alone, uint64_t key, const parcel<Route> &load)
{
    mail_state &mail = *alone->mail;
    uint32_t seq = fetch_add(&mail.kept_tail, 1u);

    /* Room is made only between waves, so none that comes after a refusal can get this number. */
    if (seq - mail.kept_head >= mail.kept_room) {
        fetch_add(&mail.kept_tail, ~0u);
        return false;
    }

    const rd_inboxes &inboxes = mail.head.inboxes;
    rd_letter letter = letter_to(mail, mail.routes[Route::index], key, Route::size);

    load.each_cell(alone, letter, kept_cells, [&](uint32_t c, rd_cell cell) {
        cell.stamp = rd_stamp(seq);
        mail.kept[seq % kept_slots][c] = cell;
    });
    add(rd_inbox_count(&inboxes, mail.home), 1u);
    add(&((rd_inbox *)rd_inbox_at(&inboxes, mail.home))->bell.submitted, 1u);
    write_letter(alone, place_of(inboxes, (uint64_t)mail.home << 32 | seq), letter, load);
    return true;
}

/* Collective. The broker gets the event first, so that a full uplink means that nobody has. */
template <class Route>
RINGD_FN int announce(ringd_ctx *group, uint64_t key, const parcel<Route> &load)
{
    const mail_state &mail = *group->mail;
    rd_record record = record_of(RD_RECORD_EVENT, Route::index, key, RINGD_OK);
    uint32_t cells = rd_record_cells((uint32_t)load.len);
    uint64_t ticket = 0;
    int status = RINGD_OK;

    if (load.len > Route::largest)
        return RINGD_E_TOO_BIG;
    RINGD_ONCE (group)
        ticket = take_cells(mail, cells, RD_UPLINK_EVENT_CELLS);
    ticket = ringd_broadcast(group, ticket);
    if (ticket == no_ticket)
        return RINGD_E_FULL;
    record.len = (uint32_t)load.len;
    record.tag = mail.head.tag;
    load.each_cell(group, record, cells, [&](uint32_t c, rd_cell cell) {
        write_uplink(mail, (uint32_t)ticket, c, cell);
    });

    RD_ROLLED
    for (uint32_t i = 0; i < mail.head.subscribers[Route::index]; i++) {
        const rd_destination to = mail.post->subscribers[Route::index][i];
        rd_record missed =
            record_of(RD_RECORD_UNSENT, Route::index, key, deliver(group, to, key, load));

        if (!missed.status)
            continue;
        status = RINGD_E_UNDELIVERED;
        missed.peer = to.kernel;
        missed.peer_type = to.type;
        RINGD_ONCE (group)
            report(mail, missed);
    }
    return status;
}

/* Has `act` done by the threads that suit: the whole group only for a large parcel. */
template <bool Together, bool Small, class Context, class Act>
RINGD_FN int share_out(Context *ctx, Act act)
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
    const parcel<Route> load(message, elements...);

    return share_out<Together, parcel<Route>::is_small>(ctx, [&](ringd_ctx *group) -> int {
        if constexpr (Route::stays)
            if (keep(group, key, load))
                return RINGD_OK;
        return deliver(group, group->mail->routes[Route::index], key, load);
    });
}

template <class Route, bool Together, class Context, class... T>
RINGD_FN int publish(Context *ctx, uint64_t key, const typename Route::message *message,
                     const T *...elements)
{
    static_assert(Route::kind == RD_ROUTE_PUBLISH, "this route is not under `publishes`");
    const parcel<Route> load(message, elements...);

    return share_out<Together, parcel<Route>::is_small>(
        ctx, [&](ringd_ctx *group) -> int { return announce(group, key, load); });
}

} // namespace rd

#endif
