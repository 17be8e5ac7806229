/* What the search needs beyond kernel.h. On the CPU engine a warp has one lane. */
#pragma once

#include <ringd/kernel.h>
#include <string.h>

namespace search
{

/* What one lane loads at a time. */
struct alignas(16) piece {
    uint32_t words[4];
};

#if RINGD_GPU

/*
 * Marks a function that queries do not call. Inlined into the dispatch loop, it would take much
 * longer to compile, and its loop invariants would take the scans' registers.
 */
#define SEARCH_COLD static __device__ __noinline__

constexpr uint32_t lanes = 32;

/* Collective. A bit for each lane. */
RINGD_FN uint32_t lanes_where(bool holds)
{
    return __ballot_sync(~0u, holds);
}

RINGD_FN uint32_t lowest_bit(uint32_t set)
{
    return __ffs(set) - 1;
}

/* Collective. */
template <class T>
RINGD_FN T from_lane(T value, uint32_t lane)
{
    return __shfl_sync(~0u, value, lane);
}

/* Acquire and release, among the warps of a block. */
RINGD_FN void block_fence()
{
    asm volatile("fence.acq_rel.cta;" : : : "memory");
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

/* A hint to bring a range into L2, which takes neither registers nor room in L1. */
RINGD_FN void prefetch(const void *from, uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
    if (bytes >= 16)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                     :
                     : "l"((uint64_t)from / 16 * 16), "r"(bytes / 16 * 16));
#endif
}

/*
 * Collective. Adds to a 16 x 8 matrix the products of 16 queries and 8 rows, over 16 halves. Lane
 * 4g + t brings two words of row g, and the same two of a pair of queries, interleaved. It gets the
 * sums of that pair's first query with rows 2t and 2t + 1, then those of its second. Which halves
 * a lane brings is free, since permuting both sides alike leaves a dot product as it is.
 */
RINGD_FN void multiply(float (&sums)[4], const piece &pair, const uint32_t *row)
{
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(pair.words[0]), "r"(pair.words[1]), "r"(pair.words[2]), "r"(pair.words[3]),
          "r"(row[0]), "r"(row[1]));
#else
#pragma unroll
    for (uint32_t w = 0; w < 2; w++)
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
            "{%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(pair.words[2 * w]), "r"(pair.words[2 * w + 1]), "r"(row[w]));
#endif
}

#else

#define SEARCH_COLD static

constexpr uint32_t lanes = 1;

RINGD_FN uint32_t lanes_where(bool holds)
{
    return holds;
}

RINGD_FN uint32_t lowest_bit(uint32_t)
{
    return 0;
}

template <class T>
RINGD_FN T from_lane(T value, uint32_t)
{
    return value;
}

RINGD_FN void block_fence()
{
}

RINGD_FN piece load_streaming(const void *from)
{
    return *(const piece *)from;
}

RINGD_FN void prefetch(const void *, uint32_t)
{
}

#endif

constexpr uint32_t block_threads = RINGD_GPU ? RINGD_BLOCK_X : 1;
constexpr uint32_t block_warps = block_threads / lanes;

static_assert(RINGD_BLOCK_X % 32 == 0 && RINGD_BLOCK_Y * RINGD_BLOCK_Z == 1,
              "block must be one multiple of 32");

RINGD_FN uint32_t lane_index(const ringd_ctx *ctx)
{
    ringd_ctx warp = ringd_warp(ctx);

    return ringd_rank(&warp);
}

/* In its block. */
RINGD_FN uint32_t warp_index(const ringd_ctx *ctx)
{
    ringd_ctx block = ringd_block(ctx);

    return ringd_rank(&block) / lanes;
}

RINGD_FN void sync_warp(const ringd_ctx *ctx)
{
    ringd_ctx warp = ringd_warp(ctx);

    ringd_sync(&warp);
}

} // namespace search
