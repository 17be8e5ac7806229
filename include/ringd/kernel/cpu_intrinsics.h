/*
 * For the CPU engine: those of CUDA's intrinsics and extra mathematics that need no other thread.
 * The fast approximations, such as __expf(), are the C library's exact functions.
 *
 * Each is a template, so that a source which defines its own stand-in of that name still compiles,
 * and gets its own.
 */
#ifndef RINGD_KERNEL_CPU_INTRINSICS_H
#define RINGD_KERNEL_CPU_INTRINSICS_H

#define RD_INTRINSIC(type, name, parameters, ...) \
    template <class = void>                       \
    static inline type name parameters            \
    {                                             \
        return __VA_ARGS__;                       \
    }

namespace rd
{

/* Keeps one operation's result from being fused or reordered with the next. */
template <class T>
RINGD_FN T rounded(T value)
{
    volatile T kept = value;

    return kept;
}

/* A GPU clamps a whole number to the type's range.
 * NaN gives 0 from a float to 32 bits, and else the top bit alone. */
template <class Int, class Real>
RINGD_FN Int saturate(Real whole)
{
    constexpr Int top_bit = (Int)(1ull << (8 * sizeof(Int) - 1));
    constexpr Int min = top_bit < 0 ? top_bit : 0, max = ~min;

    if (whole != whole)
        return sizeof(Int) == 4 && sizeof(Real) == 4 ? 0 : top_bit;
    return whole <= (Real)min ? min : whole >= (Real)max ? max : (Int)whole;
}

RINGD_FN uint64_t reverse_bits(uint64_t x)
{
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    return __builtin_bswap64((x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f));
}

RINGD_FN uint32_t permute_bytes(uint64_t bytes, uint32_t selector)
{
    uint32_t result = 0;

    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

template <class Byte>
RINGD_FN uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (Byte)(a >> shift) * (Byte)(b >> shift);
    return sum;
}

/* Exact at every multiple of a half, which sin(M_PI * x) is not. */
RINGD_FN double sin_pi(double x)
{
    double turn = remainder(x, 2);

    return sin(M_PI * (fabs(turn) > 0.5 ? copysign(1, turn) - turn : turn));
}

} // namespace rd

/* ---- Floating point ---- */

RD_INTRINSIC(float, __expf, (float x), expf(x))
RD_INTRINSIC(float, __exp10f, (float x), powf(10, x))
RD_INTRINSIC(float, __logf, (float x), logf(x))
RD_INTRINSIC(float, __log2f, (float x), log2f(x))
RD_INTRINSIC(float, __log10f, (float x), log10f(x))
RD_INTRINSIC(float, __powf, (float x, float y), powf(x, y))
RD_INTRINSIC(float, __sinf, (float x), sinf(x))
RD_INTRINSIC(float, __cosf, (float x), cosf(x))
RD_INTRINSIC(float, __tanf, (float x), tanf(x))
RD_INTRINSIC(float, __tanhf, (float x), tanhf(x))
RD_INTRINSIC(void, __sincosf, (float x, float *s, float *c), (void)(*s = sinf(x), *c = cosf(x)))
RD_INTRINSIC(float, __fdividef, (float x, float y), x / y)
RD_INTRINSIC(float, fdividef, (float x, float y), x / y)
RD_INTRINSIC(float, __saturatef, (float x), x > 1 ? 1 : x > 0 ? x : 0)
RD_INTRINSIC(float, __frsqrt_rn, (float x), (float)(1 / sqrt((double)x)))
RD_INTRINSIC(float, __fmaf_rn, (float x, float y, float z), fmaf(x, y, z))
RD_INTRINSIC(double, __fma_rn, (double x, double y, double z), fma(x, y, z))

#define RD_REAL(real, prefix, suffix)                                                \
    RD_INTRINSIC(real, __##prefix##add_rn, (real x, real y), rd::rounded(x + y))     \
    RD_INTRINSIC(real, __##prefix##sub_rn, (real x, real y), rd::rounded(x - y))     \
    RD_INTRINSIC(real, __##prefix##mul_rn, (real x, real y), rd::rounded((x) * (y))) \
    RD_INTRINSIC(real, __##prefix##div_rn, (real x, real y), rd::rounded(x / y))     \
    RD_INTRINSIC(real, __##prefix##rcp_rn, (real x), rd::rounded(1 / x))             \
    RD_INTRINSIC(real, __##prefix##sqrt_rn, (real x), rd::rounded(sqrt(x)))          \
    RD_INTRINSIC(real, rcbrt##suffix, (real x), 1 / cbrt(x))                         \
    RD_INTRINSIC(real, normcdf##suffix, (real x), (real)(erfc(-x * M_SQRT1_2) / 2))  \
    RD_INTRINSIC(real, sinpi##suffix, (real x), (real)rd::sin_pi(x))                 \
    RD_INTRINSIC(real, cospi##suffix, (real x), (real)rd::sin_pi(0.5 - fabs(remainder(x, 2))))
RD_REAL(float, f, f)
RD_REAL(double, d, )
#undef RD_REAL

RD_INTRINSIC(double, rsqrt, (double x), 1 / sqrt(x))

/* ---- Conversions ---- */

#define RD_CONVERT(real, name, integer)                                                      \
    RD_INTRINSIC(integer, __##real##2##name##_rn, (real x), rd::saturate<integer>(rint(x)))  \
    RD_INTRINSIC(integer, __##real##2##name##_rz, (real x), rd::saturate<integer>(trunc(x))) \
    RD_INTRINSIC(integer, __##real##2##name##_ru, (real x), rd::saturate<integer>(ceil(x)))  \
    RD_INTRINSIC(integer, __##real##2##name##_rd, (real x), rd::saturate<integer>(floor(x))) \
    RD_INTRINSIC(real, __##name##2##real##_rn, (integer x), (real)x)
#define RD_CONVERT_ALL(real)         \
    RD_CONVERT(real, int, int)       \
    RD_CONVERT(real, uint, unsigned) \
    RD_CONVERT(real, ll, long long)  \
    RD_CONVERT(real, ull, unsigned long long)
RD_CONVERT_ALL(float)
RD_CONVERT_ALL(double)
#undef RD_CONVERT_ALL
#undef RD_CONVERT

RD_INTRINSIC(float, __double2float_rn, (double x), (float)x)
RD_INTRINSIC(int, __float_as_int, (float x), rd::bit_cast<int>(x))
RD_INTRINSIC(unsigned, __float_as_uint, (float x), rd::bit_cast<unsigned>(x))
RD_INTRINSIC(float, __int_as_float, (int x), rd::bit_cast<float>(x))
RD_INTRINSIC(float, __uint_as_float, (unsigned x), rd::bit_cast<float>(x))
RD_INTRINSIC(long long, __double_as_longlong, (double x), rd::bit_cast<long long>(x))
RD_INTRINSIC(double, __longlong_as_double, (long long x), rd::bit_cast<double>(x))

/* ---- Integers ---- */

RD_INTRINSIC(int, __popc, (unsigned x), __builtin_popcount(x))
RD_INTRINSIC(int, __popcll, (unsigned long long x), __builtin_popcountll(x))
RD_INTRINSIC(int, __clz, (int x), x ? __builtin_clz(x) : 32)
RD_INTRINSIC(int, __clzll, (long long x), x ? __builtin_clzll(x) : 64)
RD_INTRINSIC(int, __ffs, (int x), __builtin_ffs(x))
RD_INTRINSIC(int, __ffsll, (long long x), __builtin_ffsll(x))
RD_INTRINSIC(unsigned, __brev, (unsigned x), rd::reverse_bits(x) >> 32)
RD_INTRINSIC(unsigned long long, __brevll, (unsigned long long x), rd::reverse_bits(x))
RD_INTRINSIC(int, __mulhi, (int x, int y), (int64_t)x *y >> 32)
RD_INTRINSIC(unsigned, __umulhi, (unsigned x, unsigned y), (uint64_t)x *y >> 32)
RD_INTRINSIC(long long, __mul64hi, (long long x, long long y), (__int128)x *y >> 64)
RD_INTRINSIC(unsigned long long, __umul64hi, (unsigned long long x, unsigned long long y),
             (unsigned __int128)x *y >> 64)
RD_INTRINSIC(unsigned, __sad, (int x, int y, unsigned z), z + max(x, y) - min(x, y))
RD_INTRINSIC(unsigned, __usad, (unsigned x, unsigned y, unsigned z), z + max(x, y) - min(x, y))
RD_INTRINSIC(int, __dp4a, (int a, int b, int sum), rd::dot_bytes<int8_t>(a, b, sum))
RD_INTRINSIC(unsigned, __dp4a, (unsigned a, unsigned b, unsigned sum),
             rd::dot_bytes<uint8_t>(a, b, sum))
RD_INTRINSIC(unsigned, __byte_perm, (unsigned low, unsigned high, unsigned selector),
             rd::permute_bytes((uint64_t)high << 32 | low, selector))
RD_INTRINSIC(unsigned, __funnelshift_l, (unsigned low, unsigned high, unsigned shift),
             ((uint64_t)high << 32 | low) << (shift & 31) >> 32)
RD_INTRINSIC(unsigned, __funnelshift_r, (unsigned low, unsigned high, unsigned shift),
             ((uint64_t)high << 32 | low) >> (shift & 31))

/* ---- Memory ---- */

RD_INTRINSIC(void, __threadfence, (), __atomic_thread_fence(__ATOMIC_SEQ_CST))
RD_INTRINSIC(void, __trap, (), __builtin_trap())

/* Volatile only so that a source's own, for a pointer to const, is the better match. */
template <class T>
static inline T __ldg(const volatile T *from)
{
    return *const_cast<const T *>(from);
}

#define RD_ATOMIC(name, ...)                                         \
    template <class T, class Value>                                  \
    static inline T name(T *word, Value given)                       \
    {                                                                \
        T value = (T)given;                                          \
                                                                     \
        return rd::update(word, [=](T old) { return __VA_ARGS__; }); \
    }
RD_ATOMIC(atomicAdd, old + 0u + value) /* unsigned, so that an int wraps */
RD_ATOMIC(atomicSub, (unsigned)old - (unsigned)value)
RD_ATOMIC(atomicExch, (void)old, value)
RD_ATOMIC(atomicMin, min(old, value))
RD_ATOMIC(atomicMax, max(old, value))
RD_ATOMIC(atomicAnd, old &value)
RD_ATOMIC(atomicOr, old | value)
RD_ATOMIC(atomicXor, old ^ value)
#undef RD_ATOMIC

template <class T, class Expected, class Value>
static inline T atomicCAS(T *word, Expected expected, Value value)
{
    return rd::update(word, [=](T old) { return old == (T)expected ? (T)value : old; });
}

#undef RD_INTRINSIC

#endif
