/*
 * The narrow copy: each row less the index's centre, as 8-bit codes, with what is needed to bound
 * the error. For a cosine the row is first scaled to length 1. Any centre gives right answers; one
 * near the mean makes the codes tell rows apart that lie far from the origin.
 *
 * Eight rows make a group. A group has chunks, each with 64 codes of each of its rows, which a warp
 * loads at once. The last chunk may be narrower. After all the groups come the rows' terms.
 */
#pragma once

#include "index.h"

namespace search
{

constexpr uint32_t group_rows = 8, chunk_width = 64, chunk_bytes = group_rows * chunk_width;
constexpr uint32_t code_bytes = round_up(dim, 4);
constexpr uint32_t code_chunks = divide_up(code_bytes, chunk_width);
constexpr uint32_t last_width = code_bytes - (code_chunks - 1) * chunk_width;

/* What bounds.h needs of a row. */
struct row_terms {
    float scale;  /* of its codes */
    float radius; /* a query's `slack` times this bounds the error of their product */
    float bias;   /* the part of its value that needs no query */
};

struct packed_terms {
    float bias;
    uint32_t sizes; /* the top halves of `scale` and, below it, of `radius` */
};

constexpr uint32_t group_bytes = group_rows * code_bytes;

/* A scan's last tile may reach past the last row. */
constexpr uint64_t narrow_rows = (capacity / group_rows + 8ull) * group_rows;

/* search.yaml leaves the copy out where it would take too much memory. */
constexpr bool has_narrow_copy = RINGD_STATE_LEN(narrow) > 1;

static_assert(!has_narrow_copy ||
                  RINGD_STATE_LEN(narrow) == narrow_rows * (code_bytes + sizeof(packed_terms)),
              "its size in search.yaml");

/* About the error of a vector's codes, as a part of its length. Another number only prunes less. */
constexpr float usual_error = 0.008f;

/* Bounds the relative error of an f32 sum over a vector, however it is shared among lanes. */
constexpr float rounding = (dim / min_of(lanes, 8) + 64) * FLT_EPSILON / 2;

/* The bounds' arithmetic could overflow for a vector with a larger value, so it gets none. */
constexpr float largest_bounded = 1e15f;

RINGD_FN uint8_t *group_at(const ringd_ctx *ctx, uint32_t group)
{
    return RINGD_STATE(ctx, narrow) + (uint64_t)group * group_bytes;
}

RINGD_FN packed_terms *terms_of(const uint8_t *narrow)
{
    return (packed_terms *)(narrow + narrow_rows * code_bytes);
}

/* Where a row's codes for a chunk lie in its group. */
RINGD_FN uint32_t codes_at(uint32_t chunk, uint32_t row)
{
    return chunk * chunk_bytes + row * (chunk + 1 < code_chunks ? chunk_width : last_width);
}

RINGD_FN row_terms unpack(const packed_terms &terms)
{
    return {__uint_as_float(terms.sizes & 0xffff0000u), __uint_as_float(terms.sizes << 16),
            terms.bias};
}

RINGD_FN float radius_of(const ringd_ctx *ctx, uint32_t row)
{
    return unpack(terms_of(group_at(ctx, 0))[row]).radius;
}

/* The least number of 16 bits that is at least `x`, which is not negative. */
RINGD_FN float rounded_up(float x)
{
    return __uint_as_float((__float_as_uint(x) + 0xffffu) & 0xffff0000u);
}

/* The nearest whole number to one below 2^22, in a way that is quick on any processor. */
RINGD_FN float nearest_code(float x)
{
    return (x + 0x1.8p23f) - 0x1.8p23f;
}

/* Value `i` of a row as it is compared. */
RINGD_FN float compared(const element *vector, float norm, uint32_t i)
{
    const float x = to_float(vector[i]);

    return by_cosine ? x * (norm != 0 ? 1 / norm : 0) : x;
}

/* For a warp. Writes a row's codes and terms. */
RINGD_FN void encode_row(const ringd_ctx *ctx, team warp, uint32_t row, float norm)
{
    const element *vector = row_at(ctx, row);
    const float *centre = summary_of(ctx).centre;
    uint8_t *group = group_at(ctx, row / group_rows);
    uint32_t top = 0;

    SEARCH_FOR(warp, i, dim)
    top = max(top, magnitude_bits(compared(vector, norm, i) - centre[i]));

    const float largest = __uint_as_float(team_max(warp, top));
    const bool bounded = largest <= largest_bounded;
    const float scale = bounded ? rounded_up(fmaxf(largest / 127, 1e-18f)) : 0;
    const float inverse = bounded ? 1 / scale : 0;
    float squares[2] = {}; /* of the errors and of the values, in codes */
    double bias = 0;

    SEARCH_FOR(warp, word, code_bytes / 4)
    {
        uint32_t codes = 0;

#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            const uint32_t at = 4 * word + i;

            if (at >= dim || !bounded)
                break;

            const float x = compared(vector, norm, at) - centre[at];
            const float scaled = x * inverse, code = nearest_code(scaled);

            codes |= ((uint32_t)(int)code & 0xff) << 8 * i;
            squares[0] += (scaled - code) * (scaled - code);
            squares[1] += scaled * scaled;
            bias += (double)x * (by_distance ? -x : centre[at]);
        }
        *(uint32_t *)(group + codes_at(word / 16, row % group_rows) + word % 16 * 4) = codes;
    }
    sum_each(warp, squares);
    bias = team_sum(warp, bias);

    const float error = sqrtf(squares[0] + usual_error * usual_error * squares[1]);
    const float radius = bounded ? rounded_up(scale * (error * 1.001f + 0.001f)) : INFINITY;

    if (warp.rank == 0)
        terms_of(group_at(ctx, 0))[row] = {(float)bias * (by_distance ? 1 - 4 * rounding : 1),
                                           __float_as_uint(scale) | __float_as_uint(radius) >> 16};
}

/* For a warp. In double precision, where no square overflows. */
RINGD_FN float length_of(team warp, const element *vector)
{
    double squares = 0;

    SEARCH_FOR(warp, i, dim)
    {
        const double x = to_float(vector[i]);

        squares += x * x;
    }
    return (float)sqrt(team_sum(warp, squares));
}

/* For a warp. Makes all that follows from a row's vector. */
SEARCH_OUTLINED void derive_row(const ringd_ctx *ctx, uint32_t row)
{
    const team warp = warp_of(block_team(ctx));
    const float norm = length_of(warp, row_at(ctx, row));

    if (warp.rank == 0)
        RINGD_STATE(ctx, norms)[row] = norm;
    if (has_narrow_copy)
        encode_row(ctx, warp, row, norm);
}

/* Collective, and a barrier. Moves the centre to a sample's mean, and derives all rows anew. */
SEARCH_OUTLINED void derive_all_rows(const ringd_ctx *ctx)
{
    const team warp = warp_of(block_team(ctx));
    const uint32_t used = rows_used(ctx), sampled = has_narrow_copy ? min_of(used, 512) : 0;
    float *norms = RINGD_STATE(ctx, norms);
    summary &s = summary_of(ctx);
    auto sample_row = [&](uint32_t i) { return (uint32_t)((uint64_t)i * used / max(sampled, 1u)); };

    for_warps(ctx, sampled, [&](uint32_t i) {
        const float norm = length_of(warp, row_at(ctx, sample_row(i)));

        if (warp.rank == 0)
            norms[sample_row(i)] = norm;
    });
    ringd_sync(ctx);
    for_warps(ctx, dim, [&](uint32_t column) {
        float sum = 0;

        SEARCH_FOR(warp, i, sampled)
        {
            const float x = compared(row_at(ctx, sample_row(i)), norms[sample_row(i)], column);

            sum += fabsf(x) <= largest_bounded ? x : 0;
        }
        sum = team_sum(warp, sum);
        if (warp.rank == 0)
            s.centre[column] = sum / (float)max(sampled, 1u);
    });
    ringd_sync(ctx);
    for_warps(ctx, 1, [&](uint32_t) {
        float squares = 0;

        SEARCH_FOR(warp, i, dim)
        squares += s.centre[i] * s.centre[i];
        squares = team_sum(warp, squares);
        if (warp.rank == 0) {
            s.centre_squared = squares;
            s.centred_rows = used;
        }
    });
    for_warps(ctx, used, [&](uint32_t row) { derive_row(ctx, row); });
    ringd_sync(ctx);
    for_warps(ctx, 1, [&](uint32_t) {
        float sum = 0;

        SEARCH_FOR(warp, i, sampled)
        {
            const float radius = radius_of(ctx, sample_row(i));

            sum += is_finite(radius) ? radius : 0;
        }
        sum = team_sum(warp, sum);
        if (warp.rank == 0)
            s.mean_radius = sum / (float)max(sampled, 1u);
    });
    ringd_sync(ctx);
}

} // namespace search
