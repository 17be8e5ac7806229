/*
 * Gives the rankings a starting threshold from a sample of the rows. From an empty ranking, each
 * block would insert a hundred rows for every query and still have a low threshold, and with many
 * queries that costs more than reading the matrix.
 *
 * So each block first notes its best value among a few tiles. The blocks are divided into `keep`
 * classes. Each class's best is a different row, so at least `keep` rows reach the lowest of those
 * values, and no row below it can be in the answer.
 */
#pragma once

#include "pass.h"

namespace search
{

constexpr uint32_t max_sample_tiles = 3;

/* How many tiles each warp samples. It is the same for all, and none has fewer tiles than this. */
RINGD_FN uint32_t sample_tiles(const ringd_ctx *ctx, const pass &p, const tile_range &range)
{
    uint32_t rounds = p.used / (ringd_block_count(ctx) * block_warps * range.tile_rows);

    return p.ranking_room > ringd_block_count(ctx) ? 0 : min_of(rounds / 2, max_sample_tiles);
}

RINGD_FN void note_sample(const ringd_ctx *ctx, uint32_t query, float value)
{
    ringd_atomic_max(&scratch_of(ctx).infos[query].sample, (uint32_t)(make_entry(value, 0) >> 32));
}

/* Collective. Fills each ranking with placeholder entries at the starting threshold. */
RINGD_FN void seed_thresholds(const ringd_ctx *ctx, const pass &p)
{
    ringd_ctx block = ringd_block(ctx);
    const uint32_t blocks = ringd_block_count(ctx);
    uint32_t *samples = work_of(ctx).samples;
    query_info *infos = scratch_of(ctx).infos;

    ringd_sync(&block);
    RINGD_FOR (&block, query, p.queries) {
        samples[query * blocks + ringd_block_index(ctx)] = infos[query].sample;
        infos[query].sample = ~0u;
    }
    ringd_sync(ctx);
#pragma unroll 1
    RINGD_FOR (&block, i, p.queries * p.ranking_room) {
        const uint32_t query = i / p.ranking_room, keep = infos[query].keep;
        uint32_t best = 0;

#pragma unroll 8
        for (uint32_t b = i % p.ranking_room % keep; b < blocks; b += keep)
            best = max(best, samples[query * blocks + b]);
        ringd_atomic_min(&infos[query].sample, best);
    }
    ringd_sync(&block);
#pragma unroll 1
    RINGD_FOR (&block, i, p.queries * p.ranking_room) {
        const uint32_t query = i / p.ranking_room;

        if (infos[query].k)
            ranking_of(ctx, p, query).entries[i % p.ranking_room] = (entry)infos[query].sample
                                                                    << 32;
    }
    ringd_sync(&block);
}

} // namespace search
