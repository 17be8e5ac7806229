/*
 * What comes before and after a wave's handlers: copying its requests, the last checks, marks and
 * keys.
 */
#ifndef RD_DISPATCH_RUN_H
#define RD_DISPATCH_RUN_H

#include "daemon/dispatch/base/shapes.h"
#include "daemon/dispatch/keys.h"
#include "daemon/dispatch/reply.h"

namespace rd
{

RINGD_FN bool spans_fit(uint32_t type, const uint8_t *in, uint32_t len)
{
    bool fit = true;

#define RD_CHECK(index, at, size, align)                                                     \
    if (message_count == 1 || type == index) {                                               \
        ringd_span_of<void> span = *(const ringd_span_of<void> *)(in + at);                  \
        fit &= !span.len ||                                                                  \
               (span.offset % align == 0 && span.offset + (uint64_t)span.len * size <= len); \
    }
    RINGD_SPANS(RD_CHECK)
#undef RD_CHECK
    return fit & shapes_fit(type, in);
}

RINGD_FN bool has_spans([[maybe_unused]] uint32_t type)
{
#define RD_IS(index, ...) || type == index
    return false RINGD_SPANS(RD_IS);
#undef RD_IS
}

/* The block's own copy of a request. A lone flat one may have the whole request buffer. */
RINGD_FN uint8_t *request_copy(const wave &w, uint32_t j, uint32_t claimed)
{
    block_state &s = w.b.s;
    uint32_t len = w.request_at(j).header.len;
    bool lone = claimed == 1 && (!w.on_grid() || is_previewed(s, len));
    uint32_t room = lone ? sizeof s.request_buffer : RD_INLINE_BYTES;

    bool buffered = (!has_flat_requests || len <= room) && j >= w.first_buffered();

    return buffered ? (uint8_t *)row_of(s, w.first + j) : w.staged_request(j);
}

/* Collective. Brings in flat requests, and puts a grid's small ones where all blocks see them. */
RINGD_FN void copy_requests(const wave &w, uint32_t claimed)
{
    uint32_t lone_len = w.request_at(0).header.len;
    bool buffered = w.count == 1 && (lone_len <= RD_INLINE_BYTES || is_previewed(w.b.s, lone_len));

    if (w.on_grid() && buffered && !w.first_buffered()) {
        RD_EACH (c, (lone_len + 15) / 16)
            ((rd_cell *)w.staged_request(0))[c] = ((rd_cell *)row_of(w.b.s, w.first))[c];
    } else if (w.on_grid()) {
        w.stage_small_requests(w.first_buffered());
    }
    if (!has_flat_requests || buffered || w.is_series())
        return;

    auto payload_of = [&](uint32_t j) {
        const request &p = w.request_at(j);

        return flat_payload{p.arena + p.header.offset, w.staged_request(j), p.header.len};
    };

    if (copy_by_grid(w, copy_in, payload_of))
        return;

    thread_group by = w.copiers();

    RD_ROLLED
    for (uint32_t j = by.first; j < w.count; j += by.step) {
        const request &p = w.request_at(j);

        if (p.header.len > RD_INLINE_BYTES)
            read_flat(by, request_copy(w, j, claimed), p.arena + p.header.offset, p.header.len);
    }
    if (has_spans(w.request_at(0).header.type))
        block_sync(); /* else nothing reads them before the handlers' barrier */
}

/*
 * With access granted. A write takes the next number, so state that holds n writes holds just those
 * numbered up to n. This is a round trip to device memory, so each caller has it overlap a wait.
 */
RINGD_FN uint64_t count_writes(const wave &w, const request &p)
{
    uint64_t *writes = &w.b.head().writes;

    if (!w.plan.writes)
        return load(writes);
    return p.refusal ? 0 : fetch_add(writes, (uint64_t)1) + 1;
}

RINGD_FN bool has_expired(const request_header &header, uint64_t host_ns)
{
    uint64_t deadline = header.deadline_low | (uint64_t)header.deadline_top << 32;

    return deadline - 1 < host_ns >> RD_DEADLINE_SHIFT;
}

RINGD_FN void open_reply(const wave &w, uint32_t j)
{
    uint8_t *out = w.reply(j);
    uint32_t split = w.room();

    if (has_large_requests && w.plan.small_reply < w.plan.max_reply)
        split = is_large(w.request_at(j).header.len) ? w.plan.max_reply : w.plan.small_reply;
    *head_of(out) = {w.plan.out_stride ? w.staged_reply(j) : out, split, w.plan.reply_size};
    w.request_at(j).started_ns = 0;
}

/* The broker answers for a request that has not announced its start by its deadline. */
RINGD_FN bool misses_deadline(const block &b, const request &p)
{
    if (!(p.header.deadline_low | p.header.deadline_top))
        return false;
    if (p.header.flags & RD_REQUEST_ANNOUNCE) {
        uint64_t lane = load(&b.lane(p.lane).memory.address);

        store_host((uint32_t *)(lane + rd_start_stamp_at(p.seq)), rd_stamp(p.seq));
    }
    return has_expired(p.header, b.host_ns()); /* the clock is read after the announcement */
}

/*
 * Makes the last checks, and marks the message as started. From then on a write cannot run again.
 */
RINGD_FN void begin_message(const wave &w, uint32_t j, uint32_t claimed)
{
    request &p = w.request_at(j);

    open_route(w.b, p, j == 0);

    bool counts_now = has_state && w.plan.access == RINGD_ACCESS_READ && !w.on_grid();
    uint64_t writes = counts_now ? count_writes(w, p) : 0;
    bool expired = misses_deadline(w.b, p);
    bool fits = spans_fit(p.header.type, request_copy(w, j, claimed), p.header.len);
    bool must_persist = w.runs_once() || p.replayed;
    int32_t refusal = !fits ? RINGD_E_BAD_PAYLOAD : expired ? RINGD_E_EXPIRED : 0;
    uint32_t bits = w.started_bits(p);

    open_reply(w, j);
    p.refusal = refusal;
    if (!refusal && !(j && w.is_series()))
        mark_started(w.b, p, bits);
    /*
     * A write's mark must outlive any fault of its handler, and so must a suspect's; call_grid()
     * has a fence for the grid's. Either is also the acquire of the access lock and the key, which
     * pairs with unlock_access() and end_writes().
     */
    if (must_persist && !w.on_grid())
        fence();
    else if (has_access_lock || has_keyed)
        acquire();
    if (counts_now)
        p.writes = writes;
}

RINGD_FN bool find_keys(const wave &w, uint32_t j, uint32_t *entries)
{
    bool found = true;

    each_key_table(w.b, [&](auto table, uint32_t index) {
        uint64_t key = w.request_at(j).header.key;

        entries[index] = w.plan.writes ? table.use(w.b, key) : table.look(w.b, key);
        found &= !w.plan.writes || entries[index] != no_entry;
    });
    return found;
}

/* Collective. Makes each key's state, or refuses its message if a table is full of live keys. */
RINGD_FN void make_keys(const wave &w)
{
    block_state &s = w.b.s;

    for (uint32_t attempt = 0; attempt < 2; attempt++) {
        RD_EACH (j, w.count) {
            request &p = w.request_at(j);

            if (p.refusal != (attempt ? RINGD_E_TABLE_FULL : 0))
                continue;
            p.refusal = find_keys(w, j, s.entries[j]) ? 0 : RINGD_E_TABLE_FULL;
            if (p.refusal && !attempt)
                s.sweep = true;
        }
        if (attempt)
            return;
        block_sync();
        if (!s.sweep)
            return;
        each_key_table(w.b, [&](auto table, uint32_t) {
            if constexpr (decltype(table)::expires)
                table.sweep(w.b);
        });
        block_sync();
        RD_ONCE () {
            each_key_table(w.b, [&](auto table, uint32_t) { table.end_sweep(w.b); });
            s.sweep = false;
        }
    }
}

/* All of a message's record but for its key. */
RINGD_FN message &open_record(const wave &w, uint32_t j, const uint8_t *in)
{
    message &record = w.message_at(j);

    record.in = in;
    record.out = w.reply(j);
    record.status = record.trouble = 0;
    record.dropped = 0;
#if RINGD_HAS_FORWARDS
    record.route = 0;
#endif
    return record;
}

/* A batch's handler sees only the messages that were not refused, in order. */
RINGD_FN void write_record(const wave &w, uint32_t j, uint32_t claimed, bool any_refused)
{
    block_state &s = w.b.s;
    request &p = w.request_at(j);

    if (has_key_tables && p.refusal == RINGD_E_TABLE_FULL)
        p.refusal = refuse_for_full_table(w.b, p);
    if (has_batch && w.plan.batch) {
        uint32_t earlier = j;

        RD_ROLLED
        for (uint32_t k = 0; any_refused && k < j; k++)
            earlier -= w.request_at(k).refusal != 0;
        p.record = (uint8_t)earlier;
        if (j + 1 == w.count)
            s.batch_count = earlier + !p.refusal;
        if (p.refusal)
            return;
    }

    const uint8_t *in = w.on_grid() ? w.staged_request(j) : request_copy(w, j, claimed);
    message &record = open_record(w, j, p.refusal ? nullptr : in);

    record.key = p.header.key;
    each_key_table(w.b, [&](auto, uint32_t index) {
        record.entry[index] = w.plan.access == RINGD_ACCESS_KEYED ? s.entries[j][index] : no_entry;
    });
    if (p.header.flags & RD_REQUEST_PROFILE && !p.refusal)
        p.started_ns = w.b.host_ns();
}

/* Collective. Readies the wave's messages, and returns how many the handlers are to see. */
RINGD_FN uint32_t begin_wave(const wave &w, uint32_t claimed)
{
    bool batch = has_batch && w.plan.batch, refused = false;

    copy_requests(w, claimed);
    RD_EACH (j, w.count)
        begin_message(w, j, claimed);
    if (has_key_tables && w.plan.access == RINGD_ACCESS_KEYED)
        make_keys(w);
    if (batch && w.count > 1) {
        RD_EACH (j, w.count)
            refused |= w.request_at(j).refusal != 0;
        refused = block_any(refused);
    }
    RD_EACH (j, w.count)
        write_record(w, j, claimed, refused);
    block_sync();
    if (batch)
        return w.b.s.batch_count;
    return w.on_grid() && w.request_at(0).refusal ? 0 : w.count;
}

/* Collective, after the handlers' barrier. No reply may be seen before what its write did. */
RINGD_FN void end_writes(const wave &w)
{
    RD_EACH (j, w.count) {
        bool keyed = has_key_tables && w.plan.access == RINGD_ACCESS_KEYED && w.plan.writes;
        uint32_t dropped = keyed && !w.request_at(j).refusal ? w.message_at(j).dropped : 0;
        bool counts_now = has_state && !w.on_grid();
        uint64_t writes = counts_now ? count_writes(w, w.request_at(j)) : 0;

        each_key_table(w.b, [&](auto table, uint32_t index) {
            if (dropped & 1u << index)
                table.remove(w.request_at(j).header.key);
        });
        /* A grid's blocks have fenced on their way to its barrier. */
        if (!w.on_grid() || dropped || w.request_at(j).refusal)
            fence(); /* release: pairs with begin_message() */
        if (counts_now)
            w.request_at(j).writes = writes;
    }
    block_sync();
}

/* Collective. What send_replies() reads of a grid's replies is in device memory. */
RINGD_FN void prefetch_replies(const wave &w)
{
    if (widest_wave == 1 || w.count == 1)
        return prefetch(head_of(w.reply(0)), min_u32(w.plan.out_stride, 2048));

    constexpr uint32_t sectors = (sizeof(reply_head) + small_room) / 32;

    prefetch(w.messages(), w.count * sizeof(message));
    RD_EACH (i, w.count * sectors)
        prefetch_sector((uint8_t *)head_of(w.reply(i / sectors)) + i % sectors * 32);
}

/* Collective, after the handlers' barrier. */
RINGD_FN void end_wave(const wave &w)
{
    if (w.on_grid())
        prefetch_replies(w);
    if (w.plan.access != RINGD_ACCESS_READ)
        end_writes(w);
    redirect_forwards(w);
    send_replies(w);
    RD_EACH (j, w.count) {
        close_route(w.b, w.request_at(j));
        *head_of(w.reply(j)) = {};
    }
}

} // namespace rd

#endif
