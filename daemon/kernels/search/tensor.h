/*
 * The scan for many queries of f16 rows, on tensor cores. It rounds the queries to f16, so it only
 * makes a shortlist: it ranks rows by an upper bound of the direct scan's value, and keeps a few
 * more than k.
 */
#pragma once

#include "sample.h"

namespace search
{

/* With fewer queries the direct scan is limited by memory alone, so tensor cores gain nothing. */
constexpr uint32_t tensor_min_queries = 3;

/* The 16-byte loads that a lane has in flight. More make the whole kernel spill registers. */
constexpr uint32_t tensor_loads = 6;

constexpr bool has_tensor_scan = RINGD_GPU && sizeof(element) == 2 && dim >= 16;

/* A longer shortlist costs more insertions; a shorter one sends more queries to the direct scan. */
RINGD_FN constexpr uint32_t shortlist_size(uint32_t k)
{
    return k + 6 + k / 8;
}

struct tensor_scan;

#if RINGD_GPU

struct tensor_scan {
    static constexpr bool exact = false;

    /*
     * A warp's tile is two halves of 8 rows, and a slice is four pieces of a row, one for each of
     * the lanes that share it. A group is 16 queries.
     */
    static constexpr uint32_t tile_rows = 16;
    static constexpr uint32_t steps = divide_up(row_pieces, 4 * (tensor_loads / 2));
    static constexpr uint32_t step_slices = divide_up(row_pieces, 4 * steps);
    static constexpr uint32_t pieces = steps * step_slices * 4;

    /* With a spare piece after each pair, the two pairs that are read at once share no bank. */
    static constexpr uint32_t vector_bytes = pieces * sizeof(piece) + sizeof(piece) / 2;
    static constexpr uint32_t groups =
        divide_up(queries_that_fit(vector_bytes, shortlist_size(1)), 16);

    /* For each half of the tile, as multiply() leaves them. */
    struct group_products {
        float sums[2][4];
    };

    /* The four rows whose products a lane gets. */
    struct own_rows {
        uint32_t first;
        uint32_t valid; /* a bit for each that the index has */
        float norms[4];
        uint64_t tags[4];
    };

    /* A query is scaled to this length, whatever its own, to sit well inside f16's range. */
    static constexpr float scaled_length = 0x1p14f;

    /*
     * Bounds on f32 rounding: in the direct scan and in upper_bound() itself, and with a tensor
     * core's sum, which may lose a last place for each term.
     */
    static constexpr float rounding = 64 * FLT_EPSILON;
    static constexpr float sum_rounding = dim * FLT_EPSILON + rounding;

    RINGD_FN uint32_t keep_for(uint32_t k)
    {
        return shortlist_size(k);
    }

    /* For a warp. Writes a query in f16. False if it is so long or short that the bounds fail. */
    RINGD_FN bool prepare(const ringd_ctx *ctx, const pass &p, uint32_t query, const float *vector,
                          query_info &info)
    {
        ringd_ctx warp = ringd_warp(ctx);
        element *words = (element *)vector_of(ctx, p, query / 2 * 2) + query % 2 * 2;
        float squares = 0, lost = 0;

        for_components<dim>(ctx, vector, [&](uint32_t, float x) { squares += x * x; });
        squares = ringd_sum(&warp, squares);

        const float length = sqrtf(squares), factor = scaled_length / length;

        for_components<pieces * piece_elements>(ctx, vector, [&](uint32_t i, float x) {
            element rounded = x * factor;
            float error = x * factor - (float)rounded;

            words[i / 2 * 4 + i % 2] = rounded;
            lost += error * error;
        });
        info.scale = (by_cosine ? 1 : length) / scaled_length;
        info.error_bound =
            info.scale * (sqrtf(ringd_sum(&warp, lost)) + sum_rounding * scaled_length);
        info.norm_squared = squares * (1 - sum_rounding);
        return squares > 1e-24f && squares < 1e24f;
    }

    /* The error of the product is at most the length of the query's rounding error times `norm`. */
    RINGD_FN float upper_bound(const query_info &info, float product, float norm)
    {
        float dot = info.scale * product + info.error_bound * norm;

        return by_distance              ? 2 * dot - (1 - rounding) * norm * norm - info.norm_squared
               : by_cosine && norm != 0 ? __fdividef(dot, norm)
                                        : dot;
    }

    /* For a warp. Adds the products of every query with the tile that starts at row `first`. */
    RINGD_FN void multiply_tile(const ringd_ctx *ctx, const pass &p, uint32_t first,
                                group_products (&products)[groups])
    {
        const uint32_t lane = lane_index(ctx), last_pair = (p.queries - 1) / 2;
        const element *rows[2] = {row_at(ctx, min_of(first + lane / 4, p.used - 1)),
                                  row_at(ctx, min_of(first + lane / 4 + 8, p.used - 1))};

#pragma unroll 1
        for (uint32_t step = 0; step < steps; step++) {
            size_t at = step * step_slices * 4 + lane % 4;
            piece held[step_slices][2];

#pragma unroll
            for (uint32_t s = 0; s < step_slices; s++)
#pragma unroll
                for (uint32_t half = 0; half < 2; half++)
                    held[s][half] = load_piece<pieces>(rows[half], at + 4 * s);
#pragma unroll
            for (uint32_t g = 0; g < groups; g++) {
                const void *pair = vector_of(ctx, p, 2 * min_of(8 * g + lane / 4, last_pair));

                if (g && 16 * g >= p.queries)
                    break;
#pragma unroll
                for (uint32_t i = 0; i < 2 * step_slices; i++) {
                    const piece words = ((const piece *)pair)[2 * at + i / 2 * 8 + i % 2];

                    multiply(products[g].sums[0], words, &held[i / 2][0].words[i % 2 * 2]);
                    multiply(products[g].sums[1], words, &held[i / 2][1].words[i % 2 * 2]);
                }
            }
        }
    }

    RINGD_FN uint32_t nth_row(const own_rows &rows, uint32_t n)
    {
        return rows.first + n / 2 * 8 + n % 2;
    }

    /*
     * For a warp. Offers a lane's rows to its pair of queries, of which `query` is the first. The
     * same instructions serve for `sampling`, so that a row's bound is the same both times.
     */
    RINGD_FN void offer_group(const ringd_ctx *ctx, const pass &p, uint32_t query,
                              const own_rows &rows, const group_products &products, bool sampling)
    {
        float bounds[8]; /* four rows for one query, then for the other */
        uint32_t pending = 0;

#pragma unroll
        for (uint32_t i = 0; i < 8; i += 4) {
            const uint32_t known = min_of(query + i / 4, p.queries - 1);
            const query_info &info = scratch_of(ctx).infos[known];
            const float threshold = value_of(threshold_of(ranking_of(ctx, p, known)));
            uint32_t open = known == query + i / 4 && info.k ? rows.valid : 0;

            if (info.tag != any_tag) {
#pragma unroll
                for (uint32_t n = 0; n < 4; n++)
                    open &= ~((uint32_t)(rows.tags[n] != info.tag) << n);
            }
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) {
                bounds[i + n] =
                    upper_bound(info, products.sums[n / 2][i / 2 + n % 2], rows.norms[n]);
                if (bounds[i + n] < threshold)
                    open &= ~(1u << n);
            }
            if (!sampling) {
                pending |= open << i;
            } else if (open) {
                float best = -FLT_MAX;

#pragma unroll
                for (uint32_t n = 0; n < 4; n++)
                    best = open >> n & 1 ? fmaxf(best, bounds[i + n]) : best;
                if (best > -FLT_MAX)
                    note_sample(ctx, known, best);
            }
        }
        while (uint32_t waiting = lanes_where(pending)) {
            const uint32_t next = lowest_bit(pending), wanted = query + next / 4;
            const uint32_t chosen = from_lane(wanted, lowest_bit(waiting));
            const bool is_mine = pending && wanted == chosen;
            float top = 0;

#pragma unroll
            for (uint32_t i = 0; i < 8; i++)
                top = i == next ? bounds[i] : top;
            offer(ctx, ranking_of(ctx, p, chosen),
                  is_mine ? make_entry(top, nth_row(rows, next % 4)) : no_entry);
            if (is_mine)
                pending &= pending - 1;
        }
    }

    /* Collective. Each warp offers the rows of its tiles to each query's ranking. */
    RINGD_FN void run(const ringd_ctx *ctx, const pass &p, const tile_range &range)
    {
        const bool filtered = has_filter(ctx, p);
        const uint32_t lane = lane_index(ctx), sampled = sample_tiles(ctx, p, range);

#pragma unroll 1
        for (uint32_t iteration = 0; iteration < sampled + range.tiles; iteration++) {
            const uint32_t i = iteration < sampled ? iteration : iteration - sampled;

            if (sampled && iteration == sampled)
                seed_thresholds(ctx, p);

            own_rows rows = {first_row(range, i) + lane % 4 * 2};
            group_products products[groups] = {};

            prefetch_tile(ctx, p, range, i + range.prefetch_distance);
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) {
                rows.valid |= (uint32_t)(nth_row(rows, n) < p.used) << n;
                rows.norms[n] = RINGD_STATE(ctx, norms)[min_of(nth_row(rows, n), p.used - 1)];
            }
            multiply_tile(ctx, p, first_row(range, i), products);
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) /* only now are there registers to spare */
                if (filtered)
                    rows.tags[n] = RINGD_STATE(ctx, tags)[min_of(nth_row(rows, n), p.used - 1)];

#pragma unroll 1
            for (uint32_t query = 0; query < p.queries; query += 16) {
                offer_group(ctx, p, query + lane / 4 * 2, rows, products[0], iteration < sampled);
#pragma unroll
                for (uint32_t g = 1; g < groups; g++) /* registers cannot be indexed */
                    products[g - 1] = products[g];
            }
        }
    }
};

#endif

} // namespace search
