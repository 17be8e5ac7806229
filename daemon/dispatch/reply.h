/* Writes a wave's replies to where reply_route.h says, and leaves their buffers zeroed. */
#ifndef RD_DISPATCH_REPLY_H
#define RD_DISPATCH_REPLY_H

#include "daemon/dispatch/copy_job.h"
#include "daemon/dispatch/messaging/reply_route.h"
#include "daemon/dispatch/writes.h"

namespace rd
{

/* What a reply's header says beside its status and length. */
struct reply_meta {
    bool timed, handled, spread;
    uint64_t epoch, writes;
    bool held;
};

RINGD_FN rd_cell header_cell(const block &b, uint32_t c, uint32_t seq, int32_t status, uint32_t len,
                             reply_meta more = {})
{
    uint32_t flags = (b.launch.generation & 0xff) | (more.timed ? RD_REPLY_TIMED : 0) |
                     (more.handled ? RD_REPLY_HANDLED : 0) | (more.spread ? RD_REPLY_SPREAD : 0) |
                     (more.held ? RD_REPLY_HELD : 0);
    uint32_t tops = ((uint32_t)(more.writes >> 32) & 0xffff) | (uint32_t)(more.epoch >> 32) << 16;

    return {{c ? (uint32_t)more.writes : (uint32_t)status, c ? (uint32_t)more.epoch : len,
             c ? tops : flags},
            rd_stamp(seq)};
}

/*
 * Which cell of its slot the `i`th store is for. A reader does not wait for unused cells, so those
 * must not land after it has moved on. A warp stores all at once; one thread ends with the header.
 */
RINGD_FN uint32_t cell_in_order(uint32_t i)
{
    return (RINGD_GPU ? i : ~i) % RD_SLOT_CELLS;
}

/* One thread. Answers the first message of the owned lane without running it. */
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

RINGD_FN void send_page(const wave &w, const thread_group &by, uint32_t j)
{
    const request &p = w.request_at(j);
    uint8_t *out = w.reply(j), *spill = w.staged_reply(j);
    rd_cell *page = p.status ? nullptr : reply_page(w.b, p);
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
    uint64_t lane = load(&caller_entry(b, p).memory.address);

    write_cell((void *)(lane + rd_timing_at(p.seq)),
               bit_cast<rd_cell>(rd_timing{p.started_ns, ended_ns - p.started_ns}));
    host_fence(); /* release: pairs with the acquire of the first stamp in read_reply() */
}

RINGD_FN void send_cell(const wave &w, const request &p, uint32_t c, rd_cell cell, int32_t status,
                        uint32_t used, uint64_t ended_ns, bool spread = false)
{
    uint32_t len = status ? 0 : used;
    reply_meta more = {p.started_ns != 0, !p.refusal, spread, 0, 0, false};

    if (!has_receiver(p))
        return;
    if (is_forwarded(w.b, p))
        return send_forwarded_cell(p, c, cell, len);
    /* A caller knows only the state of the kernel that it called. */
    if (has_state && !p.refusal && !is_inbox(p.lane)) {
        more.epoch = w.b.launch.epoch;
        more.writes = p.writes + w.b.launch.writes_offset;
    }

    more.held = c == 0 && is_held(w, p);

    rd_cell header = header_cell(w.b, c, p.seq, status, len, more);

    if (more.timed && c == 0)
        send_timing(w.b, p, ended_ns);
    if (rd_cell_is_used(c, len) | (c < p.min_cells))
        write_cell(p.reply_slot + c, c < RD_HEADER_CELLS ? header : cell);
}

/*
 * Whether the wave is one flat reply, in one piece, that is the oldest unread one of the lane last
 * polled.
 */
RINGD_FN bool can_spread(const wave &w)
{
    const block_state &s = w.b.s;
    const request &p = w.request_at(0);
    const reply_head *head = head_of(w.reply(0));

    return has_flat_replies && w.count == 1 && head->used > RD_INLINE_BYTES &&
           !(s.first | w.outcome(0)) & is_direct(w.b, p) & (p.seq == s.bell.released) &
               rd_can_spread(&s.lane.shape, head->used) &
               (!w.plan.room || head->used <= head->split);
}

/* Collective. Takes the place of a page, and saves the microsecond and a half of its fence. */
RINGD_FN void spread_reply(const wave &w, uint64_t ended_ns)
{
    /* The first warp comes last, as it has the header too. The last is left to finish_wave(). */
    constexpr uint32_t senders = block_threads - (block_threads >= 128 ? warp_threads : 0);
    const lane_view &lane = w.b.s.lane;
    request &p = w.request_at(0);
    rd_cell *cells = (rd_cell *)(lane.memory + rd_spread_at(&lane.shape, p.seq));
    uint32_t *words = (uint32_t *)w.reply(0), len = head_of(words)->used;

    RD_ONCE () {
        mark_finished(w.b, p, w.started_bits(p), RINGD_OK);
        p.status = RINGD_OK;
        p.reply_len = len;
    }
    RD_ROLLED
    for (uint32_t c = (thread_index() + senders - warp_threads % senders) % senders;
         thread_index() < senders && c * RD_CELL_BYTES < len; c += senders) {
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
    RD_EACH (i, RD_SLOT_CELLS)
        send_cell(w, p, cell_in_order(i), {{}, rd_stamp(p.seq)}, RINGD_OK, len, ended_ns, true);
    block_sync();
}

/* Collective, and ends with a fence. Some thread passes `to_host` unless all are forwarded. */
RINGD_FN void send_pages(const wave &w, bool to_host)
{
    thread_group by = w.copiers();
    bool sent = copy_by_grid(w, copy_out, [&](uint32_t j) {
        const request &p = w.request_at(j);

        return flat_payload{p.status ? nullptr : (uint8_t *)reply_page(w.b, p), w.reply(j),
                            p.reply_len};
    });

    RD_ROLLED
    for (uint32_t j = by.first; j < w.count && !sent; j += by.step)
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

/* Collective. Sends the replies that do not fit their slots: the payload, then the header. */
RINGD_FN void send_flat_replies(const wave &w, uint64_t ended_ns, bool to_host)
{
    send_pages(w, to_host);
    RD_EACH (i, w.count * RD_SLOT_CELLS) {
        const request &p = w.request_at(i / RD_SLOT_CELLS);

        if (p.reply_len > RD_INLINE_BYTES)
            send_cell(w, p, cell_in_order(i), {{}, rd_stamp(p.seq)}, p.status, p.reply_len,
                      ended_ns);
    }
    block_sync();
}

/* Collective, between the handlers' barrier and its own. Leaves each outcome in its request. */
RINGD_FN void send_replies(const wave &w)
{
    uint64_t ended_ns = w.b.s.profiling ? w.b.host_ns() : 0;
    bool flat = false, to_host = false;

    if (can_spread(w))
        return spread_reply(w, ended_ns);
    RD_EACH (i, w.count * RD_SLOT_CELLS) {
        uint32_t j = i / RD_SLOT_CELLS, c = cell_in_order(i);
        request &p = w.request_at(j);
        uint32_t *words =
            (uint32_t *)w.reply(j) + 3 * (max_u32(c, RD_HEADER_CELLS) - RD_HEADER_CELLS);
        rd_cell cell = {{words[0], words[1], words[2]}, rd_stamp(p.seq)};
        uint32_t used = head_of(w.reply(j))->used;
        int32_t status = w.outcome(j);

        if (c == 0)
            mark_finished(w.b, p, w.started_bits(p), status);
        if (has_flat_replies && used > RD_INLINE_BYTES) {
            flat = true;
            to_host |= !is_forwarded(w.b, p);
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
