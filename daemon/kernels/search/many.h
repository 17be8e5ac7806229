/*
 * A pass for many queries, with a grid barrier after each step:
 *
 *   1. Round the queries.
 *   2. Scan a sample of the rows.
 *   3. Guess a threshold for each query. If the narrow copy's bounds would leave too many rows to
 *      score, start again with the rows as they are stored.
 *   4. Scan all rows, and list those whose upper bound reaches the threshold.
 *   5. For each query, score the best of its list. That gives a higher threshold, which is certain;
 *      score the others that reach it, and reply.
 *
 * A query that this does not suit, or whose list overflows, or whose guess proves too high, is left
 * to few.h.
 */
#pragma once

#include "few.h"
#include "tensor_scan.h"

namespace search
{

/* For shorter rows a stage would be mostly padding. */
constexpr bool has_stored_scan = can_multiply_stored && dim >= 16;
constexpr bool has_tensor_scan = has_narrow_copy || has_stored_scan;

constexpr uint32_t max_sample_classes = 8192;

/* The start of the workspace. The queries' codes follow, and then their lists. */
struct alignas(128) many_work {
    query_terms terms[max_queries];
    const query_request *filters[max_queries];
    float thresholds[max_queries]; /* less the offset; infinite for a query that is given up */
    float waste[max_queries];      /* about how many rows the narrow copy makes it score in vain */
    uint32_t lengths[max_queries];
};

constexpr uint32_t set_code_bytes = stored_form::chunks * sizeof(stage::queries);

struct many_pass {
    uint32_t first, count; /* in the batch */
    uint32_t sets, list_room;
    uint32_t sample_tiles, sample_step;
    bool narrow;
};

RINGD_FN many_work &many_work_of(const ringd_ctx *ctx)
{
    return *(many_work *)ringd_workspace(ctx);
}

RINGD_FN uint8_t *set_codes(const ringd_ctx *ctx, uint32_t set)
{
    return ringd_workspace(ctx) + sizeof(many_work) + set * set_code_bytes;
}

RINGD_FN entry *list_of(const ringd_ctx *ctx, const many_pass &p, uint32_t i)
{
    return (entry *)set_codes(ctx, p.sets) + i * p.list_room;
}

RINGD_FN uint32_t list_entries(uint32_t sets)
{
    return (workspace_bytes - sizeof(many_work) - sets * set_code_bytes) / sizeof(entry);
}

static_assert(sizeof(many_work) + 2 * set_code_bytes +
                      min_of(capacity + 128, 12 * max_k) * sizeof(entry) <=
                  workspace_bytes,
              "the workspace is too small");

/* Takes as many of `count` queries as leave their lists room. */
RINGD_FN many_pass plan_many(const ringd_ctx *ctx, const batch_facts &facts, uint32_t first,
                             uint32_t count)
{
    const uint32_t blocks = block_count(ctx), tiles = divide_up(facts.used, stage_rows);
    const uint32_t whole = tiles * stage_rows;

    /* With few more classes than k, a guess rules out little. */
    const uint32_t wanted = 12 * facts.k > whole ? whole : min_of(whole, 768 + 3 * facts.k);
    const uint32_t most = min_of(list_entries(2) / wanted, blocks * set_queries);
    many_pass p = {first, divide_up(count, divide_up(count, most))};

    p.sets = divide_up(p.count, set_queries);
    p.list_room = min_of(list_entries(p.sets) / p.count, whole);
    p.sample_tiles = min_of(min_of(max(tiles / 32, blocks / p.sets), tiles),
                            min_of(p.list_room, max_sample_classes) / stage_classes);
    if (p.sample_tiles > blocks / p.sets)
        p.sample_tiles -= p.sample_tiles % (blocks / p.sets);
    p.sample_step = tiles / p.sample_tiles;

    /* The narrow copy makes a query score some 2k rows or more, where the stored form needs k. */
    p.narrow =
        has_narrow_copy && (!has_stored_scan || facts.k * p.count < 2ull * facts.used * p.sets);
    return p;
}

/*
 * Collective for the grid, and a barrier. Calls work(t, q, room, i) with a team for each query. The
 * teams are warps if each block has several queries, and a ranking of `least_room` fits.
 */
template <class Work>
RINGD_FN void share_queries(const ringd_ctx *ctx, const many_pass &p, uint32_t least_room,
                            Work work)
{
    constexpr uint32_t warp_bytes = pool_bytes / block_warps;
    const uint32_t blocks = block_count(ctx);
    const bool by_warps =
        p.count > 2 * blocks && sizeof(query_state) + least_room * sizeof(entry) <= warp_bytes;
    const uint32_t own = by_warps ? warp_index(ctx) : 0, bytes = by_warps ? warp_bytes : pool_bytes;
    const team t = by_warps ? warp_of(block_team(ctx)) : block_team(ctx);

#pragma unroll 1
    for (uint32_t i = own * blocks + ringd_block_index(ctx); i < p.count;
         i += by_warps ? blocks * block_warps : blocks) {
        work(t, *(query_state *)(scratch_of(ctx).pool + own * warp_bytes),
             (uint32_t)((bytes - sizeof(query_state)) / sizeof(entry)), i);
        sync(t);
    }
    ringd_sync(ctx);
}

RINGD_FN void round_queries(const ringd_ctx *ctx, query_batch batch, const many_pass &p)
{
    many_work &work = many_work_of(ctx);

    share_queries(ctx, p, 0, [&](team t, query_state &q, uint32_t room, uint32_t i) {
        const query_request *in = RINGD_IN(batch, p.first + i);
        uint8_t *codes = set_codes(ctx, i / set_queries);
        auto store = [&](uint32_t word, uint32_t bits) {
            *(uint32_t *)(codes + set_word_place(i % set_queries, word)) = bits;
        };
        query_terms terms = {};

        read_query(t, q, in, room);
        if (q.boundable)
            terms = p.narrow ? round_query<narrow_form>(t, q.vector, summary_of(ctx), store)
                             : round_query<stored_form>(t, q.vector, summary_of(ctx), store);
        if (t.rank == 0) {
            work.terms[i] = terms;
            work.filters[i] = q.boundable && has_filter(in) ? in : nullptr;
            work.thresholds[i] = q.boundable ? -INFINITY : INFINITY;
            work.waste[i] = 0;
            work.lengths[i] = 0;
        }
    });
}

/* Collective for the grid, and a barrier. */
RINGD_FN void scan_rows(const ringd_ctx *ctx, const batch_facts &facts, const many_pass &p,
                        bool sampling)
{
    const team block = block_team(ctx);
    const uint32_t set = ringd_block_index(ctx) % p.sets, first = set * set_queries;
    const uint32_t queries = min_of(p.count - first, set_queries);
    const uint32_t tiles = sampling ? p.sample_tiles : divide_up(facts.used, stage_rows);
    const uint32_t own = ringd_block_index(ctx) / p.sets, sharers = block_count(ctx) / p.sets;
    many_work &work = many_work_of(ctx);
    uint8_t *pool = scratch_of(ctx).pool;
    scan_scratch &scratch = *(scan_scratch *)(pool + (0 - shared_address(pool)) % chunk_bytes);
    scan_job &job = *(scan_job *)scratch_of(ctx).spare;

    const float likely = p.narrow ? likely_part<narrow_form>() : likely_part<stored_form>();

    static_assert(sizeof job <= sizeof scratch_of(ctx).spare, "its place in scratch");
    SEARCH_FOR(block, i, set_queries)
    {
        const query_terms &q = work.terms[first + i];

        scratch.terms[i] = {q.scale, q.weight, q.slack * (sampling ? -likely : 1),
                            i < queries ? work.thresholds[first + i] : INFINITY};
    }
    if (block.rank == 0)
        job = {p.narrow ? group_at(ctx, 0) : (const uint8_t *)row_at(ctx, 0),
               RINGD_STATE(ctx, norms),
               set_codes(ctx, set),
               list_of(ctx, p, first),
               work.lengths + first,
               facts.filtered ? work.filters + first : nullptr,
               columns_of(ctx),
               facts.used,
               queries,
               p.list_room,
               own < sharers ? own : tiles,
               sharers,
               tiles,
               sampling ? p.sample_step : 1,
               sampling};
    sync(block);
    if constexpr (has_narrow_copy)
        if (p.narrow)
            scan_set<narrow_form>(job, scratch, block.rank);
    if constexpr (has_stored_scan)
        if (!p.narrow)
            scan_set<stored_form>(job, scratch, block.rank);
    ringd_sync(ctx);
}

/* Collective. Sets a query's threshold and waste from its sample, or gives it up. */
RINGD_FN void guess_threshold(const ringd_ctx *ctx, team t, const batch_facts &facts,
                              const many_pass &p, ranking &r, uint32_t i, uint32_t k)
{
    many_work &work = many_work_of(ctx);
    const query_request *filter = work.filters[i];
    const query_terms terms = work.terms[i];
    const uint32_t count = p.sample_tiles * stage_classes;
    const float used = (float)facts.used, share = fminf(1, (float)(count * class_rows) / used);
    const uint32_t rank = sample_rank(k, share);
    entry *classes = list_of(ctx, p, i);
    float threshold = -INFINITY, listed = used;
    uint32_t passing = 0;

    if (filter) {
#pragma unroll 4
        SEARCH_FOR(t, n, count)
        if (classes[n] != no_entry && !matches(columns_of(ctx), filter, row_of(classes[n])))
            classes[n] = no_entry;
        sync(t);
    }

    const entry cut = find_cut(t, r.bins, classes, count, rank, rank + rank / 8 + 1);

    if (cut != no_entry) {
        const float slack = terms.slack * summary_of(ctx).mean_radius;
        const entry least =
            p.narrow ? threshold_at(value_of(cut) - slack * (1 + likely_part<narrow_form>())) : cut;

        threshold = value_of(cut) - 2 * terms.widening;
        for_loaded<8>(
            t, count, [&](uint32_t n) { return classes[n]; },
            [&](uint32_t, entry e) { passing += e >= least; });

        /* A class passes if any of its eight rows does. */
        listed *= 1 - sqrtf(sqrtf(sqrtf(1 - (float)team_sum(t, passing) / (float)count)));
    }

    /* Where few rows match, it is quicker to look only at those. */
    const bool selective = filter && cut == no_entry && facts.used > 16 * stage_rows;
    const bool overflows = fminf(1.25f * listed, used) > (float)p.list_room;
    const float in_vain =
        fmaxf((float)k * (listed * share / (float)rank - 1), listed * listed / used);

    if (t.rank == 0) {
        work.thresholds[i] = selective || overflows ? INFINITY : threshold;
        work.waste[i] = selective ? 0 : overflows ? used / few_queries + listed : in_vain;
    }
}

/* Collective. Returns whether the query is answered. */
RINGD_FN bool finish_query(const ringd_ctx *ctx, team t, query_batch batch, const many_pass &p,
                           query_state &q, uint32_t room, uint32_t i)
{
    const many_work &work = many_work_of(ctx);
    const entry *list = list_of(ctx, p, i);
    const uint32_t length = work.lengths[i];
    const float offset = work.terms[i].offset, guess = work.thresholds[i];
    ranking &r = q.best;

    if (guess == INFINITY || length > p.list_room)
        return false;
    read_query(t, q, RINGD_IN(batch, p.first + i), room);
    if (t.rank == 0)
        r.threshold = threshold_at(guess + offset);
    sync(t);

    const uint32_t most = r.k + r.k / 4 + 8;
    const entry cut =
        length > most ? find_cut(t, r.bins, list, length, r.k + r.k / 8, most) : no_entry;

#pragma unroll 1
    for (uint32_t sweep = 0; sweep < (cut == no_entry ? 1 : 2); sweep++) {
        offer_rows(ctx, t, q, length, [&](uint32_t(&rows)[offer_depth]) {
            const float threshold = value_of(r.threshold);
            entry held[offer_depth];

#pragma unroll
            for (uint32_t n = 0; n < offer_depth; n++)
                held[n] = rows[n] != no_row ? list[rows[n]] : no_entry;
#pragma unroll
            for (uint32_t n = 0; n < offer_depth; n++)
                rows[n] = rows[n] != no_row && (held[n] < cut) == sweep &&
                                  value_of(held[n]) + offset >= threshold
                              ? row_of(held[n])
                              : no_row;
        });
        settle(ctx, t, q);
    }
    if (r.count < r.k && guess != -INFINITY)
        return false;
    answer_query(ctx, t, q, batch, p.first + i);
    return true;
}

/* Collective for the grid, and a barrier. Adds the queries that it gives up to the waiting ones. */
RINGD_FN void answer_many(const ringd_ctx *ctx, query_batch batch, const batch_facts &facts,
                          many_pass p)
{
    const team block = block_team(ctx);
    many_work &work = many_work_of(ctx);
    block_scratch &scratch = scratch_of(ctx);

#pragma unroll 1
    for (bool sampling = true;;) {
        if (sampling)
            round_queries(ctx, batch, p);
        scan_rows(ctx, facts, p, sampling);
        if (!sampling)
            break;
        share_queries(ctx, p, p.sample_tiles * stage_classes / 2,
                      [&](team t, query_state &q, uint32_t, uint32_t i) {
                          if (work.thresholds[i] == -INFINITY)
                              guess_threshold(ctx, t, facts, p, q.best, i,
                                              RINGD_IN(batch, p.first + i)->k);
                      });

        /* The stored form costs about as much more as scoring each row once for each set. */
        const float waste = team_sum(block, block.rank < p.count ? work.waste[block.rank] : 0);

        sampling = has_stored_scan && p.narrow &&
                   waste > 1.2f * (float)facts.used * (float)p.sets + 4e7f / row_bytes;
        if (sampling) {
            p.narrow = false;
            ringd_sync(ctx); /* all have read the waste */
        }
    }

    /* One warp is slow to score many long rows. */
    const bool is_light = facts.k * row_bytes <= 32768 && kept_for(facts.k) <= sort_depth * lanes;

    share_queries(ctx, p, is_light ? kept_for(facts.k) + 128 : pool_bytes,
                  [&](team t, query_state &q, uint32_t room, uint32_t i) {
                      const bool answered = finish_query(ctx, t, batch, p, q, room, i);

                      if (t.rank == 0)
                          work.waste[i] = answered ? 0 : 1;
                  });

    /* In order, so that every block has the same list. */
    static_assert(max_queries <= block_threads, "a thread for each query");

    const bool left = block.rank < p.count && work.waste[block.rank] != 0;
    const uint32_t leavers = lanes_where(left), lane = block.rank % lanes;

    if (team_sum(block, (uint32_t)left) == 0)
        return;
    for (uint32_t warp = 0; warp < block_warps; warp++) {
        const uint32_t before = scratch.waiting_count;

        sync(block);
        if (warp == warp_index(ctx) && left)
            scratch.waiting[before + __popc(leavers & ((1u << lane) - 1))] = p.first + block.rank;
        if (warp == warp_index(ctx) && lane == 0)
            scratch.waiting_count = before + __popc(leavers);
        sync(block);
    }
}

} // namespace search
