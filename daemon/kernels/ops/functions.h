/*
 * Activation functions, good to about 1e-6. They have no branches or calls, so that a CPU's
 * compiler can vectorise them.
 */
#ifndef OPS_FUNCTIONS_H
#define OPS_FUNCTIONS_H

#include "base.h"

namespace ops
{

/* `a` if `first`, else `b`, where both have been worked out. */
OPS_FN float choose(bool first, float a, float b)
{
#if RINGD_GPU
    return first ? a : b;
#else
    uint32_t mask = -(uint32_t)first;

    return bit_cast<float>((bit_cast<uint32_t>(a) & mask) | (bit_cast<uint32_t>(b) & ~mask));
#endif
}

OPS_FN float reciprocal(float x)
{
#if RINGD_GPU
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return 1 / x;
#endif
}

OPS_FN float exp(float x)
{
#if RINGD_GPU
    x *= 1.44269504f;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    /* e^x = 2^n e^r. The offset makes the conversion round down. Past the limits it is 0 or inf. */
    float limited = choose(x > 89, 89, choose(x > -104, x, -104));
    int32_t n = (int32_t)(limited * 1.44269504f + 256.5f) - 256;
    float r = limited - (float)n * 0.693359375f + (float)n * 2.12194440e-4f;
    float series =
        1 + r * (1 + r * (1.0f / 2 +
                          r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720))))));
    int32_t half = n >> 1; /* 2^n itself may not be a float */

    return choose(x != x, x,
                  series * bit_cast<float>((half + 127) << 23) *
                      bit_cast<float>((n - half + 127) << 23));
#endif
}

OPS_FN float relu(float x)
{
    return choose(x < 0, 0, x);
}

OPS_FN float sigmoid(float x)
{
    return reciprocal(1 + exp(-x));
}

OPS_FN float silu(float x)
{
    return x * sigmoid(x);
}

/* Near zero the difference would lose digits, so this and erf() take their series there. */
OPS_FN float tanh(float x)
{
    float square = x * x;
    float series = x + x * square * (-1.0f / 3 + square * (2.0f / 15 + square * (-17.0f / 315)));

    return choose(square < 0.0625f, series, 1 - 2 * reciprocal(1 + exp(2 * x)));
}

/* erfc(|x|), by formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7. */
OPS_FN float tail_of_erf(float x)
{
    float t = reciprocal(1 + 0.3275911f * fabsf(x));
    float sum = 0.254829592f +
                t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));

    return t * sum * exp(-x * x);
}

OPS_FN float erf(float x)
{
    float square = x * x;
    float series =
        1.12837917f * x * (1 + square * (-1.0f / 3 + square * (1.0f / 10 + square * (-1.0f / 42))));

    return choose(square < 0.0625f, series, copysignf(1 - tail_of_erf(x), x));
}

OPS_FN float gelu(float x)
{
    float tail = 0.5f * tail_of_erf(x * 0.70710678f);

    return x * choose(x < 0, tail, 1 - tail);
}

OPS_FN float gelu_tanh(float x)
{
    return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x));
}

} // namespace ops

#endif
