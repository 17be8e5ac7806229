/*
 * Bounds on a row's value, from the product of a rounded query and a rounded row.
 *
 * With c the centre, let x be the row less c, and q the query less `weight` times c. Then
 *
 *     value = offset + weight * bias + gain * q.x
 *
 * where the offset needs no row, and the bias no query. For a distance the weight is 1 and the gain
 * 2; otherwise the weight is what makes q shortest. If q' and x' are q and x after rounding,
 *
 *     |q.x - q'.x'| <= |q'| |x - x'| + |q - q'| |x| <= slack * radius,
 *
 * both by Cauchy-Schwarz, where slack is the length of (|q'|, |q - q'| / usual_error) and radius
 * that of (|x - x'|, |x| * usual_error). Each term is widened a little, to cover the f32 rounding
 * here and in the exact score.
 *
 * A form is a way to round. The narrow one has the 8-bit codes. The stored one has the rows as they
 * are, with no centre and their length as the radius, and rounds the query as tensor cores need.
 */
#pragma once

#include "narrow.h"

namespace search
{

struct query_terms {
    float scale; /* of its codes, times the gain */
    float weight, slack, offset;
    float widening; /* how much of the offset is only for rounding */
};

/* To within a few last places, and 0 for less than 1e-38. */
RINGD_FN float quick_root(float x)
{
    return x * rsqrtf(fmaxf(x, FLT_MIN));
}

/* The likeliest value, less the query's offset. */
RINGD_FN float estimate(float scale, float weight, const row_terms &row, float product)
{
    return weight * row.bias + scale * (row.scale * product);
}

/*
 * The part of the bound by which a value is very unlikely to be below its estimate. The errors of
 * the codes are as good as random, and this is eight times the deviation of their sum. Only guesses
 * at thresholds depend on it.
 */
template <class Form>
RINGD_FN float likely_part()
{
    return Form::centred ? fminf(6 / sqrtf(dim), 1) : 1;
}

struct narrow_form {
    typedef int32_t sum;
    static constexpr bool centred = true;
    static constexpr uint32_t chunks = code_chunks, code_bits = 8;
    static constexpr float largest_code = 127;

    /* Returns the code's bits, and leaves its value in `x`. */
    RINGD_FN uint32_t encode(float &x)
    {
        x = nearest_code(x);
        return (uint32_t)(int)x & 0xff;
    }

    RINGD_FN float slack(float length, float error)
    {
        return quick_root((length + error) * (length + error) +
                          error * error * (1 / (usual_error * usual_error)));
    }
};

/* The same rows, for a query whose codes have two bytes: 128 times the first, plus the second. */
struct fine_form : narrow_form {
    static constexpr uint32_t chunks = 2 * code_chunks, code_bits = 16;
    static constexpr float largest_code = 127 * 128;

    RINGD_FN uint32_t encode(float &x)
    {
        const float high = nearest_code(x * (1.0f / 128));

        x = nearest_code(x);
        return ((uint32_t)(int)high & 0xff) | ((uint32_t)(int)(x - 128 * high) & 0xff) << 8;
    }
};

struct stored_form {
    typedef float sum;
    static constexpr bool centred = false;
    static constexpr uint32_t chunks = divide_up(row_bytes, chunk_width);
    static constexpr uint32_t code_bits = 8 * sizeof(element);
    static constexpr float largest_code = 0x1p14f; /* well inside f16's range */

    RINGD_FN uint32_t encode(float &x)
    {
        const element code = half_rows ? x : __uint_as_float(__float_as_uint(x) & 0xffffe000u);
        uint32_t bits = 0;

        x = code;
        memcpy(&bits, &code, sizeof code);
        return bits;
    }

    /* A tensor core may lose a last place with each term, and keeps 11 bits of an f32. */
    RINGD_FN float slack(float length, float error)
    {
        return error + (length + error) * (dim * FLT_EPSILON + (half_rows ? 0 : 0x1p-10f));
    }

    RINGD_FN row_terms terms(float norm)
    {
        if (by_cosine)
            return {norm != 0 ? __fdividef(1, norm) : 0, 1, 0};
        return {1, norm + 1e-20f, by_distance ? -norm * norm * (1 - 4 * rounding) : 0};
    }
};

/*
 * Collective. Rounds a query whose values are at most `largest_bounded`, and calls store(i, word)
 * for each 32 bits of its codes, to the end of the last chunk.
 */
template <class Form, class Store>
RINGD_FN query_terms round_query(team t, const float *vector, const summary &s, Store store)
{
    constexpr uint32_t word_codes = 32 / Form::code_bits;
    constexpr float gain = by_distance ? 2 : 1;
    float weight = by_distance, whole[2] = {}; /* its products with itself and with the centre */
    uint32_t top = 0;

    if (!by_distance) {
#pragma unroll 4
        SEARCH_FOR(t, i, dim)
        {
            whole[0] += vector[i] * vector[i];
            whole[1] += Form::centred ? vector[i] * s.centre[i] : 0;
        }
        sum_each(t, whole);
        weight =
            Form::centred && s.centre_squared > 1e-20f ? __fdividef(whole[1], s.centre_squared) : 0;
    }

    auto value = [&](uint32_t i) {
        return Form::centred ? fmaf(-weight, s.centre[i], vector[i]) : vector[i];
    };

#pragma unroll 4
    SEARCH_FOR(t, i, dim)
    top = max(top, magnitude_bits(value(i)));

    const float scale = fmaxf(__uint_as_float(team_max(t, top)) * (1 / Form::largest_code), 1e-14f);
    const float inverse = __fdividef(1, scale);
    float squares[2] = {}; /* of the values and of the errors, in codes */

#pragma unroll 2
    SEARCH_FOR(t, word, Form::chunks * chunk_width / 4)
    {
        uint32_t codes = 0;

#pragma unroll
        for (uint32_t i = 0; i < word_codes; i++) {
            const uint32_t at = word * word_codes + i;
            const float scaled = at < dim ? value(at) * inverse : 0;
            float code = scaled;

            codes |= Form::encode(code) << i * Form::code_bits;
            squares[0] += scaled * scaled;
            squares[1] += (scaled - code) * (scaled - code);
        }
        store(word, codes);
    }
    sum_each(t, squares);

    /* The small numbers stand for squares that have underflowed. */
    const float length = quick_root(squares[0]), whole_length = quick_root(whole[0]) + 1e-17f;
    const float error = quick_root(squares[1]) + 2 * rounding * whole_length * inverse + 0.001f;
    const float own = squares[0] * scale * scale;
    const float centre_length = Form::centred ? quick_root(s.centre_squared) + 1e-17f : 0;
    const float widening = 4 * rounding * (by_distance ? own : whole_length * centre_length);

    return {gain * scale, weight, gain * scale * Form::slack(length, error) * 1.001f,
            (by_distance ? -own : whole[1]) + widening, widening};
}

/*
 * Which of a sample's best rows to take a threshold from, such that k of all the rows are very
 * likely to pass it. `share` is the part of the rows that is in the sample.
 */
RINGD_FN uint32_t sample_rank(uint32_t k, float share)
{
    const float expected = (float)k * share;

    return min_of(k, (uint32_t)(expected + 4.5f * quick_root(expected)) + 5);
}

} // namespace search
