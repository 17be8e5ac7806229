/* The baselines' device code: the least that a GPU can do to answer, with no ringd in it. */
#include "bare.h"

/* A resident kernel leaves by itself after this long without work, whatever its host is doing. */
static constexpr unsigned long long PATIENCE_NS = 20'000'000'000;

static constexpr unsigned BATCH_VECTORS = BARE_BATCH_BYTES / sizeof(uint4);
static constexpr unsigned RING_VECTORS = BATCH_VECTORS * BARE_RING_BATCHES;

/* A quarter of the ring in each round, so that the host refills while the block copies. */
static constexpr unsigned ROUND_BATCHES = BARE_RING_BATCHES / 4;
static constexpr unsigned ROUND_LOADS = ROUND_BATCHES * BATCH_VECTORS / BARE_RING_THREADS;
static_assert(ROUND_LOADS * BARE_RING_THREADS == ROUND_BATCHES * BATCH_VECTORS, "whole rounds");

static __device__ __forceinline__ unsigned long long now_ns()
{
    unsigned long long ns;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* acquire: pairs with the host's release store in send_batch() */
template <bool acquire>
static __device__ __forceinline__ unsigned load_word(const bare_word *word)
{
    unsigned value;

    if (acquire)
        asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    else
        asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

/* Returns the word once it is not `old`. The clock is read only when a wait grows long. */
template <bool acquire>
static __device__ __forceinline__ unsigned await_change(const bare_word *word, unsigned old)
{
    unsigned long long deadline = 0;

    for (unsigned polls = 1;; polls++) {
        unsigned value = load_word<acquire>(word);

        if (value != old)
            return value;
        if (polls % 4096)
            continue;
        if (!deadline)
            deadline = now_ns() + PATIENCE_NS;
        else if (now_ns() > deadline)
            return BARE_STOP;
    }
}

/* One thread. The word is both the poll and the data, so neither way needs a fence. */
extern "C" __global__ void bare_word_echo(bare_ring *ring)
{
    unsigned word = 0;

    while ((word = await_change<false>(&ring->sent, word)) != BARE_STOP)
        asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(&ring->answered), "r"(word)
                     : "memory");
}

/* One thread for each 16 bytes, so that all the reads are in flight at once. */
extern "C" __global__ void bare_copy(const uint4 *from, uint4 *to, unsigned vectors)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;

    if (i < vectors)
        to[i] = from[i];
}

/* Every thread has all its reads in flight before its first write. */
static __device__ __forceinline__ void copy_batches(bare_ring *ring, unsigned first, unsigned count)
{
    const uint4 *requests = reinterpret_cast<const uint4 *>(ring->requests);
    uint4 *replies = reinterpret_cast<uint4 *>(ring->replies);
    unsigned base = first % BARE_RING_BATCHES * BATCH_VECTORS;
    uint4 held[ROUND_LOADS];

#pragma unroll
    for (unsigned k = 0, i = threadIdx.x; k < ROUND_LOADS; k++, i += BARE_RING_THREADS)
        if (i < count * BATCH_VECTORS)
            held[k] = __ldcv(&requests[(base + i) % RING_VECTORS]);
#pragma unroll
    for (unsigned k = 0, i = threadIdx.x; k < ROUND_LOADS; k++, i += BARE_RING_THREADS)
        if (i < count * BATCH_VECTORS)
            replies[(base + i) % RING_VECTORS] = held[k];
}

/* One block for each ring. Its first thread polls and its last answers, so the two overlap. */
extern "C" __global__ void __launch_bounds__(BARE_RING_THREADS) bare_ring_echo(bare_ring *rings)
{
    __shared__ unsigned doorbell;
    bare_ring *ring = &rings[blockIdx.x];

    for (unsigned sent = 0, answered = 0;;) {
        if (sent == answered) {
            if (threadIdx.x == 0)
                doorbell = await_change<true>(&ring->sent, sent);
            __syncthreads();
            sent = doorbell;
            if (sent == BARE_STOP)
                return;
        }

        unsigned count = min(sent - answered, ROUND_BATCHES);

        copy_batches(ring, answered, count);
        answered += count;
        __syncthreads();
        /* release: pairs with the host's acquire load in await_answer() */
        if (threadIdx.x == BARE_RING_THREADS - 1)
            asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(&ring->answered), "r"(answered)
                         : "memory");
    }
}

/* Adds up every word of a matrix, with several loads in flight in each thread. */
extern "C" __global__ void __launch_bounds__(BARE_READ_THREADS)
    bare_read(const uint4 *__restrict__ matrix, unsigned vectors, unsigned *sums)
{
    constexpr unsigned LOADS = 8, STEP = LOADS * BARE_READ_THREADS;
    unsigned sum = 0;

    for (unsigned base = blockIdx.x * STEP; base < vectors; base += gridDim.x * STEP) {
        uint4 held[LOADS];

#pragma unroll
        for (unsigned k = 0, i = base + threadIdx.x; k < LOADS; k++, i += BARE_READ_THREADS)
            held[k] = i < vectors ? matrix[i] : uint4{};
#pragma unroll
        for (unsigned k = 0; k < LOADS; k++)
            sum += held[k].x + held[k].y + held[k].z + held[k].w;
    }
    for (unsigned distance = 16; distance; distance /= 2)
        sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 == 0)
        atomicAdd(&sums[(blockIdx.x * BARE_READ_THREADS + threadIdx.x) / 32 % BARE_READ_SUMS], sum);
}
