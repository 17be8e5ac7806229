/* The GPU's matrix instructions and asynchronous copies, for each generation. */
#pragma once

#include "index.h"

namespace search
{

/* Turing's tensor cores do not take f32. */
constexpr bool can_multiply_stored = half_rows || __CUDA_ARCH__ >= 800;

#define SEARCH_MMA(shape, constraint)                                                              \
    asm volatile("mma.sync.aligned." shape " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "       \
                 "{%0, %1, %2, %3};"                                                               \
                 : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]),                  \
                   constraint(sums[3])                                                             \
                 : "r"(pair.words[0]), "r"(pair.words[1]), "r"(pair.words[2]), "r"(pair.words[3]), \
                   "r"(row[0]), "r"(row[1]))

/*
 * For a warp. Adds to a 16 x 8 matrix the products of 16 queries and 8 rows, over 32 bytes of
 * codes. Lane 4g + t brings two words of row g, and the same two of queries g and g + 8,
 * interleaved. It gets the sums of query g with rows 2t and 2t + 1, then those of query g + 8.
 * Which words a lane brings is free, since permuting both sides alike leaves a product as it is.
 */
RINGD_FN void multiply(int32_t (&sums)[4], const piece &pair, const uint32_t *row)
{
#if __CUDA_ARCH__ >= 800
    SEARCH_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
#else
#pragma unroll
    for (uint32_t w = 0; w < 4; w++)
        asm volatile(
            "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[w % 2 * 2]), "+r"(sums[w % 2 * 2 + 1])
            : "r"(pair.words[w]), "r"(row[w / 2]));
#endif
}

/* The same for the rows as they are stored. */
RINGD_FN void multiply(float (&sums)[4], const piece &pair, const uint32_t *row)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (half_rows)
        SEARCH_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
    else
        SEARCH_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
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

#undef SEARCH_MMA

/*
 * A chunk in scratch has 64 bytes of each of 128 rows, and is aligned to 512. This gives a byte's
 * place in it. The order of each row's pieces is that which a warpgroup's instruction calls its
 * 64-byte swizzle; it lets eight rows be read at once.
 */
RINGD_FN uint32_t swizzled(uint32_t row, uint32_t byte)
{
    return row * 64 + (byte ^ row / 2 % 4 * 16);
}

RINGD_FN uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define SEARCH_4(c, i) c(sums[i][0]), c(sums[i][1]), c(sums[i][2]), c(sums[i][3])
#define SEARCH_16(c, i) SEARCH_4(c, i), SEARCH_4(c, i + 1), SEARCH_4(c, i + 2), SEARCH_4(c, i + 3)
#define SEARCH_SUMS(c) SEARCH_16(c, 0), SEARCH_16(c, 4), SEARCH_16(c, 8), SEARCH_16(c, 12)
#define SEARCH_WGMMA(shape, options, constraint)                                           \
    asm volatile(                                                                          \
        "wgmma.mma_async.sync.aligned." shape " {"                                         \
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"   \
        "}, %64, %65, 1" options ";"                                                       \
        : SEARCH_SUMS(constraint)                                                          \
        : "l"(a), "l"(b))

RINGD_FN void start_wgmma(int32_t (&sums)[16][4], uint64_t a, uint64_t b)
{
    SEARCH_WGMMA("m64n128k32.s32.s8.s8", "", "+r");
}

RINGD_FN void start_wgmma(float (&sums)[16][4], uint64_t a, uint64_t b)
{
    if constexpr (half_rows)
        SEARCH_WGMMA("m64n128k16.f32.f16.f16", ", 1, 1, 0, 0", "+f");
    else
        SEARCH_WGMMA("m64n128k8.f32.tf32.tf32", ", 1, 1", "+f");
}

RINGD_FN void await_product(int32_t (&sums)[16][4])
{
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SEARCH_SUMS("+r") : : "memory");
}

RINGD_FN void await_product(float (&sums)[16][4])
{
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SEARCH_SUMS("+f") : : "memory");
}

#undef SEARCH_WGMMA
#undef SEARCH_SUMS
#undef SEARCH_16
#undef SEARCH_4

RINGD_FN uint64_t describe_chunk(const uint8_t *chunk)
{
    constexpr uint64_t swizzle_of_64 = 2ull << 62, eight_rows_apart = (512ull / 16) << 32;

    return swizzle_of_64 | eight_rows_apart | 1 << 16 | (shared_address(chunk) & 0x3ffff) / 16;
}

/*
 * For a block. Starts to add the products of a chunk of queries with one of rows. A warp gets those
 * of its 16 queries, for each eight rows as multiply() leaves them. Only `count` queries matter.
 */
template <class Sum>
RINGD_FN void start_product(Sum (&sums)[16][4], const uint8_t *queries, const uint8_t *rows,
                            uint32_t thread, uint32_t)
{
    const uint64_t a = describe_chunk(queries + thread / 128 * 64 * 64), b = describe_chunk(rows);

    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
    start_wgmma(sums, a, b);
    start_wgmma(sums, a + 2, b + 2);
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

#else

/* For a warp. Lanes 8i to 8i + 7 give eight pieces, and lane 4g + t gets word t of the g-th. */
RINGD_FN piece load_matrices(const uint8_t *from)
{
    piece p;

    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(p.words[0]), "=r"(p.words[1]), "=r"(p.words[2]), "=r"(p.words[3])
                 : "r"(shared_address(from)));
    return p;
}

template <class Sum>
RINGD_FN void start_product(Sum (&sums)[16][4], const uint8_t *queries, const uint8_t *rows,
                            uint32_t thread, uint32_t count)
{
    const uint32_t lane = thread % lanes, first = thread / lanes * 16;

    if (first >= count)
        return;

    const piece pairs[] = {
        load_matrices(queries + swizzled(first + lane % 16, lane / 16 * 16)),
        load_matrices(queries + swizzled(first + lane % 16, lane / 16 * 16 + 32))};

#pragma unroll
    for (uint32_t g = 0; g < 16; g++) {
        const piece row = load_matrices(rows + g * 512 + swizzled(lane % 8, lane / 8 * 16));

        multiply(sums[g], pairs[0], &row.words[0]);
        multiply(sums[g], pairs[1], &row.words[2]);
    }
}

template <class Sum>
RINGD_FN void await_product(Sum (&)[16][4])
{
}

#endif

/* Starts to copy 4, 8 or 16 aligned bytes into scratch. Turing copies them at once. */
template <uint32_t Bytes>
RINGD_FN void start_copy(void *to, const void *from)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (Bytes == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
                     :
                     : "r"(shared_address(to)), "l"(from)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                     :
                     : "r"(shared_address(to)), "l"(from), "n"(Bytes)
                     : "memory");
#else
    struct alignas(Bytes) unit {
        uint32_t words[Bytes / 4];
    };

    *(unit *)to = *(const unit *)from;
#endif
}

/* Closes this thread's present set of copies. */
RINGD_FN void commit_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" : : : "memory");
#endif
}

/* Waits for all but the last `Open` sets of this thread's copies. */
template <uint32_t Open>
RINGD_FN void await_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" : : "n"(Open) : "memory");
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;"
                 :
                 :
                 : "memory"); /* for a warpgroup to read them */
#endif
}

} // namespace search
