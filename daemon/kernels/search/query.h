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

/* What the pool holds once a block has handed in its rankings. */
struct merging {
    alignas(16) float query[direct_scan::components];
    entry leaders[RINGD_GRID_BLOCKS];
    entry best[with_spares(max_k)], rescored[with_spares(max_k)];
    uint64_t ids[max_k];
    uint64_t *reply_ids;
    float *reply_scores;
};

static_assert(sizeof(merging) <= pool_bytes && queries_that_fit(direct_scan::vector_bytes, max_k),
              "shared_memory_bytes is too small for this dim");

RINGD_FN merging &merging_of(const ringd_ctx *ctx)
{
    return *(merging *)desk_of(ctx).pool;
}

/* Where a block hands in its ranking, best first. */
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
RINGD_FN void seat(const ringd_ctx *ctx, const pass &p, uint32_t query, query_batch batch,
                   uint32_t message)
{
    ringd_ctx warp = ringd_warp(ctx);
    const query_request *in = RINGD_IN(batch, message);
    asker who = {0, 0, 0, 0, in->tag, RINGD_OUT(batch, message), message, in->k, 1};

    if (Scan::prepare(ctx, p, query, in->vector, who) && is_valid_k(who.k))
        who.keep = Scan::keep_for(who.k);
    else
        who.k = 0;
    RINGD_ONCE (&warp)
        desk_of(ctx).askers[query] = who;
#pragma unroll 1
    RINGD_FOR (&warp, i, who.keep)
        ranking_of(ctx, p, query).entries[i] = who.k ? no_entry : unbeatable;
}

/*
 * For a block, and a barrier. Once the leaders of all rankings are ranked, the bar is so high that
 * few rankings have anything more to offer.
 */
RINGD_FN void merge(const ringd_ctx *ctx, const pass &p, uint32_t query, const ranking &best)
{
    ringd_ctx block = ringd_block(ctx);
    entry *leaders = merging_of(ctx).leaders;
    const uint32_t blocks = ringd_block_count(ctx);

#pragma unroll 1
    RINGD_FOR (&block, b, blocks)
        leaders[b] = *candidates_of(ctx, p, query, b);
    rank_all(&block, best, leaders, blocks);
    for (uint32_t first = warp_index(ctx) * lanes; first < blocks; first += block_threads) {
        uint32_t b = first + lane_index(ctx);

        for (uint32_t n = 1; n < best.size; n++)
            if (!offer(ctx, best, b < blocks ? candidates_of(ctx, p, query, b)[n] : no_entry))
                break;
    }
    ringd_sync(&block);
}

/*
 * For a block. Ranks a shortlist by its true scores. False if a row that is not on it might be
 * among the first k: none has a ceiling above the shortlist's lowest.
 */
RINGD_FN bool settle(const ringd_ctx *ctx, query_batch batch, const asker &who, const ranking &best)
{
    ringd_ctx block = ringd_block(ctx);
    merging &m = merging_of(ctx);
    const entry lowest_ceiling = bar_of(best);

    if (warp_index(ctx) == 0)
        direct_scan::copy_query(ctx, RINGD_IN(batch, who.message)->vector, m.query);
    ringd_sync(&block);
    direct_scan::rescore(ctx, m.query, best.entries, best.size, m.rescored);
    ringd_sync(&block);
    rank_all(&block, best, m.rescored, best.size);
    return nth_best(best, who.k - 1) >= lowest_ceiling;
}

/* For a block. The thread with the last row makes room in the reply while the ids are loading. */
RINGD_FN void reply(const ringd_ctx *ctx, query_batch batch, const asker &who, const ranking &best)
{
    ringd_ctx block = ringd_block(ctx);
    merging &m = merging_of(ctx);

    RINGD_FOR (&block, n, who.k) {
        if (nth_best(best, n) == no_entry)
            break;

        uint64_t id = RINGD_STATE(ctx, ids)[row_of(nth_best(best, n))];

        if (n + 1 == who.k || nth_best(best, n + 1) == no_entry) {
            query_reply *out = who.out;
            uint64_t *ids = RINGD_RESERVE_ALONE(out, ids, n + 1);
            float *scores = RINGD_RESERVE_ALONE(out, scores, n + 1);

            m.reply_ids = ids;
            m.reply_scores = scores;
        }
        m.ids[n] = id;
    }
    ringd_sync(&block);
    RINGD_FOR (&block, n, who.k) {
        if (nth_best(best, n) == no_entry)
            break;
        if (m.reply_ids && m.reply_scores) {
            m.reply_ids[n] = m.ids[n];
            m.reply_scores[n] = score_of(nth_best(best, n));
        } else {
            RINGD_FAIL(batch, who.message, RINGD_E_TOO_BIG);
        }
    }
}

/* For a block. Answers a query, or leaves it to the direct scan. */
template <class Scan>
RINGD_FN void conclude(const ringd_ctx *ctx, const pass &p, uint32_t query, query_batch batch)
{
    ringd_ctx block = ringd_block(ctx);
    workspace &work = work_of(ctx);
    asker &who = desk_of(ctx).askers[query];
    const ranking best = {merging_of(ctx).best, who.keep, &who.lock};

    if (who.k) {
        merge(ctx, p, query, best);
        if (Scan::exact || settle(ctx, batch, who, best)) {
            reply(ctx, batch, who, best);
            return;
        }
    }
    RINGD_ONCE (&block) {
        if (Scan::exact)
            RINGD_FAIL(batch, who.message, who.refusal ? who.refusal : bad_k);
        else
            work.retries[ringd_atomic_add(&work.retry_count, 1)] = who.message;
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
        const pass p = {least(count - first, width), Scan::vector_bytes, ranking_room,
                        rows_used(ctx)};

        if (first)
            ringd_sync(ctx); /* the last pass's candidates have been read */

        const route way = set_out(ctx, p, Scan::tile_rows);

        for (uint32_t query = warp_index(ctx); query < p.queries; query += block_warps)
            seat<Scan>(ctx, p, query, batch, message_at(first + query));
        ringd_sync(&block);
        Scan::run(ctx, p, way);
        ringd_sync(&block);

        for (uint32_t query = warp_index(ctx); query < p.queries; query += block_warps) {
            const ranking own = ranking_of(ctx, p, query);

#pragma unroll 1
            RINGD_FOR (&warp, n, own.size)
                candidates_of(ctx, p, query, ringd_block_index(ctx))[n] = nth_best(own, n);
        }
        RINGD_ONCE (&block)
            desk_of(ctx).passes++;
        ringd_sync(ctx);

        for (uint32_t query = ringd_block_index(ctx); query < p.queries;
             query += ringd_block_count(ctx)) {
            conclude<Scan>(ctx, p, query, batch);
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
        k = max(k, least(RINGD_IN(batch, i)->k, max_k));
    run_passes<Scan>(ctx, batch, batch.count, Scan::keep_for(ringd_max(&warp, k)),
                     [](uint32_t i) { return i; });
    ringd_sync(ctx);
    return work_of(ctx).retry_count;
}

/* Collective. */
RINGD_FN void answer(const ringd_ctx *ctx, query_batch batch)
{
    const bool many = has_tensor_scan && batch.count >= tensor_least_queries;
    uint32_t left = batch.count;

    if constexpr (has_tensor_scan)
        if (many)
            left = answer_from_shortlists<tensor_scan>(ctx, batch);
    run_passes<direct_scan>(ctx, batch, left, max_k,
                            [&](uint32_t i) { return many ? work_of(ctx).retries[i] : i; });
}

} // namespace search
