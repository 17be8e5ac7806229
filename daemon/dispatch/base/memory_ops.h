/* Loads, stores and fences for both engines: to a lane across PCIe, and to device memory. */
#ifndef RD_DISPATCH_MEMORY_OPS_H
#define RD_DISPATCH_MEMORY_OPS_H

#include <ringd/kernel.h>

#include "proto/wire/lane.h"

namespace rd
{

/* Shares a loop among a block's threads; runs a statement on its first. */
#define RD_EACH(i, n) \
    RD_ROLLED         \
    for (uint32_t i = rd::thread_index(); i < (n); i += rd::block_threads)
#define RD_ONCE() if (rd::thread_index() == 0)

/*
 * Runs a statement on one thread of the last warp, or of the `n`th before it. Bookkeeping done
 * there overlaps with the first warp's work on a small message.
 */
#define RD_ONCE_LAST() RD_ONCE_BEFORE_LAST (0)
#define RD_ONCE_BEFORE_LAST(n) \
    if (rd::thread_index() == rd::block_threads - 1 - (rd::block_threads >= 128 ? 32 * (n) : 0))

/*
 * The threads that copy one flat payload: the whole block if the wave has one message, else a warp
 * for each. The first warp gets the last ranks, as it has the message's bookkeeping to do
 * meanwhile.
 */
struct thread_group {
    uint32_t rank, size;
    uint32_t first, step; /* which of the wave's messages */
};

RINGD_FN thread_group group_for(uint32_t messages)
{
    constexpr uint32_t warps = block_threads / warp_threads;
    uint32_t warp = thread_index() / warp_threads;

    if (warps < 2 || messages == 1)
        return {(thread_index() + block_threads - warp_threads % block_threads) % block_threads,
                block_threads, 0, 1};
    return {thread_index() % warp_threads, warp_threads, warp < warps ? warp : messages, warps};
}

#if RINGD_GPU

RINGD_FN bool block_any(bool value)
{
    return __syncthreads_or(value);
}

/* For a whole warp. */
RINGD_FN bool warp_any(bool value)
{
    return __any_sync(~0u, value);
}

/*
 * Moves the 64-bit registers `low` and `high` in one access. PTX promises that of .b128 alone,
 * which needs NVRTC 12.4. Before that, two 64-bit words become one instruction, as the tests check
 * in the disassembly. Four 32-bit words do not: ptxas splits them wherever some are not used.
 */
/* clang-format off */
#if RD_NVRTC_VERSION >= 1204
#define RD_LOAD_128(scope, at) \
    ".reg .b128 all; ld.relaxed." scope ".global.b128 all, " at "; mov.b128 {low, high}, all;"
#define RD_STORE_128(scope, at) \
    ".reg .b128 all; mov.b128 all, {low, high}; st.relaxed." scope ".global.b128 " at ", all;"
#else
#define RD_LOAD_128(scope, at) "ld.relaxed." scope ".global.v2.u64 {low, high}, " at ";"
#define RD_STORE_128(scope, at) "st.relaxed." scope ".global.v2.u64 " at ", {low, high};"
#endif

#define RD_READ(name, scope)                                                       \
    RINGD_FN rd_cell name(const void *from)                                        \
    {                                                                              \
        rd_cell cell;                                                              \
        asm volatile("{ .reg .b64 low, high;" RD_LOAD_128(scope, "[%4]")           \
                     "mov.b64 {%0, %1}, low; mov.b64 {%2, %3}, high; }"            \
                     : "=r"(cell.word[0]), "=r"(cell.word[1]), "=r"(cell.word[2]), \
                       "=r"(cell.stamp)                                            \
                     : "l"(from)                                                   \
                     : "memory");                                                  \
        return cell;                                                               \
    }
#define RD_WRITE(name, scope)                                                                 \
    RINGD_FN void name(void *to, rd_cell cell)                                                \
    {                                                                                         \
        asm volatile("{ .reg .b64 low, high; mov.b64 low, {%1, %2}; mov.b64 high, {%3, %4};"  \
                     RD_STORE_128(scope, "[%0]") "}"                                          \
                     :                                                                        \
                     : "l"(to), "r"(cell.word[0]), "r"(cell.word[1]), "r"(cell.word[2]),      \
                       "r"(cell.stamp)                                                        \
                     : "memory");                                                             \
    }
/* clang-format on */

/*
 * An aligned 16-byte access is one transaction, so a cell's words arrive with its stamp. A flat
 * request is read only after its stamp has come back, and never from a cache, which orders the
 * two without the microsecond that a fence would cost.
 */
RD_READ(read_cell, "sys")
RD_WRITE(write_cell, "sys")
RD_READ(read_device_cell, "gpu")
RD_WRITE(write_device_cell, "gpu")
#undef RD_READ
#undef RD_WRITE
#undef RD_LOAD_128
#undef RD_STORE_128

template <class T>
RINGD_FN T read_device(const T *line)
{
    return bit_cast<T>(read_device_cell(line));
}

template <class T>
RINGD_FN T read_host(const T *line)
{
    return bit_cast<T>(read_cell(line));
}

template <class T>
RINGD_FN void write_device(T *line, T value)
{
    write_device_cell(line, bit_cast<rd_cell>(value));
}

/* fetch_add() with no answer to wait for. */
RINGD_FN void add(uint32_t *word, uint32_t value)
{
    asm volatile("red.relaxed.gpu.global.add.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

RINGD_FN void add(uint64_t *word, uint64_t value)
{
    asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

RINGD_FN void set_bits(uint32_t *word, uint32_t bits)
{
    asm volatile("red.relaxed.gpu.global.or.b32 [%0], %1;" : : "l"(word), "r"(bits) : "memory");
}

/*
 * Release to the host, of all that the block wrote before its last barrier. Never inlined: some
 * drivers give each such fence in a module a stub at load, and keep it after the unload.
 */
static __device__ __noinline__ void host_fence()
{
    asm volatile("fence.acq_rel.sys;" : : : "memory");
}

/* A store to host memory without a release, which would cost a microsecond. */
RINGD_FN void store_host(uint32_t *word, uint32_t value)
{
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

RINGD_FN void release_to_host(uint32_t *word, uint32_t value)
{
    host_fence(); /* release: pairs with the acquire in rd_finish_launch() */
    store_host(word, value);
}

/* Has L1 fetch 32 bytes that will be read at the end of other loads. */
RINGD_FN void prefetch_sector(const void *at)
{
    asm volatile("prefetch.global.L1 [%0];" : : "l"(at));
}

/* Collective. The same for the start of something longer. */
RINGD_FN void prefetch(const void *start, uint32_t bytes)
{
    uint32_t at = (block_threads - 1 - thread_index()) * 32;

    if (at < bytes)
        prefetch_sector((const uint8_t *)start + at);
}

/* Between two polls of an idle block: leaves the multiprocessor and the control block to others. */
RINGD_FN void back_off()
{
    __nanosleep(200);
}

/* Copies whole cells of a flat request, with enough reads in flight to fill the bus. */
RINGD_FN void read_flat(const thread_group &by, uint8_t *to, const uint8_t *from, uint32_t bytes)
{
    /* With eight, a span and 64 KiB of data would need a third trip for their last cell. */
    constexpr uint32_t depth = 9;
    uint32_t cells = (bytes + 15) / 16;

    RD_ROLLED
    for (uint32_t first = by.rank; first < cells; first += depth * by.size) {
        rd_cell held[depth] = {}; /* if not set here, they take registers for the whole loop */

        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * by.size < cells)
                held[k] = read_cell((const rd_cell *)from + first + k * by.size);
        RD_UNROLLED
        for (uint32_t k = 0; k < depth; k++)
            if (first + k * by.size < cells)
                ((rd_cell *)to)[first + k * by.size] = held[k];
    }
}

#else

RINGD_FN bool block_any(bool value)
{
    return value;
}

RINGD_FN bool warp_any(bool value)
{
    return value;
}

RINGD_FN rd_cell read_cell(const void *from)
{
    const rd_cell *source = (const rd_cell *)from;
    rd_cell cell;

    cell.stamp = load(&source->stamp); /* acquire: pairs with the caller's put_cell() */
    for (int i = 0; i < 3; i++)
        cell.word[i] = load(&source->word[i]); /* for a doorbell: pairs with publish_released() */
    return cell;
}

RINGD_FN void write_cell(void *to, rd_cell cell)
{
    rd_cell *target = (rd_cell *)to;

    for (int i = 0; i < 3; i++)
        __atomic_store_n(&target->word[i], cell.word[i], __ATOMIC_RELAXED);
    store(&target->stamp, cell.stamp); /* release: pairs with the caller's read_reply() */
}

/*
 * In two halves. Only the clock's halves belong together, and a CPU reads the host's clock itself.
 */
template <class T>
RINGD_FN T read_device(const T *line)
{
    const uint64_t halves[2] = {load((const uint64_t *)line), load((const uint64_t *)line + 1)};
    T value;

    memcpy(&value, halves, sizeof value);
    return value;
}

template <class T>
RINGD_FN T read_host(const T *line)
{
    return read_device(line);
}

template <class T>
RINGD_FN void write_device(T *line, T value)
{
    uint64_t halves[2];

    memcpy(halves, &value, sizeof halves);
    store((uint64_t *)line, halves[0]);
    store((uint64_t *)line + 1, halves[1]);
}

template <class T>
RINGD_FN void add(T *word, T value)
{
    fetch_add(word, value);
}

RINGD_FN void set_bits(uint32_t *word, uint32_t bits)
{
    fetch_or(word, bits);
}

RINGD_FN void release_to_host(uint32_t *word, uint32_t value)
{
    store(word, value);
}

RINGD_FN void store_host(uint32_t *word, uint32_t value)
{
    store(word, value);
}

RINGD_FN void host_fence()
{
    fence();
}

RINGD_FN void prefetch_sector(const void *)
{
}

RINGD_FN void prefetch(const void *, uint32_t)
{
}

RINGD_FN void back_off()
{
    relax();
}

RINGD_FN void read_flat(const thread_group &, uint8_t *to, const uint8_t *from, uint32_t bytes)
{
    memcpy(to, from, bytes);
}

#endif

} // namespace rd

#endif
