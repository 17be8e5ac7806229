/* What the two scans share: the queries of one pass over the rows, and each warp's tiles. */
#pragma once

#include "ranking.h"

namespace search
{

/*
 * How far ahead of its loads a warp prefetches into L2, so that memory stays busy while it waits
 * for a ranking's lock. All the grid's prefetches must fit in L2 with room to spare. 0 turns it
 * off.
 */
constexpr uint32_t prefetch_bytes = 12288;

/* Every other pass goes backwards, and so starts on the rows that are still in L2. */
constexpr bool alternate_direction = true;

/* What each block keeps about a query, beside its vector and its ranking. */
struct alignas(16) query_info {
    float scale, error_bound, norm_squared; /* see tensor.h */
    uint32_t lock;
    uint64_t tag;
    query_reply *out;
    uint32_t message; /* its place in the batch */
    uint32_t k;       /* 0 if this pass cannot answer it */
    uint32_t keep;    /* the size of its ranking */
    union {
        uint32_t sample; /* in the tensor scan; see sample.h */
        int32_t status;  /* in the direct scan: what is wrong with its vector */
    };
};

constexpr uint32_t pool_bytes =
    RINGD_SCRATCH_BYTES / 16 * 16 - 16 - max_queries * sizeof(query_info);

/* A block's scratch. The pool has the queries' vectors, then their rankings. */
struct block_scratch {
    alignas(16) uint8_t pool[pool_bytes];
    query_info infos[max_queries];
    uint32_t passes; /* it may start at any number */
};

RINGD_FN block_scratch &scratch_of(const ringd_ctx *ctx)
{
    return *(block_scratch *)ringd_scratch(ctx);
}

struct pass {
    uint32_t queries;
    uint32_t vector_bytes, ranking_room; /* from one query's to the next's */
    uint32_t used;
};

/* Room is given out in pairs, as the tensor scan interleaves two vectors. */
RINGD_FN constexpr uint32_t queries_that_fit(uint32_t vector_bytes, uint32_t ranking_room)
{
    uint32_t in_pool = pool_bytes / (vector_bytes + ranking_room * (uint32_t)sizeof(entry));

    return min_of(min_of(in_pool, block_candidates / ranking_room), max_queries) / 2 * 2;
}

RINGD_FN void *vector_of(const ringd_ctx *ctx, const pass &p, uint32_t query)
{
    return scratch_of(ctx).pool + query * p.vector_bytes;
}

RINGD_FN ranking ranking_of(const ringd_ctx *ctx, const pass &p, uint32_t query)
{
    query_info &info = scratch_of(ctx).infos[query];
    entry *all = (entry *)vector_of(ctx, p, p.queries + p.queries % 2);

    return {all + query * p.ranking_room, info.keep, &info.lock};
}

RINGD_FN bool tag_matches(uint64_t filter, uint64_t tag)
{
    return filter == any_tag || filter == tag;
}

/* For a warp. Whether any query needs the rows' tags. */
RINGD_FN bool has_filter(const ringd_ctx *ctx, const pass &p)
{
    bool found = false;

#pragma unroll 1
    for (uint32_t query = lane_index(ctx); query < p.queries; query += lanes)
        found |= scratch_of(ctx).infos[query].tag != any_tag;
    return lanes_where(found);
}

/* For a warp. Calls visit(i, x) for a query's components, and with zeros up to `Padded`. */
template <uint32_t Padded, class Visit>
RINGD_FN void for_components(const ringd_ctx *ctx, const float *vector, Visit visit)
{
    /* The compiler cannot move loads past the stores of `visit`, so they are grouped here. */
    constexpr uint32_t depth = min_of(divide_up(Padded, lanes), 16);

#pragma unroll 1
    for (uint32_t start = 0; start < Padded; start += depth * lanes) {
        const uint32_t first = start + lane_index(ctx);
        float held[depth];

#pragma unroll
        for (uint32_t j = 0; j < depth; j++)
            held[j] = first + j * lanes < dim ? vector[first + j * lanes] : 0;
#pragma unroll
        for (uint32_t j = 0; j < depth; j++)
            if (first + j * lanes < Padded)
                visit(first + j * lanes, held[j]);
    }
}

constexpr uint32_t piece_elements = sizeof(piece) / sizeof(element);
constexpr uint32_t row_pieces = divide_up(row_bytes, sizeof(piece));

template <class Word>
RINGD_FN piece load_words(const uint8_t *row, size_t at)
{
    Word words[sizeof(piece) / sizeof(Word)];
    piece whole;

#pragma unroll
    for (uint32_t w = 0; w < sizeof(piece) / sizeof(Word); w++)
        words[w] = at + w * sizeof(Word) < row_bytes ? ((const Word *)(row + at))[w] : 0;
    memcpy(&whole, words, sizeof whole);
    return whole;
}

/* Piece `i` of a row that is padded with zeros to `Padded` pieces, in as few loads as it allows. */
template <uint32_t Padded>
RINGD_FN piece load_piece(const element *row, size_t i)
{
    const uint8_t *bytes = (const uint8_t *)row;
    size_t at = i * sizeof(piece);

    if constexpr (row_bytes % 16 == 0)
        return Padded == row_pieces || i < row_pieces ? load_streaming(bytes + at) : piece{};
    else if constexpr (row_bytes % 8 == 0)
        return load_words<uint64_t>(bytes, at);
    else if constexpr (row_bytes % 4 == 0)
        return load_words<uint32_t>(bytes, at);
    else
        return load_words<uint16_t>(bytes, at);
}

/*
 * A warp's tiles of rows. Consecutive tiles go to different blocks, so that a last, partial round
 * is spread over the multiprocessors, and the grid reads one region of memory at a time.
 */
struct tile_range {
    uint32_t tile_rows, tiles;
    uint32_t start, step;       /* in rows, modulo 2^32 */
    uint32_t prefetch_distance; /* in tiles */
};

RINGD_FN uint32_t first_row(const tile_range &range, uint32_t tile)
{
    return range.start + tile * range.step;
}

RINGD_FN void prefetch_tile(const ringd_ctx *ctx, const pass &p, const tile_range &range,
                            uint32_t tile)
{
    uint32_t first = first_row(range, tile);

    if (prefetch_bytes && tile < range.tiles && lane_index(ctx) == 0)
        prefetch(row_at(ctx, first),
                 min_of(min_of(range.tile_rows, p.used - first) * row_bytes, prefetch_bytes));
}

/* Also prefetches the first tiles, so that memory is busy while the queries are read. */
RINGD_FN tile_range start_range(const ringd_ctx *ctx, const pass &p, uint32_t tile_rows)
{
    uint32_t blocks = ringd_block_count(ctx), step = blocks * block_warps * tile_rows;
    uint32_t start = (warp_index(ctx) * blocks + ringd_block_index(ctx)) * tile_rows;
    tile_range range = {tile_rows, start < p.used ? divide_up(p.used - start, step) : 0, start,
                        step, max(min_of(prefetch_bytes / (tile_rows * row_bytes), 4), 1u)};

    if (alternate_direction && scratch_of(ctx).passes % 2) {
        range.start = first_row(range, range.tiles - 1);
        range.step = 0 - step;
    }
    for (uint32_t tile = 0; tile < range.prefetch_distance; tile++)
        prefetch_tile(ctx, p, range, tile);
    return range;
}

} // namespace search
