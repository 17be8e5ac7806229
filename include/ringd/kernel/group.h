/*
 * The group of threads that runs a message. Functions marked "collective" must be reached by
 * every thread of the group, and give each the same result.
 */
#ifndef RINGD_KERNEL_GROUP_H
#define RINGD_KERNEL_GROUP_H

RINGD_FN uint32_t ringd_rank(const ringd_ctx *ctx)
{
    return ctx->rank;
}

RINGD_FN uint32_t ringd_size(const ringd_ctx *ctx)
{
    return ctx->size;
}

/* Shares `i` from 0 to n - 1 among the group; `i` has the type of `n`. No barrier follows. */
#define RINGD_FOR(ctx, i, n) \
    for (auto i##_end_ = +(n), i = (decltype(i##_end_))(ctx)->rank; i < i##_end_; i += (ctx)->size)

/* Runs the statement on rank 0 alone. No barrier comes before or after. */
#define RINGD_ONCE(ctx)     \
    if ((ctx)->rank != 0) { \
    } else

/* Which of the kernel's resident blocks this thread is in, and how many there are. */
RINGD_FN uint32_t ringd_block_index(const ringd_ctx *ctx)
{
    return ctx->block;
}

RINGD_FN uint32_t ringd_block_count(const ringd_ctx *ctx)
{
    return ctx->blocks;
}

/* Nanoseconds from an arbitrary start, for measuring spans of time. */
RINGD_FN uint64_t ringd_clock_ns()
{
    return rd::now_ns();
}

namespace rd
{

/* The dispatch loop defines this, in handlers.h. */
RINGD_FN void report_progress(const ringd_ctx *ctx);

} // namespace rd

/*
 * Any one thread, with the handler's own `ctx`. Says that the handler is not hung: it has
 * `max_run_ms` from now to return, or to say so again. For work that grows with the state.
 */
RINGD_FN void ringd_progress(const ringd_ctx *ctx)
{
    rd::report_progress(ctx);
}

namespace rd
{

RINGD_FN void join_group(ringd_ctx *ctx, int scope)
{
    uint32_t thread = ctx->thread;

    ctx->scope = scope;
    ctx->rank = scope == RINGD_SCOPE_THREAD  ? 0
                : scope == RINGD_SCOPE_WARP  ? thread % warp_threads
                : scope == RINGD_SCOPE_BLOCK ? thread
                                             : ctx->block * block_threads + thread;
    ctx->size = scope == RINGD_SCOPE_THREAD  ? 1
                : scope == RINGD_SCOPE_WARP  ? warp_size()
                : scope == RINGD_SCOPE_BLOCK ? block_threads
                                             : ctx->blocks * block_threads;
}

RINGD_FN ringd_ctx subgroup(const ringd_ctx *ctx, int scope)
{
    ringd_ctx part = *ctx;

    join_group(&part, scope < ctx->scope ? scope : ctx->scope);
    part.may_reserve = false;
    return part;
}

/* The word's top bit flips when the last block arrives, so it never needs a reset. */
RINGD_FN uint32_t grid_arrive(grid_barrier *barrier, uint32_t block, uint32_t blocks)
{
    fence(); /* release: pairs with the acquire in grid_await() */
    return fetch_add(&barrier->arrivals, block == 0 ? 0x80000000u - (blocks - 1) : 1u);
}

RINGD_FN void grid_await(const grid_barrier *barrier, uint32_t arrival)
{
    while (!((load(&barrier->arrivals) ^ arrival) & 0x80000000u))
        relax();
    acquire();
}

RINGD_FN void grid_sync(grid_barrier *barrier, uint32_t block, uint32_t blocks)
{
    block_sync();
    if (thread_index() == 0)
        grid_await(barrier, grid_arrive(barrier, block, blocks));
    block_sync();
}

/* Threads sharing a block's scratch have equal slices of it. */
RINGD_FN uint32_t groups_in_block(const ringd_ctx *ctx)
{
    return ctx->scope == RINGD_SCOPE_THREAD ? block_threads
           : ctx->scope == RINGD_SCOPE_WARP ? (block_threads + warp_threads - 1) / warp_threads
                                            : 1;
}

} // namespace rd

/* The part of the group that is in this thread's block, or its warp, as a group of its own. */
RINGD_FN ringd_ctx ringd_block(const ringd_ctx *ctx)
{
    return rd::subgroup(ctx, RINGD_SCOPE_BLOCK);
}

RINGD_FN ringd_ctx ringd_warp(const ringd_ctx *ctx)
{
    return rd::subgroup(ctx, RINGD_SCOPE_WARP);
}

/* Collective. After it, each thread sees all that the group wrote before it. */
RINGD_FN void ringd_sync(const ringd_ctx *ctx)
{
    if (ctx->scope == RINGD_SCOPE_WARP)
        rd::warp_sync();
    else if (ctx->scope == RINGD_SCOPE_BLOCK)
        rd::block_sync();
    else if (ctx->scope == RINGD_SCOPE_GRID)
        rd::grid_sync(ctx->barrier, ctx->block, ctx->blocks);
}

RINGD_FN uint32_t ringd_scratch_bytes(const ringd_ctx *ctx)
{
    uint32_t groups = rd::groups_in_block(ctx);

    return groups == 1 ? RINGD_SCRATCH_BYTES : RINGD_SCRATCH_BYTES / groups / 16 * 16;
}

/*
 * The group's shared memory, aligned to 16: its block's `shared_memory_bytes`, or for a warp or a
 * thread an equal slice of them. It keeps its contents from one message to the next of a launch.
 */
RINGD_FN void *ringd_scratch(const ringd_ctx *ctx)
{
    uint32_t group = ctx->scope == RINGD_SCOPE_THREAD ? rd::thread_index()
                     : ctx->scope == RINGD_SCOPE_WARP ? rd::thread_index() / rd::warp_threads
                                                      : 0;

    return ctx->scratch + group * ringd_scratch_bytes(ctx);
}

namespace rd
{

struct alignas(16) wide_word {
    uint64_t halves[2];
};

constexpr uint32_t copy_depth = 4;

/*
 * Copies up to `copy_depth` words for each thread. All its loads are in flight before the first
 * store, which the compiler cannot arrange.
 */
template <class Word>
RINGD_FN void copy_round(const ringd_ctx *ctx, Word *to, const Word *from, uint32_t words)
{
    Word held[copy_depth] = {};

    for (uint32_t k = 0; k < copy_depth; k++)
        if (ctx->rank + k * ctx->size < words)
            held[k] = from[ctx->rank + k * ctx->size];
    for (uint32_t k = 0; k < copy_depth; k++)
        if (ctx->rank + k * ctx->size < words)
            to[ctx->rank + k * ctx->size] = held[k];
}

template <class Word>
RINGD_FN size_t copy_words(const ringd_ctx *ctx, void *to, const void *from, size_t bytes)
{
    size_t words = bytes / sizeof(Word);
    uint32_t step = copy_depth * ctx->size;

    RD_ROLLED
    for (size_t at = 0; at < words; at += step)
        copy_round(ctx, (Word *)to + at, (const Word *)from + at,
                   words - at < step ? (uint32_t)(words - at) : step);
    return words * sizeof(Word);
}

/* For a source and a destination with the same offset from a 16-byte boundary. */
RINGD_FN size_t copy_wide(const ringd_ctx *ctx, uint8_t *to, const uint8_t *from, size_t bytes)
{
    uint32_t head = -(uint32_t)(size_t)to % sizeof(wide_word);

    RD_ROLLED
    for (uint32_t i = ctx->rank; i < head; i += ctx->size)
        to[i] = from[i];
    return head + copy_words<wide_word>(ctx, to + head, from + head, bytes - head);
}

} // namespace rd

/* Shares a memcpy among the group. No barrier follows. */
RINGD_FN void ringd_copy(const ringd_ctx *ctx, void *to, const void *from, size_t bytes)
{
    if (!RINGD_GPU) {
        size_t first = bytes * ctx->rank / ctx->size, end = bytes * (ctx->rank + 1) / ctx->size;

        memcpy((uint8_t *)to + first, (const uint8_t *)from + first, end - first);
        return;
    }
    /* A short handler's time is its count of instructions, so small copies have no loop. */
    if (bytes <= ctx->size) {
        if (ctx->rank < bytes)
            ((uint8_t *)to)[ctx->rank] = ((const uint8_t *)from)[ctx->rank];
        return;
    }

    size_t places = (size_t)to | (size_t)from, done = bytes / 8 * 8;

    if (places % 8 == 0 && bytes <= 8 * rd::copy_depth * ctx->size)
        rd::copy_round(ctx, (uint64_t *)to, (const uint64_t *)from, (uint32_t)bytes / 8);
    else if (ctx->scope == RINGD_SCOPE_BLOCK && bytes > 64 * ctx->size &&
             ((size_t)to - (size_t)from) % 16 == 0)
        done = rd::copy_wide(ctx, (uint8_t *)to, (const uint8_t *)from, bytes);
    else
        done = places % 8 == 0   ? rd::copy_words<uint64_t>(ctx, to, from, bytes)
               : places % 4 == 0 ? rd::copy_words<uint32_t>(ctx, to, from, bytes)
                                 : rd::copy_words<uint8_t>(ctx, to, from, bytes);
    RD_ROLLED
    for (size_t i = done + ctx->rank; i < bytes; i += ctx->size)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[i];
}

namespace rd
{

/* Combines the values of a warp's first `count` threads, in rank order. */
template <class T, class Op>
RINGD_FN T warp_reduce(T value, uint32_t count, Op op)
{
    uint32_t thread = thread_index() % warp_threads;

    for (uint32_t step = 1; step < warp_threads; step *= 2) {
        bool paired = thread + step < count;
        T other = warp_read(value, paired ? thread + step : thread);

        if (paired)
            value = op(value, other);
    }
    return warp_read(value, 0);
}

/* The same for a block's first `count` threads. */
template <class T, class Op>
RINGD_FN T block_reduce(T value, uint32_t count, Op op)
{
    uint64_t *partials = block_partials();
    uint32_t first = thread_index() / warp_threads * warp_threads;

    if (first < count) {
        value = warp_reduce(value, min(count - first, warp_threads), op);
        if (thread_index() == first)
            *(T *)&partials[first / warp_threads] = value;
    }
    block_sync();
    value = *(T *)&partials[0];
    for (uint32_t warp = 1; warp * warp_threads < count; warp++)
        value = op(value, *(T *)&partials[warp]);
    block_sync();
    return value;
}

/* Two sets of partials alternate, so that one barrier is enough. */
template <class T, class Op>
RINGD_FN T grid_reduce(ringd_ctx *ctx, T value, Op op)
{
    uint64_t *partials = ctx->barrier->partials[ctx->reductions++ & 1];
    uint32_t each = (ctx->blocks + block_threads - 1) / block_threads;
    uint32_t first = thread_index() * each;

    value = block_reduce(value, block_threads, op);
    if (thread_index() == 0)
        *(T *)&partials[ctx->block] = value;
    ringd_sync(ctx);
    for (uint32_t block = first; block < first + each && block < ctx->blocks; block++)
        value = block == first ? *(T *)&partials[block] : op(value, *(T *)&partials[block]);
    return block_reduce(value, (ctx->blocks + each - 1) / each, op);
}

} // namespace rd

/*
 * Collective, and a barrier. Combines one number from each thread with an associative `op`, in a
 * fixed order, so a float sum repeats exactly for one group size.
 */
template <class T, class Op>
RINGD_FN T ringd_reduce(ringd_ctx *ctx, T value, Op op)
{
    static_assert(sizeof(T) <= 8, "a reduction takes a number of up to 64 bits");
    if (ctx->scope == RINGD_SCOPE_WARP) {
        rd::warp_sync();
        return rd::warp_reduce(value, ctx->size, op);
    }
    if (ctx->scope == RINGD_SCOPE_BLOCK)
        return rd::block_reduce(value, rd::block_threads, op);
    if (ctx->scope == RINGD_SCOPE_GRID)
        return rd::grid_reduce(ctx, value, op);
    return value;
}

template <class T>
RINGD_FN T ringd_sum(ringd_ctx *ctx, T value)
{
    return ringd_reduce(ctx, value, [](T a, T b) { return (T)(a + b); });
}

template <class T>
RINGD_FN T ringd_min(ringd_ctx *ctx, T value)
{
    return ringd_reduce(ctx, value, [](T a, T b) { return b < a ? b : a; });
}

template <class T>
RINGD_FN T ringd_max(ringd_ctx *ctx, T value)
{
    return ringd_reduce(ctx, value, [](T a, T b) { return a < b ? b : a; });
}

RINGD_FN bool ringd_any(ringd_ctx *ctx, bool value)
{
    return ringd_max(ctx, (int)value);
}

RINGD_FN bool ringd_all(ringd_ctx *ctx, bool value)
{
    return ringd_min(ctx, (int)value);
}

/* Collective, and a barrier. Gives every thread rank 0's value. */
template <class T>
RINGD_FN T ringd_broadcast(ringd_ctx *ctx, T value)
{
    return ringd_reduce(ctx, value, [](T first, T) { return first; });
}

#endif
