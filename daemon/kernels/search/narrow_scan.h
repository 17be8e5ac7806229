/*
 * A scan of the narrow copy for a few queries. Each warp reads its own tiles of rows, straight into
 * registers, and adds the rows whose upper bound reaches a query's threshold to its candidates.
 */
#pragma once

#include "candidates.h"

#if RINGD_GPU
#include "mma.h"
#endif

namespace search
{

/* A step is the chunks that a lane has in flight, and a tile the groups that share a step. */
constexpr uint32_t tile_steps = RINGD_GPU ? divide_up(code_chunks, 12) : 1;
constexpr uint32_t step_chunks = divide_up(code_chunks, tile_steps);
constexpr uint32_t tile_groups = code_chunks > 6 ? 1 : min_of(12 / code_chunks, 7);
constexpr uint32_t tile_rows = tile_groups * group_rows, tile_bytes = tile_groups * group_bytes;

/*
 * How many steps ahead of its loads a warp prefetches, so that memory stays busy while it waits or
 * scores. All the grid's prefetches must fit in L2 with room to spare.
 */
constexpr uint32_t step_bytes = tile_steps > 1 ? step_chunks *chunk_bytes : tile_bytes;
constexpr uint32_t steps_ahead = RINGD_GPU ? divide_up(6000, step_bytes) : 1;

/* Where a pass's queries lie in scratch: each has its codes, and then its state. */
struct query_slots {
    uint8_t *first;
    uint32_t stride, count;
};

/*
 * Half of a matrix instruction would be idle, so it can take a second byte of each query's codes,
 * from a plane after the first. That narrows the bounds by a third, which matters for long rows.
 */
constexpr bool has_fine_queries = RINGD_GPU && dim >= 768 && pool_bytes >= 65536;
constexpr uint32_t plane_bytes = code_chunks * chunk_width;
constexpr uint32_t query_code_bytes = (1 + has_fine_queries) * plane_bytes;

/* Collective. Writes a query's codes. */
RINGD_FN query_terms encode_query(team t, const float *vector, const summary &s, uint8_t *codes)
{
    if constexpr (has_fine_queries)
        return round_query<fine_form>(t, vector, s, [&](uint32_t word, uint32_t bits) {
            const uint32_t planes = __byte_perm(bits, 0, 0x3120);

            ((uint16_t *)codes)[word] = (uint16_t)planes;
            ((uint16_t *)(codes + plane_bytes))[word] = (uint16_t)(planes >> 16);
        });
    else
        return round_query<narrow_form>(
            t, vector, s, [&](uint32_t word, uint32_t bits) { ((uint32_t *)codes)[word] = bits; });
}

RINGD_FN uint8_t *codes_of(const query_slots &slots, uint32_t i)
{
    return slots.first + i * slots.stride;
}

RINGD_FN query_state &state_of(const query_slots &slots, uint32_t i)
{
    return *(query_state *)(codes_of(slots, i) + query_code_bytes);
}

/*
 * A warp's tiles. Consecutive tiles go to different blocks, so that the grid reads one region of
 * memory at a time, and rows that are alike and stored together are shared out. But each warp
 * begins with one tile from anywhere, and those make a sample of the index.
 */
struct tile_range {
    const uint8_t *narrow;
    uint32_t used;
    uint32_t first, stride, count; /* in tiles; the stride is modulo 2^32 */
    uint32_t sampled;
};

/* A number below `n` that is far from those for the `i` nearby. */
RINGD_FN uint32_t scattered(uint32_t i, uint32_t n)
{
    return __umulhi(i * 0x9e3779b9u, n);
}

/* Going `backwards` in every other pass starts each on the rows that are still in the cache. */
RINGD_FN tile_range tiles_of_warp(const ringd_ctx *ctx, uint32_t used, bool backwards)
{
    const uint32_t tiles = divide_up(used, tile_rows), warps = block_count(ctx) * block_warps;
    const uint32_t own = warp_index(ctx) * block_count(ctx) + ringd_block_index(ctx);
    const uint32_t count = own < tiles ? divide_up(tiles - own, warps) : 0;
    const uint32_t sampled = RINGD_GPU ? scattered(own, count) : 0;

    if (backwards)
        return {group_at(ctx, 0), used,  own + (count - 1) * warps,
                0 - warps,        count, RINGD_GPU ? count - 1 - sampled : 0};
    return {group_at(ctx, 0), used, own, warps, count, sampled};
}

RINGD_FN uint32_t nth_tile(const tile_range &range, uint32_t n)
{
    return range.first + (n == 0 ? range.sampled : n - (n <= range.sampled)) * range.stride;
}

/* For a warp. `step` counts through all of its tiles. */
RINGD_FN void prefetch_step(const tile_range &range, uint32_t lane, uint32_t step)
{
    const uint32_t at = step % tile_steps * step_bytes;
    const uint64_t tile = nth_tile(range, step / tile_steps);

    if (step / tile_steps >= range.count)
        return;
    prefetch(lane, range.narrow + tile * tile_bytes + at,
             step % tile_steps + 1 < tile_steps ? step_bytes : tile_bytes - at);
    if (at == 0)
        prefetch(lane, terms_of(range.narrow) + tile * tile_rows, tile_rows * sizeof(packed_terms));
}

#if RINGD_GPU

/* Four lanes share a query, and each gets its products with two rows of a group. */
constexpr uint32_t query_lanes = 4;

/*
 * A lane's piece of the last chunk. It may run on into other bytes of the narrow copy, which meet
 * zeros in the queries.
 */
RINGD_FN piece load_last_codes(const uint8_t *chunk, uint32_t lane)
{
    piece p;

    copy_aligned<alignment_of(last_width)>(
        p.words, (const uint32_t *)(chunk + lane / 4 * last_width + lane % 4 * sizeof(piece)));
    return p;
}

/* For a warp. The products of each lane's query with the warp's tile `n`. */
RINGD_FN void multiply_tile(const tile_range &range, uint32_t n, uint32_t lane,
                            const uint8_t *query, float (&products)[tile_groups][2])
{
    const uint8_t *tile = range.narrow + (uint64_t)nth_tile(range, n) * tile_bytes;
    int32_t sums[tile_groups][4] = {};

#pragma unroll
    for (uint32_t step = 0; step < tile_steps; step++) {
        const uint32_t first = step * step_chunks, end = min_of(first + step_chunks, code_chunks);
        piece held[step_chunks][tile_groups];

#pragma unroll
        for (uint32_t c = first; c < end; c++) {
#pragma unroll
            for (uint32_t g = 0; g < tile_groups; g++) {
                const uint8_t *chunk = tile + g * group_bytes + c * chunk_bytes;

                held[c - first][g] = c + 1 < code_chunks || last_width == chunk_width
                                         ? load_streaming((const piece *)chunk + lane)
                                         : load_last_codes(chunk, lane);
            }
        }
        prefetch_step(range, lane, n * tile_steps + step + steps_ahead);
#pragma unroll
        for (uint32_t c = first; c < end; c++) {
            const piece q = ((const piece *)query)[4 * c + lane % 4];
            const piece low = has_fine_queries
                                  ? ((const piece *)(query + plane_bytes))[4 * c + lane % 4]
                                  : piece{};

#pragma unroll
            for (uint32_t w = 0; w < 4; w += 2)
#pragma unroll
                for (uint32_t g = 0; g < tile_groups; g++)
                    multiply(sums[g],
                             {{q.words[w], low.words[w], q.words[w + 1], low.words[w + 1]}},
                             &held[c - first][g].words[w]);
        }
    }
#pragma unroll
    for (uint32_t g = 0; g < tile_groups; g++)
#pragma unroll
        for (uint32_t r = 0; r < 2; r++)
            products[g][r] = has_fine_queries ? 128 * (float)sums[g][r] + (float)sums[g][2 + r]
                                              : (float)sums[g][r];
}

#else

constexpr uint32_t query_lanes = 1;

RINGD_FN void multiply_tile(const tile_range &range, uint32_t n, uint32_t, const uint8_t *query,
                            float (&products)[tile_groups][group_rows])
{
    const uint8_t *tile = range.narrow + (uint64_t)nth_tile(range, n) * tile_bytes;

    for (uint32_t g = 0; g < tile_groups; g++)
        multiply_group<code_chunks, last_width>(tile + g * group_bytes, query, products[g]);
}

#endif

constexpr uint32_t own_rows = group_rows / query_lanes;

/* For a warp. Adds its tile `n` to the candidates of query `i`, where the bound allows. */
RINGD_FN void scan_tile(const tile_range &range, uint32_t n, uint32_t lane,
                        const query_slots &slots, uint32_t i)
{
    const uint32_t tile = nth_tile(range, n), first = lane % query_lanes * own_rows;
    query_state &q = state_of(slots, min_of(i, slots.count - 1));
    packed_terms terms[tile_groups][own_rows];
    float products[tile_groups][own_rows];

#pragma unroll
    for (uint32_t g = 0; g < tile_groups; g++)
        copy_aligned<16>(terms[g],
                         terms_of(range.narrow) + tile * tile_rows + g * group_rows + first);
    multiply_tile(range, n, lane, codes_of(slots, min_of(i, slots.count - 1)), products);
    if (i >= slots.count || !q.bounded)
        return;

    const query_terms t = q.terms;
    const float threshold = value_of(q.best.threshold);
    float bounds[tile_groups * own_rows];
    uint32_t passing = 0;

    /* With no branch among them, these overlap. */
#pragma unroll
    for (uint32_t g = 0; g < tile_groups; g++) {
        for (uint32_t r = 0; r < own_rows; r++) {
            const row_terms row = unpack(terms[g][r]);
            float &bound = bounds[g * own_rows + r];

            bound =
                estimate(t.scale, t.weight, row, products[g][r]) + t.slack * row.radius + t.offset;
            passing |= bound >= threshold;
        }
    }
    if (!passing)
        return;
#pragma unroll
    for (uint32_t j = 0; j < tile_groups * own_rows; j++) {
        const uint32_t row = tile * tile_rows + j / own_rows * group_rows + first + j % own_rows;

        if (bounds[j] >= threshold && row < range.used)
            add_entry(q.best, entry_of(key_of(bounds[j]), row));
    }
}

/* For a warp. Scans its tiles from `first` to `end`, for all the queries. */
SEARCH_OUTLINED void scan_tiles(tile_range range, uint32_t first, uint32_t end, uint32_t lane,
                                query_slots slots)
{
    constexpr uint32_t side_by_side = lanes / query_lanes;

    SEARCH_IN_SCRATCH(slots.first);
#pragma unroll 1
    for (uint32_t n = first; n < min_of(end, range.count); n++) {
        if (!RINGD_GPU)
            prefetch_step(range, lane, n + steps_ahead);
        for (uint32_t i = 0; i < (RINGD_GPU ? 1 : slots.count); i++)
            scan_tile(range, n, lane, slots, i * side_by_side + lane / query_lanes);
    }
}

} // namespace search
