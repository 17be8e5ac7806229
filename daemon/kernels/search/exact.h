/*
 * What defines every score: the f32 query against a stored row, summed in f32 in an order that
 * depends on `dim` alone. So no answer depends on how its rows were found.
 */
#pragma once

#include "ranking.h"

namespace search
{

struct stored_rows {
    const element *vectors;
    const float *norms;
};

RINGD_FN stored_rows stored_rows_of(const ringd_ctx *ctx)
{
    return {RINGD_STATE(ctx, vectors), RINGD_STATE(ctx, norms)};
}

RINGD_FN entry exact_entry(float sum, float norm, uint32_t row)
{
    return make_entry(by_distance ? -sum : by_cosine && norm != 0 ? sum / norm : sum, row);
}

#if RINGD_GPU

/* A unit is what a lane loads at once: as much as the rows' alignment allows. */
constexpr uint32_t unit_bytes = alignment_of(row_bytes);
constexpr uint32_t unit_elements = unit_bytes / sizeof(element), row_units = dim / unit_elements;

/* The loads that a lane has in flight. */
constexpr uint32_t unit_loads = unit_bytes == 16 ? 12 : 24;

RINGD_FN constexpr uint32_t lanes_for_row()
{
    uint32_t n = 1;

    while (n < lanes && (n < min_of(row_units, 128 / unit_bytes) || n * unit_loads < row_units))
        n *= 2;
    return n;
}

/* `row_lanes` lanes share `lane_rows` rows, and read whole cache lines of them. */
constexpr uint32_t row_lanes = lanes_for_row();
constexpr uint32_t row_steps = divide_up(row_units, row_lanes *unit_loads);
constexpr uint32_t step_units = divide_up(row_units, row_lanes *row_steps);
constexpr uint32_t lane_rows = min_of(min_of(unit_loads / step_units, row_lanes), 4);
constexpr uint32_t warp_rows = lanes / row_lanes * lane_rows;

/* A query's length with its padding of zeros. */
constexpr uint32_t components = round_up(row_steps * step_units * row_lanes * unit_elements, 4);

template <class T>
struct alignas(min_of(unit_elements * sizeof(T), 16)) unit_of {
    T values[unit_elements];
};

RINGD_FN unit_of<element> load_unit(const element *row, size_t i)
{
    unit_of<element> unit = {};

    if (row_steps * step_units * row_lanes > row_units && i >= row_units)
        return unit;
    if constexpr (unit_bytes == sizeof(piece)) {
        const piece p = load_streaming((const piece *)row + i);

        memcpy(&unit, &p, sizeof unit);
        return unit;
    }
    return ((const unit_of<element> *)row)[i];
}

/* Collective, but no barrier. Gives `count` entries their exact values. */
RINGD_FN void score_entries(team t, stored_rows rows, const float *query, entry *entries,
                            uint32_t count)
{
    const uint32_t lane = t.rank % lanes, part = lane % row_lanes;
    const uint32_t stride = t.size / lanes * warp_rows;
    uint32_t ahead = t.rank / row_lanes * lane_rows + stride;

#pragma unroll 1
    for (uint32_t start = t.rank / lanes * warp_rows; start < count; start += stride) {
        const uint32_t first = start + lane / row_lanes * lane_rows;
        const bool has_own = part < lane_rows && first + part < count;
        const uint32_t own_row = has_own ? row_of(entries[first + part]) : 0;
        const float norm = by_cosine ? rows.norms[own_row] : 0;
        const element *from[lane_rows];
        float sums[lane_rows][4] = {}, own = 0;

        /* The rows are scattered, so a load alone would wait long. */
#pragma unroll 1
        for (; row_bytes >= 256 && ahead < min_of(first + 3 * stride, count); ahead += stride)
            for (uint32_t r = 0; r < lane_rows && ahead + r < count; r++)
                prefetch_lines<row_lanes>(
                    part, rows.vectors + (uint64_t)row_of(entries[ahead + r]) * dim, row_bytes);
#pragma unroll
        for (uint32_t r = 0; r < lane_rows; r++)
            from[r] = rows.vectors + (uint64_t)from_lane(own_row, lane - part + r) * dim;
#pragma unroll 1
        for (uint32_t step = 0; step < row_steps; step++) {
            const size_t at = step * step_units * row_lanes + part;
            unit_of<element> held[step_units][lane_rows];

#pragma unroll
            for (uint32_t i = 0; i < step_units; i++)
#pragma unroll
                for (uint32_t r = 0; r < lane_rows; r++)
                    held[i][r] = load_unit(from[r], at + i * row_lanes);
#pragma unroll
            for (uint32_t i = 0; i < step_units; i++) {
                const unit_of<float> q = ((const unit_of<float> *)query)[at + i * row_lanes];

#pragma unroll
                for (uint32_t n = 0; n < lane_rows * unit_elements; n++) {
                    const uint32_t r = n / unit_elements, j = n % unit_elements;
                    const float x = held[i][r].values[j], y = q.values[j];
                    float &sum = sums[r][(i * unit_elements + j) % 4];

                    sum = by_distance ? fmaf(x - y, x - y, sum) : fmaf(x, y, sum);
                }
            }
        }
#pragma unroll
        for (uint32_t r = 0; r < lane_rows; r++) {
            float sum = (sums[r][0] + sums[r][1]) + (sums[r][2] + sums[r][3]);

#pragma unroll
            for (uint32_t apart = 1; apart < row_lanes; apart *= 2)
                sum += from_lane(sum, lane ^ apart);
            own = part == r ? sum : own;
        }
        if (has_own)
            entries[first + part] = exact_entry(own, norm, own_row);
    }
}

#else

constexpr uint32_t components = round_up(dim, 8);

RINGD_FN void score_entries(team, stored_rows rows, const float *query, entry *entries,
                            uint32_t count)
{
    for (uint32_t n = 0; n < count; n++) {
        const uint32_t row = row_of(entries[n]);
        const element *x = rows.vectors + (uint64_t)row * dim;
        eight_floats sums[4] = {};
        auto add = [&](eight_floats &sum, uint32_t i, uint32_t length) {
            eight_floats a, b;

            load_floats(a, x + i, length);
            load_floats(b, query + i, 8);
            sum += by_distance ? (a - b) * (a - b) : a * b;
        };

        if (n + 2 < count)
            prefetch(0, rows.vectors + (uint64_t)row_of(entries[n + 2]) * dim, row_bytes);
        for (uint32_t i = 0; i + 32 <= dim; i += 32) {
#pragma GCC unroll 4
            for (uint32_t j = 0; j < 4; j++)
                add(sums[j], i + 8 * j, 8);
        }
#pragma GCC unroll 4
        for (uint32_t i = dim / 32 * 32; i < dim; i += 8)
            add(sums[i / 8 % 4], i, min_of(dim - i, 8));

        const eight_floats s = (sums[0] + sums[1]) + (sums[2] + sums[3]);

        entries[n] = exact_entry(((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7])),
                                 by_cosine ? rows.norms[row] : 0, row);
    }
}

#endif

} // namespace search
