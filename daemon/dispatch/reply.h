/* Answering: a wave's replies go to their lanes, and their buffers are left zeroed. */
#ifndef RD_REPLY_H
#define RD_REPLY_H

namespace rd
{

/* Where the messages of a wave and their payloads are; `j` counts from the wave's first pick. */
struct wave {
    const block &b;
    type_plan plan;
    uint32_t first, count;

    RD_METHOD bool on_grid() const
    {
        return has_grid && plan.scope == RINGD_SCOPE_GRID;
    }

    /* A crew whose size the compiler knows needs no register for each address in flight. */
    RD_METHOD thread_group copiers() const
    {
        return group_for(widest_wave == 1 ? 1 : count);
    }

    RD_METHOD request &request_at(uint32_t j) const
    {
        return b.s.requests[first + j];
    }

    RD_METHOD message *messages() const
    {
        return on_grid() ? b.grid()->messages : b.s.messages;
    }

    RD_METHOD message &message_at(uint32_t j) const
    {
        return messages()[has_batch && plan.batch ? request_at(j).record : j];
    }

    RD_METHOD uint8_t *staged_request(uint32_t j) const
    {
        return (on_grid() ? (uint8_t *)(b.grid() + 1) : b.staging()) + j * plan.in_stride;
    }

    RD_METHOD uint8_t *staged_reply(uint32_t j) const
    {
        uint8_t *part =
            on_grid() ? (uint8_t *)(b.grid() + 1) + grid_requests : b.staging() + block_requests;

        return part + j * plan.out_stride + sizeof(reply_head);
    }

    RD_METHOD uint8_t *reply(uint32_t j) const
    {
        return plan.room
                   ? b.s.reply_buffer + j * (plan.room + sizeof(reply_head)) + sizeof(reply_head)
                   : staged_reply(j);
    }

    /* A read that ran again would send again. */
    RD_METHOD bool runs_once() const
    {
        return has_sends || plan.access != RINGD_ACCESS_READ;
    }

    RD_METHOD bool is_forwarded(const request &p) const
    {
        return b.address_of(p).forwarded;
    }

    RD_METHOD uint32_t started_bits(const request &p) const
    {
        return p.old_mark | RD_MARK_STARTED | (runs_once() ? RD_MARK_WRITE : 0);
    }

    RD_METHOD int32_t outcome(uint32_t j) const
    {
        const message &own = message_at(j), &lead = plan.batch ? messages()[0] : own;
        int32_t refusal = request_at(j).refusal;
        int32_t status = RINGD_DEBUG && lead.trouble ? lead.trouble : own.status;

        return refusal ? refusal : status;
    }
};

/* What a reply's header says beside its status and length. */
struct reply_meta {
    bool timed, handled, spread;
    uint64_t epoch, writes;
};

RINGD_FN rd_cell header_cell(const block &b, uint32_t c, uint32_t seq, int32_t status, uint32_t len,
                             reply_meta more = {})
{
    uint32_t flags = (b.launch.generation & 0xff) | (more.timed ? RD_REPLY_TIMED : 0) |
                     (more.handled ? RD_REPLY_HANDLED : 0) | (more.spread ? RD_REPLY_SPREAD : 0);
    uint32_t tops = ((uint32_t)(more.writes >> 32) & 0xffff) | (uint32_t)(more.epoch >> 32) << 16;

    return {{c ? (uint32_t)more.writes : (uint32_t)status, c ? (uint32_t)more.epoch : len,
             c ? tops : flags},
            rd_stamp(seq)};
}

RINGD_FN uint32_t done_bits(uint32_t bits, int32_t status)
{
    return bits | RD_MARK_DONE | (status ? RD_MARK_FAILED : 0);
}

/* Comes before the reply: once the caller has that, the mark's word may be a later message's. */
RINGD_FN void mark_done(uint32_t *mark, uint32_t seq, uint32_t bits, int32_t status)
{
    store(mark, rd_mark(seq, done_bits(bits, status)));
}

RINGD_FN void count_error(const block &b, int32_t status)
{
    uint32_t kind = -(uint32_t)status;

    add(&b.head().counters.errors[kind < RD_COUNTER_STATUSES ? kind : 0], (uint64_t)1);
}

/* Lets what waits behind a barrier start, in that lane of that board. */
RINGD_FN void count_finished(const block &b, rd_control_block *const &control, uint32_t lane,
                             int32_t status)
{
    if (status) {
        count_error(b, status);
        add(&control->lanes[lane].failed, 1u);
        fence(); /* release of its mark: pairs with the acquire in check_order() */
    }
    add(&control->lanes[lane].status.finished, 1u);
}

/* The same for a pick of a kernel that has_messaging. */
RINGD_FN void close_route(const block &b, const request &p)
{
    const return_address &address = b.address_of(p);

    if (address.caller && !address.forwarded) {
        count_finished(b, address.caller, address.path % RD_MAX_LANES, p.status);
    } else if (p.status) {
        count_error(b, p.status);
        if (!address.reported)
            report_failure(b, p, p.status);
    }
}

/*
 * Which cell of its slot the `i`th store is for. A reader does not wait for unused cells, so those
 * must not land after it has moved on. A warp stores all at once; one thread ends with the header.
 */
RINGD_FN uint32_t cell_in_order(uint32_t i)
{
    return (RINGD_GPU ? i : ~i) % RD_SLOT_CELLS;
}

/* One thread. Answers the first message of the lane in hand without running it. */
RINGD_FN void refuse(const block &b, int32_t status)
{
    lane_view &lane = b.s.lane;
    rd_cell *cells = (rd_cell *)(lane.memory + rd_reply_slot_at(&lane.shape, lane.cursor));

    mark_done(b.mark(lane.index, lane.cursor), lane.cursor, RD_MARK_WRITE, status);
    for (uint32_t c = rd_cells_stamped(&lane.shape, lane.cursor, 0); c--;)
        write_cell(&cells[c], header_cell(b, c, lane.cursor, status, 0));
    count_finished(b, b.launch.control, lane.index, status);
    add(&b.head().messages, (uint64_t)1);
}

/* Moves the cells of `from`, from `first` to `end`, to a page, or just clears them. */
RINGD_FN void move_cells(const thread_group &by, rd_cell *page, rd_cell *from, uint32_t first,
                         uint32_t end)
{
    constexpr uint32_t depth = RINGD_GPU ? 6 : 1;

    RD_ROLLED
    for (first += by.rank; first < end; first += depth * by.size) {
        rd_cell held[depth] = {};

        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * by.size < end)
                held[k] = from[first + k * by.size];
        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++) {
            if (first + k * by.size < end) {
                if (page)
                    page[first + k * by.size] = held[k];
                from[first + k * by.size] = {};
            }
        }
    }
}

RINGD_FN void send_page(const wave &w, const thread_group &by, uint32_t j)
{
    const request &p = w.request_at(j);
    uint8_t *out = w.reply(j), *spill = w.staged_reply(j);
    rd_cell *page = p.status        ? nullptr
                    : has_messaging ? w.b.address_of(p).page
                                    : (rd_cell *)(p.arena + p.page_at);
    uint32_t split = w.plan.room ? head_of(out)->split : 0;
    uint32_t cells = (p.reply_len + 15) / 16, seam = p.reply_len > split ? split / 16 : cells;

    move_cells(by, page, (rd_cell *)out, 0, seam);
    if (seam == cells)
        return;
    /* The cell that `split` cuts in two is made whole by the thread that sends it. */
    RD_ROLLED
    for (uint32_t k = seam * 16; by.rank == 0 && k < split; k++) {
        spill[k] = out[k];
        out[k] = 0;
    }
    move_cells(by, page, (rd_cell *)spill, seam, cells);
}

RINGD_FN void send_timing(const block &b, const request &p, uint64_t ended_ns)
{
    const rd_lane_entry &entry =
        has_inbox ? b.address_of(p).caller->lanes[b.address_of(p).path % RD_MAX_LANES]
                  : b.lane(p.lane);
    uint64_t lane = load(&entry.memory.address);

    write_cell((void *)(lane + rd_timing_at(p.seq)),
               bit_cast<rd_cell>(rd_timing{p.started_ns, ended_ns - p.started_ns}));
    host_fence(); /* release: pairs with the acquire of the first stamp in read_reply() */
}

/* A pick that is being forwarded has its letter's header in place of its own. */
RINGD_FN void send_forwarded_cell(const request &p, uint32_t c, rd_cell cell, uint32_t len)
{
    if (c < RD_HEADER_CELLS)
        cell = ((const rd_cell *)&p.header)[c];
    cell.stamp = rd_stamp(p.seq);
    if (rd_cell_is_used(c, len) | (c < p.min_cells))
        write_cell(p.reply_slot + c, cell);
}

RINGD_FN void send_cell(const wave &w, const request &p, uint32_t c, rd_cell cell, int32_t status,
                        uint32_t used, uint64_t ended_ns, bool spread = false)
{
    uint32_t len = status ? 0 : used;
    reply_meta more = {p.started_ns != 0, !p.refusal, spread, 0, 0};

    if constexpr (has_inbox) {
        if (!p.reply_slot)
            return;
    }
    if constexpr (has_forwards) {
        if (w.is_forwarded(p))
            return send_forwarded_cell(p, c, cell, len);
    }
    /* A caller knows only the state of the kernel that it called. */
    if (has_state && !p.refusal && !(has_inbox && is_inbox(p.lane))) {
        more.epoch = w.b.launch.epoch;
        more.writes = p.writes + w.b.launch.writes_offset;
    }

    rd_cell header = header_cell(w.b, c, p.seq, status, len, more);

    if (more.timed && c == 0)
        send_timing(w.b, p, ended_ns);
    if (rd_cell_is_used(c, len) | (c < p.min_cells))
        write_cell(p.reply_slot + c, c < RD_HEADER_CELLS ? header : cell);
}

/* Whether the wave is one reply, in one piece, to the lane last looked at, and its oldest. */
RINGD_FN bool can_spread(const wave &w)
{
    const block_state &s = w.b.s;
    const request &p = w.request_at(0);

    return (w.count == 1) & !(s.first | p.status | is_inbox(p.lane)) &
           !(has_forwards && w.is_forwarded(p)) & (p.seq == s.bell.released) &
           rd_can_spread(&s.lane.shape, p.reply_len) &
           (!w.plan.room || p.reply_len <= head_of(w.reply(0))->split);
}

/* Collective. Takes the place of a page, and saves the microsecond and a half of its fence. */
RINGD_FN void spread_reply(const wave &w)
{
    const lane_view &lane = w.b.s.lane;
    const request &p = w.request_at(0);
    rd_cell *cells = (rd_cell *)(lane.memory + rd_spread_at(&lane.shape, p.seq));
    uint32_t *words = (uint32_t *)w.reply(0), len = p.reply_len;

    RD_EACH (c, rd_cells_for(len)) {
        rd_cell cell = {{}, rd_stamp(p.seq)};

        RD_UNROLLED
        for (uint32_t k = 0; k < 3; k++)
            if (c * RD_CELL_BYTES + 4 * k < len)
                cell.word[k] = words[3 * c + k];
        write_cell(cells + c, cell);
        RD_UNROLLED
        for (uint32_t k = 0; k < 3; k++)
            if (c * RD_CELL_BYTES + 4 * k < len)
                words[3 * c + k] = 0;
    }
}

/* Collective, and ends with a fence. Some thread says `to_host` unless all of them are letters. */
RINGD_FN void send_pages(const wave &w, bool to_host)
{
    thread_group by = w.copiers();

    RD_ROLLED
    for (uint32_t j = by.first; j < w.count; j += by.step)
        if (w.request_at(j).reply_len > RD_INLINE_BYTES)
            send_page(w, by, j);
    if (has_forwards)
        to_host = block_any(to_host);
    else
        block_sync();
    if (thread_index() < w.count * RD_SLOT_CELLS) {
        if (!has_forwards || to_host)
            host_fence(); /* release: pairs with the acquire of a stamp in read_reply() */
        else
            fence(); /* release: the stamp orders the reads of read_flat() after it */
    }
}

/* Collective. Sends the replies that are too large for their slots: the payload, then the header.
 */
RINGD_FN void send_flat_replies(const wave &w, uint64_t ended_ns, bool to_host)
{
    bool spread = can_spread(w);

    if (spread)
        spread_reply(w);
    else
        send_pages(w, to_host);
    RD_EACH (i, w.count * RD_SLOT_CELLS) {
        const request &p = w.request_at(i / RD_SLOT_CELLS);

        if (p.reply_len > RD_INLINE_BYTES)
            send_cell(w, p, cell_in_order(i), {{}, rd_stamp(p.seq)}, p.status, p.reply_len,
                      ended_ns, spread);
    }
    block_sync();
}

/* Collective, after the handlers' barrier, and ends with one. Leaves each outcome in its pick. */
RINGD_FN void send_replies(const wave &w)
{
    uint64_t ended_ns = w.b.s.profiling ? w.b.host_ns() : 0;
    bool flat = false, to_host = false;

    RD_EACH (i, w.count * RD_SLOT_CELLS) {
        uint32_t j = i / RD_SLOT_CELLS, c = cell_in_order(i);
        request &p = w.request_at(j);
        uint32_t *words =
            (uint32_t *)w.reply(j) + 3 * (max_u32(c, RD_HEADER_CELLS) - RD_HEADER_CELLS);
        rd_cell cell = {{words[0], words[1], words[2]}, rd_stamp(p.seq)};
        uint32_t used = head_of(w.reply(j))->used;
        int32_t status = w.outcome(j);

        if (c == 0 && !(has_forwards && w.is_forwarded(p))) {
            if (has_inbox && shares_mark(w.b, p))
                set_bits(p.mark, done_bits(0, status));
            else
                mark_done(p.mark, p.seq, w.started_bits(p), status);
        }
        if (has_flat_replies && used > RD_INLINE_BYTES) {
            flat = true;
            if (has_forwards)
                to_host |= !w.is_forwarded(p);
        } else {
            send_cell(w, p, c, cell, status, used, ended_ns);
        }
        if (c >= RD_HEADER_CELLS && rd_cell_is_used(c, used))
            words[0] = words[1] = words[2] = 0;
        if (c == 0) {
            p.status = status;
            p.reply_len = used;
        }
    }
    if (block_any(flat))
        send_flat_replies(w, ended_ns, to_host);
}

} // namespace rd

#endif
