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

    RD_METHOD pick &pick_at(uint32_t j) const
    {
        return b.s.picks[first + j];
    }

    RD_METHOD message *messages() const
    {
        return on_grid() ? b.grid()->messages : b.s.messages;
    }

    RD_METHOD message &message_at(uint32_t j) const
    {
        return messages()[has_batch && plan.batch ? pick_at(j).record : j];
    }

    RD_METHOD uint8_t *staged_request(uint32_t j) const
    {
        return (on_grid() ? (uint8_t *)(b.grid() + 1) : b.staging()) + j * plan.in_stride;
    }

    RD_METHOD uint8_t *staged_reply(uint32_t j) const
    {
        uint8_t *half =
            on_grid() ? (uint8_t *)(b.grid() + 1) + grid_staging : b.staging() + block_staging;

        return half + j * plan.out_stride + sizeof(reply_head);
    }

    RD_METHOD uint8_t *reply(uint32_t j) const
    {
        return plan.room ? b.s.outbox + j * (plan.room + sizeof(reply_head)) + sizeof(reply_head)
                         : staged_reply(j);
    }

    RD_METHOD int32_t outcome(uint32_t j) const
    {
        if (pick_at(j).refusal)
            return pick_at(j).refusal;

        const message &own = message_at(j), &lead = plan.batch ? messages()[0] : own;

        return RINGD_DEBUG && lead.trouble ? lead.trouble : own.status;
    }
};

RINGD_FN rd_cell header_cell(const block &b, uint32_t c, uint32_t seq, int32_t status, uint32_t len,
                             uint64_t started_ns, uint64_t run_ns)
{
    uint32_t top = (b.launch.generation & 0xff) | (uint32_t)(run_ns >> 32) << 8;

    return {{c ? (uint32_t)started_ns : (uint32_t)status, c ? (uint32_t)(started_ns >> 32) : len,
             c ? (uint32_t)run_ns : top},
            rd_stamp(seq)};
}

/* Lets what waits behind a barrier start, and tells the next engine that this one is over. */
RINGD_FN void mark_done(const block &b, uint32_t lane, uint32_t seq, uint32_t mark, bool failed)
{
    store(b.mark(lane, seq), rd_mark(seq, mark | RD_MARK_DONE | (failed ? RD_MARK_FAILED : 0)));
    if (failed)
        fence(); /* release: pairs with the fence in judge_order() */
    fetch_add(&b.lane(lane).rank.finished, 1u);
}

/* One thread. Answers the first message of the lane in hand without running it. */
RINGD_FN void refuse(const block &b, int32_t status)
{
    lane_view &lane = b.s.lane;
    rd_cell *cells = (rd_cell *)(lane.memory + rd_reply_slot_at(&lane.shape, lane.cursor));

    for (uint32_t c = 0; c < rd_cells_stamped(&lane.shape, lane.cursor, 0); c++)
        write_cell(&cells[c], header_cell(b, c, lane.cursor, status, 0, 0, 0));
    mark_done(b, lane.index, lane.cursor, RD_MARK_WRITE, true);
    fetch_add(&b.head().messages, (uint64_t)1);
}

/* Collective. Moves the cells of `from`, from `first` to `end`, to a page, or just clears them. */
RINGD_FN void drain(rd_cell *page, rd_cell *from, uint32_t first, uint32_t end)
{
    constexpr uint32_t depth = RINGD_GPU ? 8 : 1;

    for (first += thread_index(); first < end; first += depth * block_threads) {
        rd_cell held[depth];

#pragma unroll
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * block_threads < end)
                held[k] = from[first + k * block_threads];
#pragma unroll
        for (uint32_t k = 0; k < depth; k++) {
            if (first + k * block_threads < end) {
                if (page)
                    page[first + k * block_threads] = held[k];
                from[first + k * block_threads] = {};
            }
        }
    }
}

/* Collective. Returns whether any reply was too large for its slot. */
RINGD_FN bool send_flat_replies(const wave &w)
{
    bool any = false;

    for (uint32_t j = 0; j < w.count; j++) {
        uint8_t *out = w.reply(j);
        reply_head head = *head_of(out);

        if (head.used <= RD_INLINE_BYTES)
            continue;

        const pick &p = w.pick_at(j);
        rd_cell *page = w.outcome(j) ? nullptr : (rd_cell *)(p.lane_memory + p.page_at);
        uint32_t cells = (head.used + 15) / 16;
        uint32_t seam = head.used > head.split ? head.split / 16 : cells;

        drain(page, (rd_cell *)out, 0, seam);
        if (seam < cells) {
            /* The cell that `split` cuts in two is made whole by the thread that sends it. */
            RD_ONCE () {
                for (uint32_t k = seam * 16; k < head.split; k++) {
                    head.spill[k] = out[k];
                    out[k] = 0;
                }
            }
            drain(page, (rd_cell *)head.spill, seam, cells);
        }
        any = true;
    }
    return any;
}

/* Collective, after the handlers' barrier. */
RINGD_FN void send_replies(const wave &w)
{
    uint64_t ended_ns = w.b.s.profiling ? w.b.host_ns() : 0;

    if (has_flat_replies && send_flat_replies(w)) {
        block_sync();
        if (thread_index() < w.count * RD_SLOT_CELLS)
            host_fence(); /* release: pairs with the acquire of a stamp in read_reply() */
    }
    RD_EACH (i, w.count * RD_SLOT_CELLS) {
        uint32_t j = i / RD_SLOT_CELLS, c = i % RD_SLOT_CELLS;
        const pick &p = w.pick_at(j);
        uint32_t *words = (uint32_t *)w.reply(j) + 3 * (most(c, RD_HEADER_CELLS) - RD_HEADER_CELLS);
        rd_cell cell = {{words[0], words[1], words[2]}, rd_stamp(p.seq)};
        uint32_t used = head_of(w.reply(j))->used;
        int32_t status = w.outcome(j);
        uint32_t len = status ? 0 : used;

        if (c < RD_HEADER_CELLS)
            cell = header_cell(w.b, c, p.seq, status, len, p.started_ns,
                               p.started_ns ? ended_ns - p.started_ns : 0);
        if (c < most(rd_cells_used(len), p.least_cells))
            write_cell((rd_cell *)(p.lane_memory + p.reply_at) + c, cell);
        if (c >= RD_HEADER_CELLS && c < rd_cells_used(used))
            words[0] = words[1] = words[2] = 0;
    }
}

} // namespace rd

#endif
