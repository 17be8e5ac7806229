/*
 * One query in the hands of one team: reading it, scoring its candidates, and replying. All here is
 * collective, and ends with a barrier.
 */
#pragma once

#include "bounds.h"
#include "exact.h"
#include "filter.h"

namespace search
{

/* In scratch, with its ranking's entries after it. */
struct query_state {
    alignas(16) float vector[components];
    const query_request *in;
    uint64_t *reply_ids;
    float *reply_scores;
    query_terms terms;
    int status;
    bool boundable;  /* its values are small enough */
    bool bounded;    /* a scan of the narrow copy gives its candidates */
    bool guessed;    /* its threshold came from a sample, and may prove too high */
    uint32_t share;  /* of `probed_rows`, those that match its filter */
    uint32_t listed; /* the length of its list, once all blocks have added to it */
    ranking best;
};

/* The most queries that are worked on together. */
constexpr uint32_t max_queries = 256;

constexpr uint32_t pool_bytes = (RINGD_SCRATCH_BYTES - 4 * max_queries) / 128 * 128;

struct block_scratch {
    alignas(16) uint8_t pool[pool_bytes];
    uint16_t waiting[max_queries]; /* places in the batch, the same in every block */
    uint32_t waiting_count;
    alignas(16) uint8_t spare[256];
};

RINGD_FN block_scratch &scratch_of(const ringd_ctx *ctx)
{
    return *(block_scratch *)ringd_scratch(ctx);
}

RINGD_FN bool is_valid_k(uint32_t k)
{
    return k >= 1 && k <= max_k;
}

/* Scales a query to length 1. Each warp sums all of it, so that any team gets the same bits. */
RINGD_FN void normalise(team t, float *vector, float largest)
{
    float squares = 0;

    SEARCH_FOR(t, i, dim)
    vector[i] /= largest;
    sync(t);
#pragma unroll 8
    SEARCH_FOR(warp_of(t), i, dim)
    squares = fmaf(vector[i], vector[i], squares);

    const float shrink = rsqrtf(team_sum(warp_of(t), squares));

    sync(t);
    SEARCH_FOR(t, i, dim)
    vector[i] *= shrink;
}

/* Copies and checks a request, and starts an empty ranking. */
SEARCH_OUTLINED void read_query(team t, query_state &q, const query_request *in, uint32_t room)
{
    const uint32_t k = in->k;
    uint32_t top = 0;

    SEARCH_IN_SCRATCH(&q);
    for_loaded<min_of(divide_up(components, lanes), 12)>(
        t, components, [&](uint32_t i) { return i < dim ? in->vector[i] : 0; },
        [&](uint32_t i, float x) {
            q.vector[i] = x;
            top = max(top, magnitude_bits(x));
        });

    const float largest = __uint_as_float(team_max(t, top));
    const int status = !is_finite(largest)                  ? not_finite
                       : largest > query_max                ? query_too_large
                       : largest > 0 && largest < query_min ? query_too_small
                       : !is_valid_k(k)                     ? bad_k
                                                            : check_filter(in);

    if (by_cosine && !status && largest > 0)
        normalise(t, q.vector, largest);
    if (t.rank == 0) {
        q.in = in;
        q.status = status;
        q.boundable = !status && (by_cosine || largest <= largest_bounded);
        q.bounded = q.guessed = false;
        q.best.threshold = no_entry;
        q.best.count = q.best.scored = 0;
        q.best.room = room;
        q.best.k = k;
    }
    sync(t);
}

/* Gives the candidates their exact values. */
SEARCH_OUTLINED void score_candidates(team t, query_state &q, stored_rows rows)
{
    ranking &r = q.best;

    SEARCH_IN_SCRATCH(&q);
    score_entries(t, rows, q.vector, entries_of(r) + r.scored, r.count - r.scored);
    sync(t);
}

/* Scores the candidates, and keeps the best. */
RINGD_FN void settle(const ringd_ctx *ctx, team t, query_state &q)
{
    if (q.best.scored == q.best.count)
        return sync(t);
    score_candidates(t, q, stored_rows_of(ctx));
    trim(t, q.best);
}

/* The places that one thread looks at in each step of offer_rows(). */
constexpr uint32_t offer_depth = 8;

/*
 * Offers a ranking the rows at `count` places. choose(rows), given `offer_depth` places or no_row,
 * puts there the rows that it wants, or no_row. The last candidates are left unscored.
 */
template <class Choose>
RINGD_FN void offer_rows(const ringd_ctx *ctx, team t, query_state &q, uint32_t count,
                         Choose choose)
{
    ranking &r = q.best;
    const uint32_t span = min_of(offer_depth * t.size, r.room - kept_for(r.k));

#pragma unroll 1
    for (uint32_t first = 0; first < count; first += span) {
        const uint32_t places = min_of(span, count - first);
        uint32_t rows[offer_depth];

        if (r.count + places > r.room)
            settle(ctx, t, q);
#pragma unroll
        for (uint32_t i = 0; i < offer_depth; i++)
            rows[i] = t.rank + i * t.size < places ? first + t.rank + i * t.size : no_row;
        choose(rows);
        sync(t);
#pragma unroll
        for (uint32_t i = 0; i < offer_depth; i++)
            if (rows[i] != no_row)
                add_entry(r, entry_of(~0u, rows[i]));
        sync(t);
        report_step(ctx, first / offer_depth);
    }
}

/* Replies with the best of a ranking: exact entries, at most `sort_depth` for each thread. */
SEARCH_OUTLINED bool send_reply(team t, query_state &q, const uint64_t *ids, query_reply *out)
{
    SEARCH_IN_SCRATCH(&q);

    const entry *entries = entries_of(q.best);
    const uint32_t count = min_of(q.best.count, q.best.k);

    /* The last thread has the least to do with sorting. */
    if (t.rank + 1 == t.size) {
        q.reply_ids = RINGD_RESERVE_ALONE(out, ids, count);
        q.reply_scores = RINGD_RESERVE_ALONE(out, scores, count);
    }

    const binning bins = sort_into_bins(t, q.best);
    uint64_t *reply_ids = q.reply_ids;
    float *reply_scores = q.reply_scores;
    const bool fits = reply_ids && reply_scores;

    for_loaded<4>(
        t, fits ? end_of_best(q.best, bins) : 0,
        [&](uint32_t i) { return ids[row_of(entries[i])]; },
        [&](uint32_t i, uint64_t id) {
            const uint32_t place = place_of(q.best, bins, entries[i]);

            if (place < count) {
                reply_ids[place] = id;
                reply_scores[place] = score_of(entries[i]);
            }
        });
    sync(t);
    return fits;
}

RINGD_FN void answer_query(const ringd_ctx *ctx, team t, query_state &q, query_batch batch,
                           uint32_t message)
{
    int status = q.status;

    if (!status && !send_reply(t, q, RINGD_STATE(ctx, ids), RINGD_OUT(batch, message)))
        status = RINGD_E_TOO_BIG;
    if (status && t.rank == 0)
        RINGD_FAIL(batch, message, status);
}

} // namespace search
