/*
 * The scan that defines every score: the f32 query against each row, summed in f32 in an order that
 * depends on `dim` alone. `row_lanes` lanes share a row, and read whole cache lines of it.
 */
#pragma once

#include "pass.h"

namespace search
{

/* The 16-byte loads that a lane has in flight: 12 make 48 KiB for a block of 256. */
constexpr uint32_t direct_loads = 12;

RINGD_FN constexpr uint32_t lanes_for_row()
{
    uint32_t row_lanes = 1;

    while (row_lanes < lanes &&
           (row_lanes < min_of(row_pieces, 8) || row_lanes * direct_loads < row_pieces))
        row_lanes *= 2;
    return row_lanes;
}

struct direct_scan {
    static constexpr bool exact = true;

    static constexpr uint32_t row_lanes = lanes_for_row();
    static constexpr uint32_t steps = divide_up(row_pieces, row_lanes *direct_loads);
    static constexpr uint32_t step_pieces =
        divide_up(row_pieces, row_lanes *steps); /* for a lane */
    static constexpr uint32_t lane_rows = min_of(min_of(direct_loads / step_pieces, row_lanes), 4);
    static constexpr uint32_t tile_rows = lanes / row_lanes * lane_rows;
    static constexpr uint32_t pieces = steps * step_pieces * row_lanes;
    static constexpr uint32_t components = pieces * piece_elements;
    static constexpr uint32_t vector_bytes = components * sizeof(float);

    struct tile {
        const element *rows[lane_rows];
        piece held[lane_rows][step_pieces];
    };

    RINGD_FN uint32_t keep_for(uint32_t k)
    {
        return k;
    }

    /* For a warp. Writes a query as score_tile() takes it. Returns a status. */
    RINGD_FN int copy_query(const ringd_ctx *ctx, const float *vector, float *query)
    {
        ringd_ctx warp = ringd_warp(ctx);
        double squares = 0;
        float largest = 0;
        bool finite = true;

        for_components<components>(ctx, vector, [&](uint32_t i, float x) {
            query[i] = x;
            squares += (double)x * x;
            largest = fmaxf(largest, fabsf(x));
            finite &= is_finite(x);
        });
        if constexpr (by_cosine) {
            squares = ringd_sum(&warp, squares);

            double shrink = squares > 0 ? 1 / sqrt(squares) : 0;

            RINGD_FOR (&warp, i, dim)
                query[i] = (float)(query[i] * shrink);
        }
        if (lanes_where(!finite || largest > query_max))
            return lanes_where(!finite) ? not_finite : query_too_large;
        if (query_min > 0 && !lanes_where(largest >= query_min) && lanes_where(largest > 0))
            return query_too_small;
        return RINGD_OK;
    }

    RINGD_FN bool prepare(const ringd_ctx *ctx, const pass &p, uint32_t query, const float *vector,
                          query_info &info)
    {
        info.status = copy_query(ctx, vector, (float *)vector_of(ctx, p, query));
        return !info.status;
    }

    /* Which of a tile's rows this lane gets the value of; tile_rows if none. */
    RINGD_FN uint32_t own_place(const ringd_ctx *ctx)
    {
        uint32_t lane = lane_index(ctx);

        return lane % row_lanes < lane_rows ? lane / row_lanes * lane_rows + lane % row_lanes
                                            : tile_rows;
    }

    /* Makes a tile of the rows that row_in() gives for the places 0 to tile_rows - 1. */
    template <class RowIn>
    RINGD_FN void set_rows(const ringd_ctx *ctx, tile &t, RowIn row_in)
    {
#pragma unroll
        for (uint32_t r = 0; r < lane_rows; r++)
            t.rows[r] = row_at(ctx, row_in(lane_index(ctx) / row_lanes * lane_rows + r));
    }

    RINGD_FN void accumulate(float (&sums)[4], const piece &p, const float4 *query)
    {
        element row[piece_elements];

        memcpy(row, &p, sizeof row);
#pragma unroll
        for (uint32_t i = 0; i < piece_elements / 4; i++) {
            const float4 four = query[i];
            const float q[4] = {four.x, four.y, four.z, four.w};

#pragma unroll
            for (uint32_t j = 0; j < 4; j++) {
                float x = row[4 * i + j];

                sums[j] += by_distance ? (x - q[j]) * (x - q[j]) : x * q[j];
            }
        }
    }

    /*
     * For a warp. Returns the value of this lane's own row, whose length is `norm`. Rows that take
     * one step stay in registers, and only a tile's `first` query loads them.
     */
    RINGD_FN float score_tile(const ringd_ctx *ctx, tile &t, bool first, const void *query,
                              float norm)
    {
        const uint32_t lane = lane_index(ctx);
        float sums[lane_rows][4] = {}, own = 0;

#pragma unroll 1
        for (uint32_t step = 0; step < steps; step++) {
            size_t at = step * step_pieces * row_lanes + lane % row_lanes;

            if (first || steps > 1) {
#pragma unroll
                for (uint32_t i = 0; i < step_pieces; i++)
#pragma unroll
                    for (uint32_t r = 0; r < lane_rows; r++)
                        t.held[r][i] = load_piece<pieces>(t.rows[r], at + i * row_lanes);
            }
#pragma unroll
            for (uint32_t i = 0; i < step_pieces; i++)
#pragma unroll
                for (uint32_t r = 0; r < lane_rows; r++)
                    accumulate(sums[r], t.held[r][i],
                               (const float4 *)query + (at + i * row_lanes) * (piece_elements / 4));
        }
#pragma unroll
        for (uint32_t r = 0; r < lane_rows; r++) {
            float sum = (sums[r][0] + sums[r][1]) + (sums[r][2] + sums[r][3]);

#pragma unroll
            for (uint32_t apart = 1; apart < row_lanes; apart *= 2)
                sum += from_lane(sum, lane ^ apart);
            if (lane % row_lanes == r)
                own = sum;
        }
        return by_distance ? -own : by_cosine && norm != 0 ? own / norm : own;
    }

    /* For a warp. Offers the rows of its tiles to each query's ranking. */
    RINGD_FN void run(const ringd_ctx *ctx, const pass &p, const tile_range &range)
    {
        const bool filtered = has_filter(ctx, p);
        const uint32_t place = own_place(ctx);
        tile t = {};

        for (uint32_t i = 0; i < range.tiles; i++) {
            const uint32_t first = first_row(range, i), row = first + place;
            const bool valid = place < tile_rows && row < p.used;
            const uint64_t tag = valid && filtered ? RINGD_STATE(ctx, tags)[row] : 0;
            const float norm = valid && by_cosine ? RINGD_STATE(ctx, norms)[row] : 0;

            report_step(ctx, i);
            prefetch_tile(ctx, p, range, i + range.prefetch_distance);
            set_rows(ctx, t, [&](uint32_t n) { return min_of(first + n, p.used - 1); });
#pragma unroll 1
            for (uint32_t query = 0; query < p.queries; query++) {
                float value = score_tile(ctx, t, query == 0, vector_of(ctx, p, query), norm);
                bool wanted = valid && tag_matches(scratch_of(ctx).infos[query].tag, tag);

                offer(ctx, ranking_of(ctx, p, query), wanted ? make_entry(value, row) : no_entry);
            }
        }
    }

    /* For a block. Scores the rows of `count` entries, as run() would, into `scored`. */
    RINGD_FN void rescore(const ringd_ctx *ctx, const void *query, const entry *entries,
                          uint32_t count, entry *scored)
    {
        const uint32_t place = own_place(ctx);

#pragma unroll 1
        for (uint32_t first = warp_index(ctx) * tile_rows; first < count;
             first += block_warps * tile_rows) {
            auto entry_in = [&](uint32_t n) { return entries[min_of(first + n, count - 1)]; };
            auto row_in = [&](uint32_t n) { return entry_in(n) ? row_of(entry_in(n)) : 0; };
            const uint32_t row = row_in(place);
            tile t;

            set_rows(ctx, t, row_in);

            float value = score_tile(ctx, t, true, query, RINGD_STATE(ctx, norms)[row]);

            if (place < tile_rows && first + place < count)
                scored[first + place] = entry_in(place) ? make_entry(value, row) : no_entry;
        }
    }
};

} // namespace search
