/*
 * A pass for a few queries, or one. Each block finds the best of its own rows for each query, with
 * exact scores, and adds them to the query's list. After one barrier, a block for each query picks
 * the answer from that list.
 *
 * A query's candidates come from a scan of the narrow copy, or are simply all rows that match its
 * filter, whichever reads less. Nothing here can overflow, so this also takes what many.h gives up.
 */
#pragma once

#include "narrow_scan.h"

namespace search
{

/* Marks a waiting query whose guessed threshold was too high. It then goes without one. */
constexpr uint16_t no_guess = 0x8000;

constexpr uint32_t block_tile_rows = block_warps * tile_rows;

/* The rows that a block takes between two looks at its rankings, if they have the room. */
constexpr uint32_t least_round_rows = max_of(block_tile_rows, 64);
constexpr uint32_t best_round_rows = max_of(least_round_rows, offer_depth *block_threads);

/* A filter is tried on this many rows, to tell how many it keeps. */
constexpr uint32_t probed_rows = 256;

/* The most classes in a sample: four for each rank, and a part of one more for each block. */
constexpr uint32_t max_classes = RINGD_GPU ? 4 * max_k + RINGD_GRID_BLOCKS : 0;

/* A slot's stride is an odd multiple of 64 bytes, so that two queries' codes share no bank. */
constexpr uint32_t slot_head_bytes = query_code_bytes + sizeof(query_state) + 128;

static_assert(slot_head_bytes + (max_k + least_round_rows) * sizeof(entry) <= pool_bytes,
              "shared_memory_bytes is too small for this dim");
static_assert((min_of(capacity, RINGD_GRID_BLOCKS *(max_k + 24)) + max_classes) * sizeof(entry) <=
                  workspace_bytes,
              "the workspace is too small");

/* What holds for all of a batch's queries. */
struct batch_facts {
    uint32_t used;
    uint32_t k; /* the largest */
    bool filtered;
};

struct few_pass {
    query_slots slots;
    uint32_t room;       /* of each ranking */
    uint32_t round_rows; /* as above */
    uint32_t list_room;
    const uint16_t *messages;
};

/* The most rows that a block adds to a list. With a guessed threshold few have that many. */
RINGD_FN uint32_t listed_for(uint32_t k)
{
    return kept_for(k) + 24;
}

RINGD_FN uint32_t list_room_for(const ringd_ctx *ctx, const batch_facts &facts)
{
    return min_of(facts.used + 1, block_count(ctx) * listed_for(facts.k)) + max_classes;
}

/* How many queries a pass can take. */
RINGD_FN uint32_t few_that_fit(const ringd_ctx *ctx, const batch_facts &facts)
{
    const uint32_t room = kept_for(facts.k) + least_round_rows;

    return min_of(min_of(pool_bytes / (slot_head_bytes + room * (uint32_t)sizeof(entry)),
                         workspace_bytes / sizeof(entry) / list_room_for(ctx, facts)),
                  few_queries);
}

RINGD_FN few_pass plan_few(const ringd_ctx *ctx, const batch_facts &facts, const uint16_t *messages,
                           uint32_t count)
{
    const uint32_t kept = kept_for(facts.k);
    const uint32_t room = min_of((pool_bytes / count - slot_head_bytes) / sizeof(entry),
                                 2 * (kept + best_round_rows));
    const uint32_t stride = (slot_head_bytes + room * sizeof(entry) - 64) / 128 * 128 + 64;

    return {{scratch_of(ctx).pool, stride, count},
            room,
            max(min_of((room - kept) / 2, best_round_rows), block_tile_rows),
            list_room_for(ctx, facts),
            messages};
}

/* In the workspace. The sample's classes come first. */
RINGD_FN entry *classes_of(const ringd_ctx *ctx, const few_pass &p, uint32_t i)
{
    return (entry *)ringd_workspace(ctx) + i * p.list_room;
}

RINGD_FN entry *list_of(const ringd_ctx *ctx, const few_pass &p, uint32_t i)
{
    return classes_of(ctx, p, i) + max_classes;
}

/* For a block, and a barrier. Calls work(t, q, i) with a team for each query. */
template <class Work>
RINGD_FN void for_each_query(const ringd_ctx *ctx, const few_pass &p, Work work)
{
    const team block = block_team(ctx);
    const bool by_warps = p.slots.count > 2;

#pragma unroll 1
    for (uint32_t i = by_warps ? warp_index(ctx) : 0; i < p.slots.count;
         i += by_warps ? block_warps : 1)
        work(by_warps ? warp_of(block) : block, state_of(p.slots, i), i);
    sync(block);
}

/* Collective. How many of `probed_rows` match a query's filter. It is the same in every block. */
RINGD_FN uint32_t probe_filter(const ringd_ctx *ctx, team t, const query_request *in, uint32_t used)
{
    uint32_t found = 0;

#pragma unroll 1
    for (uint32_t first = t.rank; first < probed_rows; first += offer_depth * t.size) {
        uint32_t rows[offer_depth];

#pragma unroll
        for (uint32_t i = 0; i < offer_depth; i++)
            rows[i] =
                first + i * t.size < probed_rows ? scattered(first + i * t.size, used) : no_row;
        drop_mismatches(columns_of(ctx), in, rows);
#pragma unroll
        for (uint32_t i = 0; i < offer_depth; i++)
            found += rows[i] != no_row;
    }
    return team_sum(t, found);
}

/* Whether the narrow copy saves unfiltered queries more than its few further steps cost. */
RINGD_FN bool narrow_pays(const ringd_ctx *ctx, const batch_facts &facts, uint32_t queries)
{
    const uint32_t blocks = block_count(ctx);
    const bool is_small = (uint64_t)facts.used * row_bytes * queries <= blocks * 131072ull &&
                          min_of(facts.used, blocks * facts.k) <= 8192;

    return has_narrow_copy && !is_small && facts.k < facts.used / 8;
}

/* For a block, and a barrier. Rounds the queries that the narrow copy is to serve, if any. */
RINGD_FN bool choose_bounded(const ringd_ctx *ctx, const few_pass &p)
{
    auto is_broad = [](const query_state &q) { return q.boundable && q.share >= probed_rows / 16; };
    uint32_t shares = 0;

#pragma unroll 1
    for (uint32_t i = 0; i < p.slots.count; i++)
        shares += is_broad(state_of(p.slots, i)) ? state_of(p.slots, i).share : 0;
    if (shares * row_bytes <= probed_rows * (code_bytes + sizeof(packed_terms)))
        return false;
    for_each_query(ctx, p, [&](team t, query_state &q, uint32_t i) {
        if (!is_broad(q))
            return;

        const query_terms terms = encode_query(t, q.vector, summary_of(ctx), codes_of(p.slots, i));

        if (t.rank == 0) {
            q.terms = terms;
            q.bounded = true;
        }
    });
    return true;
}

/* Collective. Drops the candidates that the threshold or the filter rules out. */
RINGD_FN void sift_candidates(const ringd_ctx *ctx, team t, query_state &q)
{
    const entry threshold = q.best.threshold;

    keep_if(t, q.best, q.best.scored,
            [&](entry e) { return e >= threshold && matches(columns_of(ctx), q.in, row_of(e)); });
}

/*
 * Collective for the grid, when each warp's first tile is among the candidates. Guesses thresholds.
 *
 * Without one, each block would score many rows that are good only among its own. The sample is
 * divided into classes, and the guess is from the best of each class. That is less to share than
 * all rows, and a run of rows that are alike counts once.
 */
RINGD_FN void guess_thresholds(const ringd_ctx *ctx, const few_pass &p, uint32_t used)
{
    const uint32_t blocks = block_count(ctx);
    const float share = fminf(1, (float)(blocks * block_tile_rows) / (float)used);
    auto wants_guess = [&](query_state &q, uint32_t i) {
        return q.bounded && !(p.messages[i] & no_guess);
    };
    auto classes_for = [&](uint32_t rank) {
        return min_of(divide_up(4 * rank, blocks), min_of(block_tile_rows, bin_count));
    };

    for_each_query(ctx, p, [&](team t, query_state &q, uint32_t i) {
        if (!wants_guess(q, i))
            return;

        const uint32_t classes = classes_for(sample_rank(q.best.k, share));
        uint32_t *bests = q.best.bins;

        SEARCH_FOR(t, c, classes)
        bests[c] = 0;
        sync(t);
        SEARCH_FOR(t, n, q.best.count)
        {
            const entry e = entries_of(q.best)[n];
            const uint32_t row = row_of(e);
            const uint32_t place =
                row / tile_rows / blocks % block_warps * tile_rows + row % tile_rows;
            const float radius = radius_of(ctx, row);
            const float least = value_of(e) - 2 * q.terms.widening -
                                q.terms.slack * radius * (1 + likely_part<narrow_form>());

            if (matches(columns_of(ctx), q.in, row) && is_finite(least))
                atomicMax(&bests[place * classes / block_tile_rows], key_of(least));
        }
        sync(t);
        SEARCH_FOR(t, c, classes)
        classes_of(ctx, p, i)[c * blocks + ringd_block_index(ctx)] = entry_of(bests[c], no_row);
    });
    ringd_sync(ctx);
    for_each_query(ctx, p, [&](team t, query_state &q, uint32_t i) {
        if (!wants_guess(q, i))
            return;

        const uint32_t rank = sample_rank(q.best.k, share);
        const entry guess = find_cut(t, q.best.bins, classes_of(ctx, p, i),
                                     classes_for(rank) * blocks, rank, rank + rank / 4 + 1);

        if (t.rank == 0) {
            q.best.threshold = guess;
            q.guessed = guess != no_entry;
        }
    });
}

RINGD_FN uint32_t count_entries(const few_pass &p)
{
    uint32_t count = 0;

#pragma unroll 1
    for (uint32_t i = 0; i < p.slots.count; i++)
        count += state_of(p.slots, i).best.count;
    return count;
}

/* For a warp. Makes all rows of some tiles candidates, without reading their codes. */
RINGD_FN void admit_tiles(const few_pass &p, const tile_range &range, uint32_t first, uint32_t end,
                          team warp)
{
    for (uint32_t n = first; n < min_of(end, range.count); n++) {
        const uint32_t first_row = nth_tile(range, n) * tile_rows;

        for (uint32_t i = 0; i < p.slots.count; i++)
            if (state_of(p.slots, i).bounded)
                SEARCH_FOR(warp, r, min_of(tile_rows, range.used - first_row))
        add_entry(state_of(p.slots, i).best, entry_of(~0u, first_row + r));
    }
}

/*
 * Collective for the grid. Scans the block's rows in rounds, between which rankings that are short
 * of room are scored. After a round in which the bounds ruled out little, the next few skip them.
 */
RINGD_FN void scan_narrow(const ringd_ctx *ctx, const few_pass &p, const tile_range &range)
{
    const team block = block_team(ctx), warp = warp_of(block);
    const uint32_t tiles = divide_up(range.used, block_count(ctx) * block_tile_rows);
    const uint32_t round_tiles = p.round_rows / block_tile_rows;
    uint32_t unbounded_rounds = 0;

#pragma unroll 1
    for (uint32_t first = 0, end = 1; first < tiles; first = end, end += round_tiles) {
        const uint32_t before = count_entries(p), rows = (end - first) * block_tile_rows;

        sync(block);
        if (unbounded_rounds)
            admit_tiles(p, range, first, end, warp);
        else
            scan_tiles(range, first, end, warp.rank, p.slots);
        sync(block);

        const bool guesses = RINGD_GPU && first == 0;

        if (guesses) {
            guess_thresholds(ctx, p, range.used);
            for_each_query(ctx, p, [&](team t, query_state &q, uint32_t) {
                const entry threshold = q.best.threshold;

                keep_if(t, q.best, 0, [&](entry e) { return e >= threshold; });
            });
        }
        if (unbounded_rounds)
            unbounded_rounds--;
        else if (4 * (count_entries(p) - before) > rows * (4 * p.slots.count - 1))
            unbounded_rounds = 7;
        sync(block);
        for_each_query(ctx, p, [&](team t, query_state &q, uint32_t) {
            if (q.best.count + p.round_rows > p.room) {
                sift_candidates(ctx, t, q);
                settle(ctx, t, q);
            }
        });
        report_step(ctx, first / round_tiles);
    }
}

/* Collective. Offers those of the block's rows that match. Blocks take turns with runs of rows. */
RINGD_FN void offer_matching_rows(const ringd_ctx *ctx, team t, query_state &q, uint32_t used)
{
    constexpr uint32_t run = RINGD_GPU ? 8 : 64;
    const uint32_t blocks = block_count(ctx), block = ringd_block_index(ctx);

    offer_rows(ctx, t, q, divide_up(used, blocks * run) * run, [&](uint32_t(&rows)[offer_depth]) {
#pragma unroll
        for (uint32_t i = 0; i < offer_depth; i++) {
            const uint32_t row = (rows[i] / run * blocks + block) * run + rows[i] % run;

            rows[i] = rows[i] != no_row && row < used ? row : no_row;
        }
        drop_mismatches(columns_of(ctx), q.in, rows);
    });
}

/* Collective, but no barrier. Adds a block's best rows, once scored, to a query's list. */
RINGD_FN void add_to_list(team t, query_state &q, entry *list, uint32_t &length)
{
    ranking &r = q.best;
    const uint32_t most = q.guessed || r.k > 64 ? listed_for(r.k) : kept_for(r.k) + 1;
    entry cut = max(r.threshold, no_entry + 1);

    if (r.count > most)
        cut = max(cut, find_cut(t, r.bins, entries_of(r), r.count, r.k, most));
#pragma unroll 1
    for (uint32_t n = t.rank; n - t.rank % lanes < r.count; n += t.size) {
        const entry e = n < r.count ? entries_of(r)[n] : no_entry;
        const uint32_t place = take_place(length, e >= cut, t.rank % lanes);

        if (e >= cut)
            list[place] = e;
    }
}

/* For a block. Makes a ranking hold the best of a list. */
RINGD_FN void take_best(team t, ranking &r, const entry *list, uint32_t length)
{
    /* Up to here it is quicker to sort them all. */
    const uint32_t most = min_of(min_of(r.room, max_k), 2 * r.k + 4 * block_threads);
    const entry cut = length > most ? find_cut(t, r.bins, list, length, r.k, most) : no_entry;

    if (t.rank == 0)
        r.count = 0;
    sync(t);
    for_loaded<8>(
        t, length, [&](uint32_t n) { return list[n]; },
        [&](uint32_t, entry e) {
            if (e >= cut)
                add_entry(r, e);
        });
    sync(t);
}

/*
 * Collective for the grid. Answers the pass's queries, and returns a bit for each whose guessed
 * threshold let fewer than k rows through. A barrier must come before the next pass.
 */
RINGD_FN uint32_t answer_few(const ringd_ctx *ctx, query_batch batch, const batch_facts &facts,
                             const few_pass &p)
{
    const team block = block_team(ctx);
    list_lengths &lengths = summary_of(ctx).lists;
    const uint32_t turn = lengths.turn;
    const bool narrow = narrow_pays(ctx, facts, p.slots.count);
    uint32_t missed = 0;

    RINGD_FOR (ctx, i, few_queries)
        lengths.halves[!turn][i] = 0;
    for_each_query(ctx, p, [&](team t, query_state &q, uint32_t i) {
        const query_request *in = RINGD_IN(batch, p.messages[i] & ~no_guess);

        read_query(t, q, in, p.room);

        const bool probes = narrow && facts.filtered && !q.status;
        const uint32_t share = probes ? probe_filter(ctx, t, in, facts.used) : probed_rows;

        if (t.rank == 0)
            q.share = share;
    });
    if constexpr (has_narrow_copy) {
        if (narrow && choose_bounded(ctx, p))
            scan_narrow(ctx, p, tiles_of_warp(ctx, facts.used, turn));
    }
    for_each_query(ctx, p, [&](team t, query_state &q, uint32_t i) {
        if (q.status)
            return;
        if (!q.bounded)
            offer_matching_rows(ctx, t, q, facts.used);
        else if (facts.filtered)
            sift_candidates(ctx, t, q);
        score_candidates(t, q, stored_rows_of(ctx));
        add_to_list(t, q, list_of(ctx, p, i), lengths.halves[turn][i]);
    });
    ringd_sync(ctx);
    RINGD_ONCE (ctx)
        lengths.turn = !turn;

    /* A lane for each query, so that the loads go together. */
    SEARCH_FOR(block, i, p.slots.count)
    state_of(p.slots, i).listed = lengths.halves[turn][i];
    sync(block);
#pragma unroll 1
    for (uint32_t i = 0; i < p.slots.count; i++) {
        query_state &q = state_of(p.slots, i);

        if (q.guessed && q.listed < q.best.k) {
            missed |= 1u << i;
        } else if ((i + 1) % block_count(ctx) == ringd_block_index(ctx)) {
            if (!q.status)
                take_best(block, q.best, list_of(ctx, p, i), q.listed);
            answer_query(ctx, block, q, batch, p.messages[i] & ~no_guess);
        }
    }
    return missed;
}

} // namespace search
