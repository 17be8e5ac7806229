/*
 * What the search needs beyond kernel.h: a warp's instructions, and teams. On the CPU engine a warp
 * and a block have one lane.
 */
#pragma once

#include <ringd/kernel.h>
#include <string.h>

namespace search
{

/* What one lane loads at a time. */
struct alignas(16) piece {
    uint32_t words[4];
};

/* A warp or a whole block, as chosen at run time, so that one copy of a function serves both. */
struct team {
    uint32_t rank, size;
};

#define SEARCH_FOR(t, i, n) for (uint32_t i = (t).rank, i##_end = (n); i < i##_end; i += (t).size)

#if RINGD_GPU

/*
 * Marks a function that is large or has many callers. Inlined into the dispatch loop, it would take
 * much longer to compile, and its loop invariants would take the scans' registers.
 */
#define SEARCH_OUTLINED static __device__ __noinline__

/* In such a function, tells the compiler that a pointer is into scratch. */
#define SEARCH_IN_SCRATCH(pointer) __builtin_assume(__isShared(pointer))

constexpr uint32_t lanes = 32, block_threads = RINGD_BLOCK_X;

/* Collective. A bit for each lane. */
RINGD_FN uint32_t lanes_where(bool holds)
{
    return __ballot_sync(~0u, holds);
}

/* Collective. */
template <class T>
RINGD_FN T from_lane(T value, uint32_t lane)
{
    return __shfl_sync(~0u, value, lane);
}

RINGD_FN void sync(team t)
{
    if (t.size == lanes)
        __syncwarp();
    else
        __syncthreads();
}

/* Adds one to a count in scratch, and returns what it was. */
RINGD_FN uint32_t increment(uint32_t &count)
{
    return atomicAdd(&count, 1);
}

/* For data that is read once. Not `.nc`, since this kernel also writes the rows. */
RINGD_FN piece load_streaming(const void *from)
{
    piece p;

    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(p.words[0]), "=r"(p.words[1]), "=r"(p.words[2]), "=r"(p.words[3])
                 : "l"(from));
    return p;
}

/* A hint to bring a range into L2, shared among `Lanes` lanes. */
template <uint32_t Lanes>
RINGD_FN void prefetch_lines(uint32_t lane, const void *from, uint32_t bytes)
{
    for (uint32_t at = 0; at < bytes; at += Lanes * 128)
        if (at + lane * 128 < bytes)
            asm volatile("prefetch.global.L2 [%0];" : : "l"((uint64_t)from + at + lane * 128));
}

/* For a warp. A hint to bring a range into L2, which takes neither registers nor room in L1. */
RINGD_FN void prefetch(uint32_t lane, const void *from, uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
    if (lane == 0 && bytes >= 16)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                     :
                     : "l"((uint64_t)from / 16 * 16), "r"(bytes / 16 * 16));
#else
    prefetch_lines<lanes>(lane, from, bytes);
#endif
}

#else

#define SEARCH_OUTLINED static
#define SEARCH_IN_SCRATCH(pointer) (void)0

constexpr uint32_t lanes = 1, block_threads = 1;

RINGD_FN uint32_t lanes_where(bool holds)
{
    return holds;
}

template <class T>
RINGD_FN T from_lane(T value, uint32_t)
{
    return value;
}

RINGD_FN void sync(team)
{
}

RINGD_FN uint32_t increment(uint32_t &count)
{
    return count++;
}

RINGD_FN void prefetch(uint32_t, const void *from, uint32_t bytes)
{
    for (uint32_t at = 0; at < bytes; at += 64)
        __builtin_prefetch((const uint8_t *)from + at, 0, 2);
}

#endif

constexpr uint32_t block_warps = block_threads / lanes;

static_assert(RINGD_BLOCK_X == 256 && RINGD_BLOCK_Y * RINGD_BLOCK_Z == 1, "block must be 256");

RINGD_FN team block_team(const ringd_ctx *ctx)
{
    ringd_ctx block = ringd_block(ctx);

    return {ringd_rank(&block), block_threads};
}

RINGD_FN team warp_of(team t)
{
    return {t.rank % lanes, lanes};
}

/* In its block. */
RINGD_FN uint32_t warp_index(const ringd_ctx *ctx)
{
    return block_team(ctx).rank / lanes;
}

/* For a warp. Gives each lane that `wants` one a place of its own from a count in device memory. */
RINGD_FN uint32_t take_place(uint32_t &count, bool wants, uint32_t lane)
{
    const uint32_t takers = lanes_where(wants);
    const uint32_t first = lane == 0 && takers ? ringd_atomic_add(&count, __popc(takers)) : 0;

    return from_lane(first, 0) + __popc(takers & ((1u << lane) - 1));
}

/* On a GPU this is a constant, which saves divisions. */
RINGD_FN uint32_t block_count(const ringd_ctx *ctx)
{
    return RINGD_GPU ? RINGD_GRID_BLOCKS : ringd_block_count(ctx);
}

/* Collective, and a barrier. Combines what each of a team's warps has, in a fixed order. */
template <class T, uint32_t N, class Op>
RINGD_FN void combine_warps(team t, T (&values)[N], Op op)
{
#if RINGD_GPU
    __shared__ __align__(16) T partials[N][block_warps];

    if (t.size > lanes) {
#pragma unroll
        for (uint32_t i = 0; i < N; i++)
            if (t.rank % lanes == 0)
                partials[i][t.rank / lanes] = values[i];
        sync(t);
#pragma unroll
        for (uint32_t i = 0; i < N; i++) {
            const T *p = partials[i];

            values[i] = op(op(op(p[0], p[1]), op(p[2], p[3])), op(op(p[4], p[5]), op(p[6], p[7])));
        }
    }
#endif
    sync(t);
}

/* Collective, and a barrier. Replaces each number by its sum over the team. */
template <class T, uint32_t N>
RINGD_FN void sum_each(team t, T (&values)[N])
{
#pragma unroll
    for (uint32_t apart = 1; apart < lanes; apart *= 2)
#pragma unroll
        for (uint32_t i = 0; i < N; i++)
            values[i] += from_lane(values[i], t.rank % lanes ^ apart);
    combine_warps(t, values, [](T a, T b) { return a + b; });
}

template <uint32_t N>
RINGD_FN void max_each(team t, uint32_t (&values)[N])
{
#pragma unroll
    for (uint32_t i = 0; i < N; i++) {
#if __CUDA_ARCH__ >= 800
        values[i] = __reduce_max_sync(~0u, values[i]);
#else
        for (uint32_t apart = 1; apart < lanes; apart *= 2)
            values[i] = max(values[i], from_lane(values[i], t.rank % lanes ^ apart));
#endif
    }
    combine_warps(t, values, [](uint32_t a, uint32_t b) { return max(a, b); });
}

template <class T>
RINGD_FN T team_sum(team t, T value)
{
    T values[] = {value};

    sum_each(t, values);
    return values[0];
}

RINGD_FN uint32_t team_max(team t, uint32_t value)
{
    uint32_t values[] = {value};

    max_each(t, values);
    return values[0];
}

/*
 * Shares 0 to n - 1 among a team, and calls use(i, load(i)). The compiler cannot move loads past
 * the stores of `use`, so `Depth` of them are grouped here.
 */
template <uint32_t Depth, class Load, class Use>
RINGD_FN void for_loaded(team t, uint32_t n, Load load, Use use)
{
    uint32_t first = t.rank;

#pragma unroll 1
    for (; RINGD_GPU && first + 2 * t.size < n; first += Depth * t.size) {
        decltype(load(0)) held[Depth];

#pragma unroll
        for (uint32_t j = 0; j < Depth; j++)
            held[j] = load(min(first + j * t.size, n - 1));
#pragma unroll
        for (uint32_t j = 0; j < Depth; j++)
            if (first + j * t.size < n)
                use(first + j * t.size, held[j]);
    }
#pragma unroll 1
    for (; first < n; first += t.size)
        use(first, load(first));
}

/* Copies an array from a place that is aligned for wider loads than its elements are. */
template <uint32_t Alignment, class T, uint32_t N>
RINGD_FN void copy_aligned(T (&to)[N], const T *from)
{
    struct alignas(Alignment) array {
        T values[N];
    };
    const array held = *(const array *)from;

#pragma unroll
    for (uint32_t i = 0; i < N; i++)
        to[i] = held.values[i];
}

/* These sort as magnitudes do, with not-a-number above infinity. */
RINGD_FN uint32_t magnitude_bits(float x)
{
    return __float_as_uint(x) & 0x7fffffffu;
}

} // namespace search
