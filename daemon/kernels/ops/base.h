/* What all operators use: a block's shape, integer helpers, and conversions between f16 and f32. */
#ifndef OPS_BASE_H
#define OPS_BASE_H

#include <ringd/kernel.h>

#include <cuda_fp16.h>
#include <float.h>
#include <string.h>

/* OPS_STEP marks a function that several layers of a model share, to spare the instruction cache.
 */
#if RINGD_GPU
#define OPS_METHOD __device__ __forceinline__
#define OPS_STEP static __device__ __noinline__
#define OPS_UNROLLED _Pragma("unroll")
#define OPS_ROLLED _Pragma("unroll 1")
#define OPS_VECTORISED OPS_UNROLLED
#else
#define OPS_METHOD inline __attribute__((always_inline))
#define OPS_STEP static __attribute__((noinline))
#define OPS_UNROLLED _Pragma("GCC unroll 32")
#define OPS_ROLLED
#define OPS_VECTORISED _Pragma("GCC unroll 1") /* unrolled first, it would not be */
#endif
#define OPS_FN static OPS_METHOD

namespace ops
{

constexpr uint32_t lanes = RINGD_GPU ? 32 : 1;
constexpr uint32_t warps = RINGD_GPU ? RINGD_BLOCK_X * RINGD_BLOCK_Y * RINGD_BLOCK_Z / lanes : 1;
constexpr uint32_t threads = lanes * warps;

/* An operand that is absent. */
struct none {
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

OPS_FN constexpr uint32_t min_of(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

OPS_FN constexpr uint32_t max_of(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

OPS_FN constexpr uint32_t divide_up(uint32_t a, uint32_t b)
{
    return (a + b - 1) / b;
}

OPS_FN constexpr uint32_t round_up(uint32_t a, uint32_t b)
{
    return divide_up(a, b) * b;
}

OPS_FN constexpr uint32_t power_of_two_from(uint32_t n)
{
    uint32_t power = 1;

    while (power < n)
        power *= 2;
    return power;
}

/*
 * Hidden from the optimiser. Were it to see that this never changes, it would work out every
 * operator's addresses ahead of the dispatch loop, and spill them.
 */
OPS_FN uint32_t thread_in_block()
{
    uint32_t thread = rd::thread_index();

#if RINGD_GPU
    asm volatile("" : "+r"(thread));
    __builtin_assume(thread < threads);
#endif
    return thread;
}

/* Collective, for a warp. Combines the values of each `Width` consecutive lanes, for all of them.
 */
template <uint32_t Width = lanes, class Combine>
OPS_FN float across_lanes(float value, [[maybe_unused]] Combine combine)
{
#if RINGD_GPU
    OPS_UNROLLED
    for (uint32_t step = Width / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffu, value, step));
#endif
    return value;
}

template <uint32_t Width = lanes>
OPS_FN float sum_of_lanes(float value)
{
    return across_lanes<Width>(value, [](float a, float b) { return a + b; });
}

/* If either is not a number, it may give the other. */
OPS_FN float larger(float a, float b)
{
    return RINGD_GPU ? fmaxf(a, b) : a < b ? b : a;
}

template <uint32_t Width = lanes>
OPS_FN float max_of_lanes(float value)
{
    return across_lanes<Width>(value, [](float a, float b) { return larger(a, b); });
}

template <class To, class From>
OPS_FN To bit_cast(From from)
{
    To to;

    static_assert(sizeof to == sizeof from);
    memcpy((void *)&to, &from, sizeof to);
    return to;
}

/* Elements that are moved together, in accesses of up to 16 bytes. */
template <class T, uint32_t Count>
struct alignas(min_of(16, Count * sizeof(T))) run {
    T at[Count];
};

template <uint32_t Count>
using floats = run<float, Count>;

template <uint32_t Count>
OPS_FN void operator+=(floats<Count> &sums, floats<Count> more)
{
    OPS_UNROLLED
    for (uint32_t i = 0; i < Count; i++)
        sums.at[i] += more.at[i];
}

template <uint32_t Count>
OPS_FN floats<Count> widen(floats<Count> values)
{
    return values;
}

#if !RINGD_GPU && defined(__F16C__)

/* The host's own instructions. Its header for them takes longer to compile than all of this. */
typedef float host_quad __attribute__((vector_size(16)));

template <uint32_t Count>
OPS_FN floats<Count> widen(run<__half, Count> values)
{
    uint64_t bits = 0;
    host_quad quad;
    floats<Count> wide;

    static_assert(Count <= 4);
    memcpy(&bits, &values, sizeof values);
    asm("vcvtph2ps %1, %0" : "=x"(quad) : "x"(bits));
    memcpy(&wide, &quad, sizeof wide);
    return wide;
}

template <uint32_t Count>
OPS_FN run<__half, Count> to_halves(floats<Count> values)
{
    host_quad quad = {};
    run<__half, Count> halves;

    static_assert(Count <= 4);
    memcpy(&quad, &values, sizeof values);
    asm("vcvtps2ph $0, %0, %0" : "+x"(quad));
    memcpy((void *)&halves, &quad, sizeof halves);
    return halves;
}

#else

template <uint32_t Count>
OPS_FN floats<Count> widen(run<__half, Count> values)
{
    floats<Count> wide;

    OPS_UNROLLED
    for (uint32_t i = 0; i < Count; i++)
        wide.at[i] = __half2float(values.at[i]);
    return wide;
}

template <uint32_t Count>
OPS_FN run<__half, Count> to_halves(floats<Count> values)
{
    run<__half, Count> halves;

#if RINGD_GPU
    OPS_UNROLLED
    for (uint32_t i = 1; i < Count; i += 2)
        *(__half2 *)&halves.at[i - 1] = __floats2half2_rn(values.at[i - 1], values.at[i]);
    if constexpr (Count % 2)
        halves.at[Count - 1] = __float2half(values.at[Count - 1]);
#else
    for (uint32_t i = 0; i < Count; i++)
        halves.at[i] = __float2half(values.at[i]);
#endif
    return halves;
}

#endif

template <class T, uint32_t Count>
OPS_FN run<T, Count> narrow(floats<Count> values)
{
    if constexpr (is_same<T, float>)
        return values;
    else
        return to_halves(values);
}

template <class T>
OPS_FN float to_float(T value)
{
    return widen(run<T, 1>{{value}}).at[0];
}

template <class T>
OPS_FN T from_float(float value)
{
    return narrow<T>(floats<1>{{value}}).at[0];
}

} // namespace ops

#endif
