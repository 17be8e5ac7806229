/*
 * Answering a batch of queries. In a pass, each block ranks its share of the rows for as many
 * queries as its scratch holds; then, after one barrier, a block for each query merges the
 * rankings. Every score that is returned is the direct scan's, so batching changes no answer.
 */
#pragma once

#include "direct.h"
#include "tensor.h"

namespace search
{

/* What the pool holds once a block has written its rankings to device memory. */
struct merge_area {
    alignas(16) float query[direct_scan::components];
    entry block_bests[RINGD_GRID_BLOCKS];
    entry best[shortlist_size(max_k)], rescored[shortlist_size(max_k)];
    uint64_t ids[max_k];
    uint64_t *reply_ids;
    float *reply_scores;
};

static_assert(sizeof(merge_area) <= pool_bytes &&
                  queries_that_fit(direct_scan::vector_bytes, max_k),
              "shared_memory_bytes is too small for this dim");

RINGD_FN merge_area &merge_area_of(const ringd_ctx *ctx)
{
    return *(merge_area *)scratch_of(ctx).pool;
}

/* Where a block writes its ranking for the merge, best first. */
RINGD_FN entry *candidates_of(const ringd_ctx *ctx, const pass &p, uint32_t query, uint32_t block)
{
    return work_of(ctx).candidates + (query * ringd_block_count(ctx) + block) * p.ranking_room;
}

RINGD_FN bool is_valid_k(uint32_t k)
{
    return k >= 1 && k <= max_k;
}

/* For a warp. Makes a message one of the pass's queries. */
template <class Scan>
RINGD_FN void add_query(const ringd_ctx *ctx, const pass &p, uint32_t query, query_batch batch,
                        uint32_t message)
{
    ringd_ctx warp = ringd_warp(ctx);
    const query_request *in = RINGD_IN(batch, message);
    query_info info = {0, 0, 0, 0, in->tag, RINGD_OUT(batch, message), message, in->k, 1};

    if (Scan::prepare(ctx, p, query, in->vector, info) && is_valid_k(info.k))
        info.keep = Scan::keep_for(info.k);
    else
        info.k = 0;
    RINGD_ONCE (&warp)
        scratch_of(ctx).infos[query] = info;
#pragma unroll 1
    RINGD_FOR (&warp, i, info.keep)
        ranking_of(ctx, p, query).entries[i] = info.k ? no_entry : max_entry;
}

/*
 * For a block, and a barrier. Merges all blocks' rankings into `best`. It ranks each block's best
 * entry first, which raises the threshold so far that few of their other entries get in.
 */
RINGD_FN void merge(const ringd_ctx *ctx, const pass &p, uint32_t query, const ranking &best)
{
    ringd_ctx block = ringd_block(ctx);
    entry *block_bests = merge_area_of(ctx).block_bests;
    const uint32_t blocks = ringd_block_count(ctx);

#pragma unroll 1
    RINGD_FOR (&block, b, blocks)
        block_bests[b] = *candidates_of(ctx, p, query, b);
    rank_all(&block, best, block_bests, blocks);
    for (uint32_t first = warp_index(ctx) * lanes; first < blocks; first += block_threads) {
        uint32_t b = first + lane_index(ctx);

        for (uint32_t n = 1; n < best.size; n++)
            if (!offer(ctx, best, b < blocks ? candidates_of(ctx, p, query, b)[n] : no_entry))
                break;
    }
    ringd_sync(&block);
}

/*
 * For a block. Ranks a shortlist by its exact scores. Rows outside it are bounded by its lowest
 * upper bound, so this returns false if the k-th exact score is below that.
 */
RINGD_FN bool rescore_shortlist(const ringd_ctx *ctx, query_batch batch, const query_info &info,
                                const ranking &best)
{
    ringd_ctx block = ringd_block(ctx);
    merge_area &m = merge_area_of(ctx);
    const entry lowest_bound = threshold_of(best);

    if (warp_index(ctx) == 0)
        direct_scan::copy_query(ctx, RINGD_IN(batch, info.message)->vector, m.query);
    ringd_sync(&block);
    direct_scan::rescore(ctx, m.query, best.entries, best.size, m.rescored);
    ringd_sync(&block);
    rank_all(&block, best, m.rescored, best.size);
    return nth_best(best, info.k - 1) >= lowest_bound;
}

/* For a block. The thread with the last row makes room in the reply while the ids are loading. */
RINGD_FN void reply(const ringd_ctx *ctx, query_batch batch, const query_info &info,
                    const ranking &best)
{
    ringd_ctx block = ringd_block(ctx);
    merge_area &m = merge_area_of(ctx);

    RINGD_FOR (&block, n, info.k) {
        if (nth_best(best, n) == no_entry)
            break;

        uint64_t id = RINGD_STATE(ctx, ids)[row_of(nth_best(best, n))];

        if (n + 1 == info.k || nth_best(best, n + 1) == no_entry) {
            query_reply *out = info.out;
            uint64_t *ids = RINGD_RESERVE_ALONE(out, ids, n + 1);
            float *scores = RINGD_RESERVE_ALONE(out, scores, n + 1);

            m.reply_ids = ids;
            m.reply_scores = scores;
        }
        m.ids[n] = id;
    }
    ringd_sync(&block);
    RINGD_FOR (&block, n, info.k) {
        if (nth_best(best, n) == no_entry)
            break;
        if (m.reply_ids && m.reply_scores) {
            m.reply_ids[n] = m.ids[n];
            m.reply_scores[n] = score_of(nth_best(best, n));
        } else {
            RINGD_FAIL(batch, info.message, RINGD_E_TOO_BIG);
        }
    }
}

/* For a block. Answers a query, or leaves it to the direct scan. */
template <class Scan>
RINGD_FN void finish_query(const ringd_ctx *ctx, const pass &p, uint32_t query, query_batch batch)
{
    ringd_ctx block = ringd_block(ctx);
    workspace &work = work_of(ctx);
    query_info &info = scratch_of(ctx).infos[query];
    const ranking best = {merge_area_of(ctx).best, info.keep, &info.lock};

    if (info.k) {
        merge(ctx, p, query, best);
        if (Scan::exact || rescore_shortlist(ctx, batch, info, best)) {
            reply(ctx, batch, info, best);
            return;
        }
    }
    RINGD_ONCE (&block) {
        if (Scan::exact)
            RINGD_FAIL(batch, info.message, info.status ? info.status : bad_k);
        else
            work.retries[ringd_atomic_add(&work.retry_count, 1)] = info.message;
    }
}

/* Collective. Takes `count` messages of the batch, the i-th being message_at(i), pass by pass. */
template <class Scan, class MessageAt>
RINGD_FN void run_passes(const ringd_ctx *ctx, query_batch batch, uint32_t count,
                         uint32_t ranking_room, MessageAt message_at)
{
    ringd_ctx block = ringd_block(ctx), warp = ringd_warp(ctx);
    const uint32_t width = queries_that_fit(Scan::vector_bytes, ranking_room);

    for (uint32_t first = 0; first < count; first += width) {
        const pass p = {min_of(count - first, width), Scan::vector_bytes, ranking_room,
                        rows_used(ctx)};

        if (first)
            ringd_sync(ctx); /* the last pass's candidates have been read */

        const tile_range range = start_range(ctx, p, Scan::tile_rows);

        for (uint32_t query = warp_index(ctx); query < p.queries; query += block_warps)
            add_query<Scan>(ctx, p, query, batch, message_at(first + query));
        ringd_sync(&block);
        Scan::run(ctx, p, range);
        ringd_sync(&block);

        for (uint32_t query = warp_index(ctx); query < p.queries; query += block_warps) {
            const ranking own = ranking_of(ctx, p, query);

#pragma unroll 1
            RINGD_FOR (&warp, n, own.size)
                candidates_of(ctx, p, query, ringd_block_index(ctx))[n] = nth_best(own, n);
        }
        RINGD_ONCE (&block)
            scratch_of(ctx).passes++;
        ringd_sync(ctx);

        for (uint32_t query = ringd_block_index(ctx); query < p.queries;
             query += ringd_block_count(ctx)) {
            finish_query<Scan>(ctx, p, query, batch);
            ringd_sync(&block);
        }
    }
}

/* Collective, and a barrier. Returns how many queries it has left in the workspace's `retries`. */
template <class Scan>
RINGD_FN uint32_t answer_from_shortlists(const ringd_ctx *ctx, query_batch batch)
{
    ringd_ctx warp = ringd_warp(ctx);
    uint32_t k = 1;

    RINGD_ONCE (ctx)
        work_of(ctx).retry_count = 0;
#pragma unroll 1
    RINGD_FOR (&warp, i, batch.count)
        k = max(k, min_of(RINGD_IN(batch, i)->k, max_k));
    run_passes<Scan>(ctx, batch, batch.count, Scan::keep_for(ringd_max(&warp, k)),
                     [](uint32_t i) { return i; });
    ringd_sync(ctx);
    return work_of(ctx).retry_count;
}

/* Collective. */
RINGD_FN void answer(const ringd_ctx *ctx, query_batch batch)
{
    const bool many = has_tensor_scan && batch.count >= tensor_min_queries;
    uint32_t left = batch.count;

    if constexpr (has_tensor_scan)
        if (many)
            left = answer_from_shortlists<tensor_scan>(ctx, batch);
    run_passes<direct_scan>(ctx, batch, left, max_k,
                            [&](uint32_t i) { return many ? work_of(ctx).retries[i] : i; });
}

} // namespace search
