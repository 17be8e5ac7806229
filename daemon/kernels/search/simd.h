/*
 * The CPU engine's inner loops, with AVX2 where the host has it. The compiler's header for those
 * instructions takes longer to compile than all of the search.
 */
#pragma once

#include <cuda_fp16.h>
#include <ringd/kernel.h>
#include <string.h>

namespace search
{

RINGD_FN float to_float(float x)
{
    return x;
}

#if !RINGD_GPU

typedef float eight_floats __attribute__((vector_size(32)));

/* `count` values, and then zeros. */
RINGD_FN void load_floats(eight_floats &to, const float *from, uint32_t count)
{
    to = eight_floats{};
    memcpy(&to, from, count * sizeof *from);
}

RINGD_FN void load_floats(eight_floats &to, const __half *from, uint32_t count)
{
#ifdef __F16C__
    int16_t halves __attribute__((vector_size(16))) = {};

    memcpy(&halves, from, count * sizeof *from);
    to = __builtin_ia32_vcvtph2ps256(halves);
#else
    for (uint32_t i = 0; i < 8; i++)
        to[i] = i < count ? (float)from[i] : 0;
#endif
}

#ifdef __AVX2__

/*
 * The products of a query's codes with each of a group's eight rows; see narrow.h. In the last
 * chunk a row's load may run on into other bytes of the copy, which meet zeros in the query.
 */
template <uint32_t Chunks, uint32_t LastWidth>
RINGD_FN void multiply_group(const uint8_t *group, const uint8_t *query, float (&products)[8])
{
    typedef char bytes __attribute__((vector_size(32)));
    typedef int16_t shorts __attribute__((vector_size(32)));
    typedef int32_t ints __attribute__((vector_size(32)));
    ints sums[8] = {};

    /* The instruction takes one side unsigned, so the rows get the query's signs. */
    auto add = [&](const uint8_t *rows, uint32_t stride, const uint8_t *codes) {
        bytes q, x;

        memcpy(&q, codes, sizeof q);

        const bytes sizes = __builtin_ia32_psignb256(q, q);

#pragma GCC unroll 8
        for (uint32_t r = 0; r < 8; r++) {
            memcpy(&x, rows + r * stride, sizeof x);
            sums[r] += __builtin_ia32_pmaddwd256(
                __builtin_ia32_pmaddubsw256(sizes, __builtin_ia32_psignb256(x, q)), shorts{} + 1);
        }
    };

    for (uint32_t half = 0; half < 2 * (Chunks - 1); half++)
        add(group + half / 2 * 512 + half % 2 * 32, 64, query + 32 * half);
    for (uint32_t at = 0; at < LastWidth; at += 32)
        add(group + (Chunks - 1) * 512 + at, LastWidth, query + (Chunks - 1) * 64 + at);

    auto halves_of = [&](uint32_t r) {
        return __builtin_ia32_phaddd256(__builtin_ia32_phaddd256(sums[r], sums[r + 1]),
                                        __builtin_ia32_phaddd256(sums[r + 2], sums[r + 3]));
    };
    const ints a = halves_of(0), b = halves_of(4);
    const ints whole = ints{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]} +
                       ints{a[4], a[5], a[6], a[7], b[4], b[5], b[6], b[7]};

    const eight_floats values = __builtin_convertvector(whole, eight_floats);

    memcpy(products, &values, sizeof values);
}

#else

template <uint32_t Chunks, uint32_t LastWidth>
RINGD_FN void multiply_group(const uint8_t *group, const uint8_t *query, float (&products)[8])
{
    for (uint32_t r = 0; r < 8; r++) {
        int32_t sum = 0;

        for (uint32_t c = 0; c < Chunks; c++) {
            const uint8_t *codes = group + 512 * c + r * (c + 1 < Chunks ? 64 : LastWidth);

            for (uint32_t i = 0; i < 64; i++)
                sum += (int8_t)codes[i] * (int8_t)query[64 * c + i];
        }
        products[r] = (float)sum;
    }
}

#endif
#endif

RINGD_FN float to_float(__half x)
{
#if !RINGD_GPU && defined(__F16C__)
    eight_floats values;

    load_floats(values, &x, 1);
    return values[0];
#else
    return x;
#endif
}

} // namespace search
