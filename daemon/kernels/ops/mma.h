/*
 * The GPU's instructions for matrices, with stand-ins for older GPUs. A *fragment* is a lane's part
 * of an operand, laid out as PTX's `mma` has it. For f16 and f32 alike, one instruction takes 32
 * bytes of each row: 16 rows of A and 8 of B. Lane 4g + t has the sums of rows g and g + 8, in
 * columns 2t and 2t + 1. Addresses in shared memory are 32-bit.
 */
#ifndef OPS_MMA_H
#define OPS_MMA_H

#include "base.h"

namespace ops
{

constexpr bool has_tf32 = __CUDA_ARCH__ >= 800;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool has_warpgroups = true;
#else
constexpr bool has_warpgroups = false;
#endif

OPS_FN uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

template <class T>
OPS_FN T &in_shared(uint32_t address)
{
    return *(T *)__cvta_shared_to_generic(address);
}

#if __CUDA_ARCH__ >= 800

constexpr bool has_async_copies = true;

/* Starts to copy up to 16 aligned bytes to shared memory, and to fill the rest with zeros. */
OPS_FN void start_copy(uint32_t to, const void *from, uint32_t bytes)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(to), "l"(from), "r"(bytes));
}

OPS_FN void end_group_of_copies()
{
    asm volatile("cp.async.commit_group;");
}

/* Waits for all of this thread's groups but the last `Pending`. */
template <uint32_t Pending>
OPS_FN void await_copies()
{
    asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

#else

constexpr bool has_async_copies = false;

OPS_METHOD void start_copy(uint32_t to, const void *from, uint32_t bytes);

OPS_FN void end_group_of_copies()
{
}

template <uint32_t Pending>
OPS_FN void await_copies()
{
}

#endif

/* Collective, for a warp. Lanes 8i to 8i + 7 give the addresses of the rows of `to[i]`. */
OPS_FN void load_fragments(uint32_t (&to)[4], uint32_t row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
}

OPS_FN void load_fragments(uint32_t (&to)[2], uint32_t row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "r"(row));
}

/* Collective, for a warp. Of 8 x 8 halves. */
OPS_FN uint32_t transpose(uint32_t fragment)
{
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(fragment));
    return fragment;
}

#define OPS_MMA(types, d, a, b)                                            \
    asm("mma.sync.aligned." types                                          \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                   \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/* What tf32, which keeps 10 bits of the fraction, leaves out of a float. */
OPS_FN uint32_t beyond_tf32(uint32_t bits)
{
    return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xffffe000u));
}

/*
 * Collective, for a warp, and needs `has_tf32`. An f32 product is three in tf32, which leaves out
 * only the product of the two remainders. The two small ones go to `corrections`; see corrected().
 */
OPS_FN void multiply_floats(float (&sums)[4], float (&corrections)[4], const uint32_t (&a)[4],
                            const uint32_t (&b)[2])
{
    uint32_t a_rest[4] = {beyond_tf32(a[0]), beyond_tf32(a[1]), beyond_tf32(a[2]),
                          beyond_tf32(a[3])};
    uint32_t b_rest[2] = {beyond_tf32(b[0]), beyond_tf32(b[1])};

    OPS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", corrections, a, b_rest);
    OPS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", sums, a, b);
    OPS_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", corrections, a_rest, b);
}

/* An infinity's remainder is not a number, and must not make the sum so. */
OPS_FN float corrected(float sum, float correction)
{
    return sum + fmaxf(correction, -FLT_MAX);
}

/* Collective, for a warp. Adds the products of A and B to the sums. */
template <class T>
OPS_FN void multiply_fragments(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2])
{
    if constexpr (is_same<T, float>) {
        float products[4] = {}, corrections[4] = {};

        multiply_floats(products, corrections, a, b);
        OPS_UNROLLED
        for (uint32_t i = 0; i < 4; i++)
            sums[i] += corrected(products[i], corrections[i]);
    } else if constexpr (__CUDA_ARCH__ >= 800) {
        OPS_MMA("m16n8k16.row.col.f32.f16.f16.f32", sums, a, b);
    } else {
        OPS_UNROLLED
        for (uint32_t i = 0; i < 2; i++)
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
    }
}

#undef OPS_MMA

/* Describes rows of 128 bytes, swizzled as staging.h has them, to a warpgroup's instruction. */
OPS_FN uint64_t describe_rows(uint32_t address)
{
    constexpr uint64_t swizzled = 1ull << 62, eight_rows_apart = (1024ull / 16) << 32;

    return swizzled | eight_rows_apart | 1 << 16 | (address & 0x3ffff) / 16;
}

#define OPS_SUMS_4(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define OPS_SUMS_16(i) OPS_SUMS_4(i), OPS_SUMS_4(i + 1), OPS_SUMS_4(i + 2), OPS_SUMS_4(i + 3)
#define OPS_SUMS OPS_SUMS_16(0), OPS_SUMS_16(4), OPS_SUMS_16(8), OPS_SUMS_16(12)

/*
 * Collective, for four warps, and needs `has_warpgroups`. Starts to add the products of 64 rows of
 * A and 128 of B, each of 64 halves in shared memory.
 */
template <class Sums>
OPS_FN void start_warpgroup_product(Sums &sums, uint32_t a, uint32_t b)
{
    asm volatile("wgmma.fence.sync.aligned;" : OPS_SUMS : : "memory");
    OPS_UNROLLED
    for (uint32_t at = 0; at < 128; at += 32)
        asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
                     "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                     "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, "
                     "%30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "
                     "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, "
                     "%58, %59, %60, %61, %62, %63}, %64, %65, 1, 1, 1, 0, 0;"
                     : OPS_SUMS
                     : "l"(describe_rows(a) + at / 16), "l"(describe_rows(b) + at / 16));
    asm volatile("wgmma.commit_group.sync.aligned;");
}

template <class Sums>
OPS_FN void await_warpgroup_product(Sums &sums)
{
    asm volatile("wgmma.wait_group.sync.aligned 0;" : OPS_SUMS : : "memory");
}

#undef OPS_SUMS
#undef OPS_SUMS_16
#undef OPS_SUMS_4

/* Before a barrier, so that a warpgroup's product after it sees this thread's shared memory. */
OPS_FN void fence_for_warpgroups()
{
    if constexpr (has_warpgroups)
        asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

} // namespace ops

#endif
