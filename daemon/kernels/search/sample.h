/*
 * Starting the rankings from a bar that the whole grid has found. Left to itself, each block would
 * insert a hundred rows for every query on its way to a bar that is still low, and with many
 * queries that costs more than reading the matrix.
 *
 * So the blocks first note their best among a few tiles. Dealt into `keep` classes, each class's
 * best is another row, so `keep` rows are as good as the least of those, and no worse row counts.
 */
#pragma once

#include "pass.h"

namespace search
{

constexpr uint32_t most_sample_tiles = 3;

/* The same for every warp, and none has fewer tiles than this. */
RINGD_FN uint32_t sample_tiles(const ringd_ctx *ctx, const pass &p, const route &way)
{
    uint32_t rounds = p.used / (ringd_block_count(ctx) * block_warps * way.tile_rows);

    return p.ranking_room > ringd_block_count(ctx) ? 0 : least(rounds / 2, most_sample_tiles);
}

RINGD_FN void note_sample(const ringd_ctx *ctx, uint32_t query, float merit)
{
    ringd_atomic_max(&desk_of(ctx).askers[query].sample, (uint32_t)(make_entry(merit, 0) >> 32));
}

/* Collective. Fills each ranking with an entry of no row, which the sampled rows will all beat. */
RINGD_FN void raise_bars(const ringd_ctx *ctx, const pass &p)
{
    ringd_ctx block = ringd_block(ctx);
    const uint32_t blocks = ringd_block_count(ctx);
    uint32_t *samples = work_of(ctx).samples;
    asker *askers = desk_of(ctx).askers;

    ringd_sync(&block);
    RINGD_FOR (&block, query, p.queries) {
        samples[query * blocks + ringd_block_index(ctx)] = askers[query].sample;
        askers[query].sample = ~0u;
    }
    ringd_sync(ctx);
#pragma unroll 1
    RINGD_FOR (&block, i, p.queries * p.ranking_room) {
        const uint32_t query = i / p.ranking_room, keep = askers[query].keep;
        uint32_t best = 0;

#pragma unroll 8
        for (uint32_t b = i % p.ranking_room % keep; b < blocks; b += keep)
            best = max(best, samples[query * blocks + b]);
        ringd_atomic_min(&askers[query].sample, best);
    }
    ringd_sync(&block);
#pragma unroll 1
    RINGD_FOR (&block, i, p.queries * p.ranking_room) {
        const uint32_t query = i / p.ranking_room;

        if (askers[query].k)
            ranking_of(ctx, p, query).entries[i % p.ranking_room] = (entry)askers[query].sample
                                                                    << 32;
    }
    ringd_sync(&block);
}

} // namespace search
