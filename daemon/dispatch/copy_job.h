/*
 * Has the rest of the grid copy a grid-scope wave's flat payloads, when they are many or large. One
 * block moves about 10 GB/s over PCIe, and takes a round trip for each eight requests.
 *
 * The block that claimed the wave lists the payloads in device memory, and calls in the others as
 * it does for a wave. Their warps take a piece each, and all meet at the grid's barrier.
 */
#ifndef RD_DISPATCH_COPY_JOB_H
#define RD_DISPATCH_COPY_JOB_H

#include "daemon/dispatch/base/wave.h"

namespace rd
{

enum grid_job : uint32_t {
    run_wave,
    copy_in,  /* from lanes to staging */
    copy_out, /* from staging, which it clears */
};

/* The word `wave` of rd_grid_request. */
struct grid_call {
    uint32_t count : 9, type : 8, job : 2, serial : 13;
};

static_assert(widest_wave < 1 << 9, "a wave's size must fit its bits");

/* One thread. Every other block must reach the grid's barrier before the next call. */
RINGD_FN void call_grid(const block &b, grid_job job, uint32_t count)
{
    block_state &s = b.s;
    uint32_t serial = bit_cast<grid_call>(s.grid_request).serial + 1u;

    s.grid_request = bit_cast<uint32_t>(grid_call{count, s.type, job, serial});
    fence(); /* release of what the call is about: pairs with the acquire in await_role() */
    store(&b.head().grid_request.wave, s.grid_request);
}

/* Calling in the grid takes about as long as a block takes for either of these. */
constexpr uint32_t most_payloads_alone = 16, most_bytes_alone = 48 << 10;

constexpr bool has_copy_jobs =
    has_grid && max_u32(grid_staging.requests, grid_staging.replies) > most_bytes_alone;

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

/*
 * Collective. Has the grid copy each `payload_of(j)` that is too long for a slot, and returns true,
 * unless this block had better do it. After true, it sees all that the others wrote.
 */
template <class PayloadOf>
RINGD_FN bool copy_by_grid(const wave &w, grid_job job, PayloadOf payload_of)
{
    const block &b = w.b;
    block_state &s = b.s;

    if (!has_copy_jobs || !w.on_grid() || b.launch.blocks == 1 ||
        (w.count == 1 && payload_of(0).bytes <= most_bytes_alone))
        return false;
    RD_ONCE ()
        s.longest_payload = 0;
    block_sync();
    RD_EACH (j, w.count)
        raise(&s.longest_payload, payload_of(j).bytes);
    block_sync();
    if (s.longest_payload <= RD_INLINE_BYTES ||
        (w.count <= most_payloads_alone && w.count * s.longest_payload <= most_bytes_alone))
        return false;
    RD_EACH (j, w.count)
        b.grid()->payloads[j] = payload_of(j);
    RD_ONCE () {
        b.grid()->longest_payload = s.longest_payload;
        b.grid()->caller = b.index;
    }
    block_sync();
    RD_ONCE () {
        call_grid(b, job, w.count);
        grid_await(&b.grid()->barrier, grid_arrive(&b.grid()->barrier, b.index, b.launch.blocks));
    }
    block_sync();
    return true;
}

/* Collective, in a block that has been called in to copy. */
RINGD_FN void help_copy(const block &b, grid_call call)
{
    constexpr uint32_t piece_bytes = RINGD_GPU ? 2048 : 65536;
    const thread_group by = group_for(2);
    uint32_t caller = b.grid()->caller, helpers = b.launch.blocks - 1;
    uint32_t pieces = (b.grid()->longest_payload + piece_bytes - 1) / piece_bytes * call.count;

    RD_ROLLED
    for (uint32_t i = by.first * helpers + b.index - (b.index > caller);
         by.first < by.step && i < pieces; i += by.step * helpers) {
        flat_payload own = b.grid()->payloads[i % call.count];
        uint32_t at = i / call.count * piece_bytes, end = min_u32(own.bytes, at + piece_bytes);

        if (own.bytes <= RD_INLINE_BYTES || at >= end)
            continue;
        if (call.job == copy_in)
            read_flat(by, own.staged + at, own.in_lane + at, end - at);
        else
            move_cells(by, (rd_cell *)own.in_lane, (rd_cell *)own.staged, at / 16, (end + 15) / 16);
    }
    block_sync();
    RD_ONCE ()
        grid_arrive(&b.grid()->barrier, b.index, b.launch.blocks);
}

} // namespace rd

#endif
