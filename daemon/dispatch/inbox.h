/* Where an inbox differs from a lane, for the block that serves it. */
#ifndef RD_INBOX_H
#define RD_INBOX_H

namespace rd
{

/* Collective, at a launch. A barrier must follow. */
RINGD_FN void open_mail(const block &b)
{
    mail_state &mail = b.mail();
    rd_directory &post = b.launch.board->post;

    RD_EACH (i, (sizeof post.head + route_count * sizeof *post.routes) / sizeof(rd_cell))
        ((rd_cell *)&mail)[i] = ((const rd_cell *)&post)[i];
    RD_ASIDE ()
        mail.post = &post;
}

/* One thread, after that barrier. */
RINGD_FN void open_home(const block &b)
{
    mail_state &mail = b.mail();

    mail.home = mail.head.shards + b.index;
    if (mail.home >= mail.head.inbox_count)
        return;

    const rd_inbox &home = b.inbox(RD_BOARD_LANES + mail.home);

    mail.kept_room = least(kept_slots, mail.head.inboxes.capacity);
    mail.kept_from = mail.kept_tail = load(&home.bell.submitted);
    mail.kept_head = (uint32_t)load(&home.lane.place.hold);
    mail.kept[kept_slots - 1][0].stamp = RD_LAST_SLOT_BLANK;
}

/* Whether the next letters of the lane in hand are in the block's own memory. */
RINGD_FN bool reads_kept(const block &b)
{
    return keeps_mail && b.s.lane.index == RD_BOARD_LANES + b.mail().home &&
           !before(b.s.lane.cursor, b.mail().kept_from);
}

/* The block has run all that it claimed, and has read its letters for the last time. */
RINGD_FN void free_letters(const block &b, uint32_t cursor)
{
    mail_state &mail = b.mail();
    uint32_t index = b.s.lane.index - RD_BOARD_LANES;

    if (cursor == mail.taken_from)
        return;
    store(&b.inbox(b.s.lane.index).bell.released, cursor);
    add(rd_inbox_count(&mail.head.inboxes, index), mail.taken_from - cursor);
    add(&b.head().tallies.letters, (uint64_t)(cursor - mail.taken_from));
    if (!keeps_mail || index != mail.home)
        return;
    mail.kept_head = cursor;
    if (before(mail.kept_from, cursor))
        mail.kept_from = cursor; /* or in time it would seem to lie ahead */
}

/* Moves a letter's return address to its envelope, which leaves a plain request. */
RINGD_FN void unwrap(const block &b, pick &p)
{
    const rd_inboxes &inboxes = b.mail().head.inboxes;
    request_header &header = p.header;
    envelope &cover = b.envelope_of(p);

    cover.serial = header.offset;
    cover.seq = header.deadline_low;
    cover.path = header.deadline_top;
    cover.origin = header.flags;
    header.flags &= RD_REQUEST_PROFILE;
    header.deadline_top = header.deadline_low = 0;
    header.offset = rd_letter_page_at(&inboxes, p.seq);
    p.arena = b.s.lane.memory;
    p.mark = (uint32_t *)(b.s.lane.memory + rd_letter_mark_at(inboxes.slots, p.seq));
}

/* After a look. Notes who waits for a pick's reply. */
RINGD_FN void read_envelope(const block &b, pick &p)
{
    if (is_inbox(b.s.lane.index))
        unwrap(b, p);
    else if (has_forwards)
        b.envelope_of(p).serial = b.mail().serial;
}

/* One thread, in a look. */
RINGD_FN void check_crowding(const block &b)
{
    rd_crowding &hint = b.launch.board->post.crowding;
    rd_crowding seen = read_line(&hint);

    b.mail().crowded = seen.count && load((const uint32_t *)seen.count) >= seen.limit;
    if (seen.count && !b.mail().crowded)
        store(&hint.count, (uint64_t)0);
}

/*
 * Backpressure: a caller's request waits in its lane while what it may forward would find little
 * room. Letters never wait so, which keeps every inbox draining.
 */
RINGD_FN bool waits_for_room([[maybe_unused]] const block &b, [[maybe_unused]] const pick &p)
{
#define RD_FORWARDS(index, name, kind, from, ...) \
    || (kind == RD_ROUTE_FORWARD && p.header.type == from)
    return (false RINGD_ROUTES(RD_FORWARDS)) && b.mail().crowded && !is_inbox(p.lane);
#undef RD_FORWARDS
}

/* Its serial is not the envelope's if that caller has left. */
RINGD_FN caller_lane find_caller(const block &b, const envelope &cover)
{
    rd_board *board = b.mail().post->boards[cover.origin >> 1];

    if (!board)
        return {};

    const rd_board_lane &lane = board->lanes[cover.path % RD_BOARD_LANES];
    rd_lane_rank rank = read_line(&lane.rank);
    rd_lane_memory memory = read_line(&lane.memory);

    return {read_line(&lane.shape), (uint8_t *)memory.address, board, rank.serial};
}

/*
 * Just before a message starts. A forwarded call takes on its first caller's sequence number, mark
 * and reply slot, so it is answered, and found after a death, as that caller's own request is.
 * One pick of a wave may be `first`.
 */
RINGD_FN void open_envelope(const block &b, pick &p, bool first)
{
    mail_state &mail = b.mail();
    envelope &cover = b.envelope_of(p);

    cover.onward = cover.reported = false;
    if (!is_inbox(p.lane)) {
        cover.caller = b.launch.board;
        cover.path = p.lane;
        cover.page = (rd_cell *)(p.arena + p.page_at);
        return;
    }
    cover.caller = nullptr;
    cover.page = p.reply_slot = nullptr;
    if (!cover.serial)
        return;

    bool known = first && mail.last_caller.serial == cover.serial;
    caller_lane lane = known ? mail.last_caller : find_caller(b, cover);
    uint32_t index = cover.path % RD_BOARD_LANES;

    if (lane.serial != cover.serial)
        return;
    if (first && !known)
        mail.last_caller = lane;
    store(p.mark, rd_mark(p.seq, RD_MARK_STARTED)); /* so that no mark grows old enough to fit */
    p.seq = cover.seq;
    p.mark = &lane.board->marks[index][p.seq % RD_MAX_WINDOW];
    p.reply_slot = (rd_cell *)(lane.memory + rd_reply_slot_at(&lane.shape, p.seq));
    p.least_cells = (uint8_t)rd_cells_stamped(&lane.shape, p.seq, 0);
    cover.page = (rd_cell *)(lane.memory + rd_page_at(&lane.shape, p.seq));
    cover.caller = lane.board;
}

/* Whether the pick's mark is one that an earlier kernel began, and so is only to be added to. */
RINGD_FN bool shares_mark(const block &b, const pick &p)
{
    return is_inbox(p.lane) && b.envelope_of(p).caller;
}

/* For a letter whose failure no caller hears of. */
RINGD_FN void report_failure(const block &b, const pick &p, int32_t status)
{
    rd_record record = record_of(RD_RECORD_FAILED, p.header.type, p.header.key, status);

    record.peer = rd_sender_of(b.envelope_of(p).origin, b.envelope_of(p).path);
    report(b.mail(), record);
}

} // namespace rd

#endif
