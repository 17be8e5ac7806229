/*
 * The scan for many queries of f16 rows, on tensor cores. It rounds the queries to f16, so it only
 * makes a shortlist: it ranks rows by a ceiling, which the direct scan's merit cannot exceed, and
 * keeps a few more than k.
 */
#pragma once

#include "sample.h"

namespace search
{

/* Fewer queries than this cost the direct scan no more than its wait for memory. */
constexpr uint32_t tensor_least_queries = 3;

/* The 16-byte loads that a lane has in flight. More make the whole kernel spill registers. */
constexpr uint32_t tensor_loads = 6;

constexpr bool has_tensor_scan = RINGD_GPU && sizeof(element) == 2 && dim >= 16;

/* More spares cost more insertions, and fewer send more queries to the direct scan after all. */
RINGD_FN constexpr uint32_t with_spares(uint32_t k)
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
        divide_up(queries_that_fit(vector_bytes, with_spares(1)), 16);

    /* For each half of the tile, as multiply() leaves them. */
    struct group_products {
        float sums[2][4];
    };

    /* The four rows whose products a lane gets. */
    struct own_rows {
        uint32_t first;
        uint32_t real; /* a bit for each that the index has */
        float norms[4];
        uint64_t tags[4];
    };

    /* A query is scaled to this length, whatever its own, to sit well inside f16's range. */
    static constexpr float scaled_length = 0x1p14f;

    /*
     * Bounds on f32 rounding: in the direct scan and in the ceiling itself, and with a tensor
     * core's sum, which may lose a last place for each term.
     */
    static constexpr float rounding = 64 * FLT_EPSILON;
    static constexpr float sum_rounding = dim * FLT_EPSILON + rounding;

    RINGD_FN uint32_t keep_for(uint32_t k)
    {
        return with_spares(k);
    }

    /* For a warp. Writes a query in f16. False if it is so long or short that the bounds fail. */
    RINGD_FN bool prepare(const ringd_ctx *ctx, const pass &p, uint32_t query, const float *vector,
                          asker &who)
    {
        ringd_ctx warp = ringd_warp(ctx);
        element *words = (element *)vector_of(ctx, p, query / 2 * 2) + query % 2 * 2;
        float squares = 0, lost = 0;

        for_components<dim>(ctx, vector, [&](uint32_t, float x) { squares += x * x; });
        squares = ringd_sum(&warp, squares);

        const float length = sqrtf(squares), stretch = scaled_length / length;

        for_components<pieces * piece_elements>(ctx, vector, [&](uint32_t i, float x) {
            element rounded = x * stretch;
            float error = x * stretch - (float)rounded;

            words[i / 2 * 4 + i % 2] = rounded;
            lost += error * error;
        });
        who.gain = (by_cosine ? 1 : length) / scaled_length;
        who.slack = who.gain * (sqrtf(ringd_sum(&warp, lost)) + sum_rounding * scaled_length);
        who.square = squares * (1 - sum_rounding);
        return squares > 1e-24f && squares < 1e24f;
    }

    /* What rounding the query lost adds at most its length times the row's, `norm`. */
    RINGD_FN float ceiling(const asker &who, float product, float norm)
    {
        float dot = who.gain * product + who.slack * norm;

        return by_distance              ? 2 * dot - (1 - rounding) * norm * norm - who.square
               : by_cosine && norm != 0 ? __fdividef(dot, norm)
                                        : dot;
    }

    /* For a warp. Adds the products of every query with the tile that starts at row `first`. */
    RINGD_FN void multiply_tile(const ringd_ctx *ctx, const pass &p, uint32_t first,
                                group_products (&products)[groups])
    {
        const uint32_t lane = lane_index(ctx), last_pair = (p.queries - 1) / 2;
        const element *rows[2] = {row_at(ctx, least(first + lane / 4, p.used - 1)),
                                  row_at(ctx, least(first + lane / 4 + 8, p.used - 1))};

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
                const void *pair = vector_of(ctx, p, 2 * least(8 * g + lane / 4, last_pair));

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
     * same instructions serve for `sampling`, so that a row's ceiling is the same both times.
     */
    RINGD_FN void offer_group(const ringd_ctx *ctx, const pass &p, uint32_t query,
                              const own_rows &rows, const group_products &products, bool sampling)
    {
        float ceilings[8]; /* four rows for one query, then for the other */
        uint32_t hopeful = 0;

#pragma unroll
        for (uint32_t i = 0; i < 8; i += 4) {
            const uint32_t known = least(query + i / 4, p.queries - 1);
            const asker &who = desk_of(ctx).askers[known];
            const float bar = merit_of(bar_of(ranking_of(ctx, p, known)));
            uint32_t open = known == query + i / 4 && who.k ? rows.real : 0;

            if (who.tag != any_tag) {
#pragma unroll
                for (uint32_t n = 0; n < 4; n++)
                    open &= ~((uint32_t)(rows.tags[n] != who.tag) << n);
            }
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) {
                ceilings[i + n] = ceiling(who, products.sums[n / 2][i / 2 + n % 2], rows.norms[n]);
                if (ceilings[i + n] < bar)
                    open &= ~(1u << n);
            }
            if (!sampling) {
                hopeful |= open << i;
            } else if (open) {
                float best = -FLT_MAX;

#pragma unroll
                for (uint32_t n = 0; n < 4; n++)
                    best = open >> n & 1 ? fmaxf(best, ceilings[i + n]) : best;
                if (best > -FLT_MAX)
                    note_sample(ctx, known, best);
            }
        }
        while (uint32_t waiting = lanes_where(hopeful)) {
            const uint32_t next = lowest_bit(hopeful), wanted = query + next / 4;
            const uint32_t chosen = from_lane(wanted, lowest_bit(waiting));
            const bool turn = hopeful && wanted == chosen;
            float top = 0;

#pragma unroll
            for (uint32_t i = 0; i < 8; i++)
                top = i == next ? ceilings[i] : top;
            offer(ctx, ranking_of(ctx, p, chosen),
                  turn ? make_entry(top, nth_row(rows, next % 4)) : no_entry);
            if (turn)
                hopeful &= hopeful - 1;
        }
    }

    /* Collective. Each warp offers the rows of its route to each query's ranking. */
    RINGD_FN void run(const ringd_ctx *ctx, const pass &p, const route &way)
    {
        const bool filtered = has_filter(ctx, p);
        const uint32_t lane = lane_index(ctx), sampled = sample_tiles(ctx, p, way);

#pragma unroll 1
        for (uint32_t turn = 0; turn < sampled + way.tiles; turn++) {
            const uint32_t i = turn < sampled ? turn : turn - sampled;

            if (sampled && turn == sampled)
                raise_bars(ctx, p);

            own_rows rows = {first_row(way, i) + lane % 4 * 2};
            group_products products[groups] = {};

            prefetch_tile(ctx, p, way, i + way.lead);
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) {
                rows.real |= (uint32_t)(nth_row(rows, n) < p.used) << n;
                rows.norms[n] = RINGD_STATE(ctx, norms)[least(nth_row(rows, n), p.used - 1)];
            }
            multiply_tile(ctx, p, first_row(way, i), products);
#pragma unroll
            for (uint32_t n = 0; n < 4; n++) /* only now are there registers to spare */
                if (filtered)
                    rows.tags[n] = RINGD_STATE(ctx, tags)[least(nth_row(rows, n), p.used - 1)];

#pragma unroll 1
            for (uint32_t query = 0; query < p.queries; query += 16) {
                offer_group(ctx, p, query + lane / 4 * 2, rows, products[0], turn < sampled);
#pragma unroll
                for (uint32_t g = 1; g < groups; g++) /* registers cannot be indexed */
                    products[g - 1] = products[g];
            }
        }
    }
};

#endif

} // namespace search
