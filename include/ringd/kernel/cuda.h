/* The few things that kernel.h needs from a GPU. cpu.h has the same names. */
#ifndef RINGD_KERNEL_CUDA_H
#define RINGD_KERNEL_CUDA_H

#define RINGD_GPU 1
#define RINGD_FN static __device__ __forceinline__
#define RD_METHOD __device__ __forceinline__

/* Left to itself, the compiler unrolls loops until they crowd the instruction cache. */
#define RD_ROLLED _Pragma("unroll 1")
#define RD_UNROLLED _Pragma("unroll")

#define RD_NVRTC_VERSION (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)

#if RD_NVRTC_VERSION >= 1300
typedef double4_16a ringd_double4;
#else
typedef double4 ringd_double4;
#endif

namespace rd
{

constexpr uint32_t block_threads = RINGD_BLOCK_X * RINGD_BLOCK_Y * RINGD_BLOCK_Z;
constexpr uint32_t warp_threads = 32;

RINGD_FN uint32_t thread_index()
{
    uint32_t row = RINGD_BLOCK_Y > 1 ? threadIdx.y : 0;

    if (RINGD_BLOCK_Z > 1)
        row += RINGD_BLOCK_Y * threadIdx.z;
    return threadIdx.x + RINGD_BLOCK_X * row;
}

/* The threads of this one's warp; the last warp of a block may be short. */
RINGD_FN uint32_t warp_size()
{
    return block_threads % 32 && thread_index() >= block_threads / 32 * 32 ? block_threads % 32
                                                                           : 32;
}

RINGD_FN uint32_t warp_mask()
{
    return 0xffffffffu >> (32 - warp_size());
}

RINGD_FN void warp_sync()
{
    __syncwarp(warp_mask());
}

template <class T>
RINGD_FN T warp_read(T value, uint32_t thread)
{
    return (T)__shfl_sync(warp_mask(), value, (int)thread);
}

RINGD_FN void block_sync()
{
    __syncthreads();
}

/* A word for each warp, through which a block reduces. */
RINGD_FN uint64_t *block_partials()
{
    __shared__ uint64_t partials[32];

    return partials;
}

RINGD_FN uint64_t now_ns()
{
    uint64_t now;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Called in every wait for another block. */
RINGD_FN void relax()
{
}

/* Words of device memory that other blocks write. Ordering comes from fence(). */
RINGD_FN uint32_t load(const uint32_t *word)
{
    uint32_t value;

    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

RINGD_FN uint64_t load(const uint64_t *word)
{
    uint64_t value;

    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

RINGD_FN void store(uint32_t *word, uint32_t value)
{
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

RINGD_FN void store(uint64_t *word, uint64_t value)
{
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

/* Acquire and release, between the blocks of the device. It waits for every earlier store. */
RINGD_FN void fence()
{
    asm volatile("fence.acq_rel.gpu;" : : : "memory");
}

/*
 * Acquire alone, which only empties the L1 cache. It needs sm_90: for an older target, ptxas says
 * nothing and emits an illegal instruction.
 */
RINGD_FN void acquire()
{
#if __CUDA_ARCH__ >= 900 && RD_NVRTC_VERSION >= 1208
    asm volatile("fence.acquire.gpu;" : : : "memory");
#else
    fence();
#endif
}

RINGD_FN float fetch_add(float *word, float value)
{
    return atomicAdd(word, value);
}

RINGD_FN double fetch_add(double *word, double value)
{
    return atomicAdd(word, value);
}

#define RD_FETCH(name, function)                            \
    RINGD_FN uint32_t name(uint32_t *word, uint32_t value)  \
    {                                                       \
        return function(word, value);                       \
    }                                                       \
    RINGD_FN uint64_t name(uint64_t *word, uint64_t value)  \
    {                                                       \
        return function((unsigned long long *)word, value); \
    }
RD_FETCH(fetch_add, atomicAdd)
RD_FETCH(fetch_or, atomicOr)
RD_FETCH(fetch_and, atomicAnd)
RD_FETCH(exchange, atomicExch)
#undef RD_FETCH

RINGD_FN uint32_t compare_swap(uint32_t *word, uint32_t expected, uint32_t value)
{
    return atomicCAS(word, expected, value);
}

RINGD_FN uint64_t compare_swap(uint64_t *word, uint64_t expected, uint64_t value)
{
    return atomicCAS((unsigned long long *)word, expected, value);
}

/* For a word in shared or device memory, as the first guess of a compare-and-swap loop. */
template <class T>
RINGD_FN T peek(const T *word)
{
    return *(const volatile T *)word;
}

} // namespace rd

#endif
