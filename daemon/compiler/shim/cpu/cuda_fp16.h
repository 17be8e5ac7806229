/*
 * <cuda_fp16.h> for the CPU engine: __half, its conversions and its arithmetic. A double holds the
 * sum, product or quotient of two halves closely enough that rounding it again gives the GPU's
 * bits.
 */
#pragma once

#include <math.h>
#include <stdint.h>

namespace rd
{

enum class rounding {
    suggestion,
    to_zero,
    down,
    up
};

inline float half_value(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? (float)fraction * 0x1p-24f
                                 : (float)(1024 + fraction) * (float)(1 << exponent) * 0x1p-25f;
    return bits >> 15 ? -size : size;
}

/* Integers only, so that `fast_math` cannot change it. */
inline uint16_t half_bits(double value, rounding mode = rounding::suggestion)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    uint16_t sign = bits >> 48 & 0x8000;
    int exponent = (int)(bits >> 52 & 2047) - 1023;
    uint64_t fraction = bits & ((1ull << 52) - 1);
    bool outward = mode == (sign ? rounding::down : rounding::up);

    if (exponent == 1024)
        return fraction ? 0x7fff : sign | 0x7c00;
    if (exponent > 15)
        return sign | (mode == rounding::suggestion || outward ? 0x7c00 : 0x7bff);
    if (exponent < -26)
        return sign | (outward && bits << 1);

    int dropped = 42 + (exponent < -14 ? -14 - exponent : 0);
    fraction |= 1ull << 52;
    uint64_t kept = fraction >> dropped, rest = fraction - (kept << dropped);
    if (mode == rounding::suggestion ? rest + (kept & 1) > 1ull << (dropped - 1) : outward && rest)
        kept++;
    /* The leading one of `kept`, and any carry out of it, add to the exponent. */
    return sign | (uint16_t)(kept + (exponent < -14 ? 0 : (exponent + 14) << 10));
}

} // namespace rd

struct __half {
    uint16_t bits;

    __half() = default;

    template <class Number, class = decltype((double)Number())>
    __half(Number value) : bits(rd::half_bits((double)value))
    {
    }

    operator float() const
    {
        return rd::half_value(bits);
    }
};
typedef __half half;

#define RD_FUNCTION(result, name, parameters, value) \
    inline result name parameters                    \
    {                                                \
        return value;                                \
    }

inline __half __ushort_as_half(unsigned short bits)
{
    __half value;
    value.bits = bits;
    return value;
}
RD_FUNCTION(__half, __short_as_half, (short bits), __ushort_as_half((unsigned short)bits))
RD_FUNCTION(unsigned short, __half_as_ushort, (__half a), a.bits)
RD_FUNCTION(short, __half_as_short, (__half a), (short)a.bits)

RD_FUNCTION(float, __half2float, (__half a), a)
RD_FUNCTION(__half, __float2half, (float a), a)
RD_FUNCTION(__half, __double2half, (double a), a)

#define RD_ROUNDED(suffix, mode, to_whole)                              \
    RD_FUNCTION(__half, __float2half_##suffix, (float a),               \
                __ushort_as_half(rd::half_bits(a, rd::rounding::mode))) \
    RD_FUNCTION(__half, __int2half_##suffix, (int a),                   \
                __ushort_as_half(rd::half_bits(a, rd::rounding::mode))) \
    RD_FUNCTION(__half, __uint2half_##suffix, (unsigned a),             \
                __ushort_as_half(rd::half_bits(a, rd::rounding::mode))) \
    RD_FUNCTION(int, __half2int_##suffix, (__half a),                   \
                isnan((float)a) ? 0 : (int)fmin(fmax(to_whole(a), INT32_MIN), INT32_MAX))
RD_ROUNDED(rn, suggestion, rintf)
RD_ROUNDED(rz, to_zero, truncf)
RD_ROUNDED(rd, down, floorf)
RD_ROUNDED(ru, up, ceilf)
#undef RD_ROUNDED

#define RD_ARITHMETIC(name, op)                                                      \
    RD_FUNCTION(__half, name, (__half a, __half b), (double)a op(double) b)          \
    RD_FUNCTION(__half, operator op, (const __half &a, const __half &b), name(a, b)) \
    RD_FUNCTION(__half &, operator op##=, (__half & a, const __half &b), a = name(a, b))
RD_ARITHMETIC(__hadd, +)
RD_ARITHMETIC(__hsub, -)
RD_ARITHMETIC(__hmul, *)
RD_ARITHMETIC(__hdiv, /)
#undef RD_ARITHMETIC

RD_FUNCTION(__half, __hfma, (__half a, __half b, __half c), fma((double)a, (double)b, (double)c))
RD_FUNCTION(__half, __hneg, (__half a), -(float)a)
RD_FUNCTION(__half, operator-, (const __half &a), __hneg(a))
RD_FUNCTION(__half, __habs, (__half a), fabsf(a))
RD_FUNCTION(__half, __hmax, (__half a, __half b), fmaxf(a, b))
RD_FUNCTION(__half, __hmin, (__half a, __half b), fminf(a, b))
RD_FUNCTION(bool, __heq, (__half a, __half b), (float)a == (float)b)
RD_FUNCTION(bool, __hne, (__half a, __half b), islessgreater((float)a, (float)b))
RD_FUNCTION(bool, __hlt, (__half a, __half b), (float)a < (float)b)
RD_FUNCTION(bool, __hle, (__half a, __half b), (float)a <= (float)b)
RD_FUNCTION(bool, __hgt, (__half a, __half b), (float)a > (float)b)
RD_FUNCTION(bool, __hge, (__half a, __half b), (float)a >= (float)b)
RD_FUNCTION(bool, __hisnan, (__half a), isnan((float)a))
RD_FUNCTION(int, __hisinf, (__half a), !isinf((float)a) ? 0 : a.bits >> 15 ? -1 : 1)
#undef RD_FUNCTION
