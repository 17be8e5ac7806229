/* Calling the author's handlers, and the counts by which the engine finds one that hangs. */
#ifndef RD_DISPATCH_HANDLERS_H
#define RD_DISPATCH_HANDLERS_H

#include "daemon/dispatch/series.h"

/* The compiler defines these after the author's source. */
#define RD_DECLARE_0(name) \
    RINGD_HANDLER int ringd_call_##name(ringd_ctx *, const name##_request *, name##_reply *);
#define RD_DECLARE_1(name) RINGD_HANDLER int ringd_call_##name(ringd_ctx *, name##_batch);
#define RD_DECLARE(index, name, scope, access, batch, ...) RD_DECLARE_##batch(name)
RINGD_MESSAGES(RD_DECLARE)
#undef RD_DECLARE
#undef RD_DECLARE_1
#undef RD_DECLARE_0

namespace rd
{

RINGD_FN ringd_ctx make_context(const block &b, int scope)
{
    ringd_ctx ctx = {};

    /*
     * Else the compiler works out what a handler derives from these ahead of the dispatch loop,
     * and a large handler, as grid-scope ones tend to be, then spills it all.
     */
    uint32_t zero = scope == RINGD_SCOPE_GRID ? peek(&b.s.zero) : 0;

    ctx.thread = thread_index() | zero;
    ctx.block = b.index | zero;
#if RINGD_GPU
    __builtin_assume(ctx.thread < block_threads);
#endif
    ctx.blocks = b.launch.blocks;
    ctx.scratch = b.scratch;
    ctx.states = b.launch.states;
#if RINGD_HAS_ROUTES
    ctx.routing = &b.routing();
#endif
    ctx.barrier = &b.grid()->barrier;
    join_group(&ctx, scope);
    return ctx;
}

template <class Request, class Reply>
RINGD_FN void call_one(const wave &w, uint32_t j,
                       int (*handler)(ringd_ctx *, const Request *, Reply *))
{
    ringd_ctx ctx = make_context(w.b, w.plan.scope);

    ctx.message = &w.messages()[j];
    ctx.may_reserve = true;
    ctx.used = w.plan.reply_size;
    ctx.split = w.room();

    const uint8_t *in = w.on_grid() ? w.staged_request(0) : ctx.message->in;

    if (!in)
        return; /* refused */

    int status = handler(&ctx, (const Request *)in, (Reply *)w.reply(j));

    if (ctx.rank == 0)
        ctx.message->status = status;
}

template <uint32_t Type, class Request, class Reply>
RINGD_FN uint32_t call(const block &b, uint32_t first, uint32_t count,
                       int (*handler)(ringd_ctx *, const Request *, Reply *))
{
    constexpr type_plan plan = plan_of(Type);
    const wave w = {b, plan, first, count};
    uint32_t j = plan.scope == RINGD_SCOPE_THREAD ? thread_index()
                 : plan.scope == RINGD_SCOPE_WARP ? thread_index() / warp_threads
                                                  : 0;

    RD_ROLLED
    for (; j < count; j++) {
        call_one(w, j, handler);
        if (!plan.series || j + 1 == count)
            break;
        if (!continues_series(w, j))
            return j + 1;
    }
    return count;
}

template <uint32_t Type, class Request, class Reply>
RINGD_FN uint32_t call(const block &b, uint32_t, uint32_t count,
                       int (*handler)(ringd_ctx *, ringd_batch_of<Request, Reply>))
{
    constexpr type_plan plan = plan_of(Type);
    const wave w = {b, plan, 0, count};
    ringd_ctx ctx = make_context(b, plan.scope);

    ctx.message = w.messages();

    int status = handler(&ctx, {count, w.messages()});

    /* RINGD_FAIL on another thread wins, whether it comes before this or after. */
    if (ctx.rank == 0 && status)
        for (uint32_t j = 0; j < count; j++)
            ringd_atomic_cas(&w.messages()[j].status, 0, status);
    return count;
}

/*
 * Collective, for the block or the grid as the type's scope says. Runs the wave of `count` that
 * starts at request `first`, and returns how many ran: all, unless it is a series.
 */
RINGD_FN uint32_t call_handlers(const block &b, uint32_t type, uint32_t first, uint32_t count)
{
#define RD_CALL(index, name, ...)                    \
    if (index + 1 == message_count || type == index) \
        return call<index>(b, first, count, ringd_call_##name);
    RINGD_MESSAGES(RD_CALL)
#undef RD_CALL
    return count;
}

static_assert(widest_claim <= 1u << (32 - RD_HANDLER_BATCH_SHIFT),
              "a batch's size must fit its bits");

/* Once before a handler and once after it, so that the count is odd while it runs. */
RINGD_FN void count_handler(const block &b, uint32_t batch = 1)
{
    store(&b.launch.control->handler_counts[b.index],
          (++b.s.handler_count & RD_HANDLER_COUNT_MASK) | (batch - 1) << RD_HANDLER_BATCH_SHIFT);
}

/*
 * Changes the counts of the blocks that are running this handler or may be waiting for it. A swap
 * that fails has found the count changed already.
 */
RINGD_FN void report_progress(const ringd_ctx *ctx)
{
    /* Even, and far from any count that the block itself is about to store. */
    constexpr uint32_t step = 0x278dde6;
    /* Where the grid may be waiting for a block, a count may be that of another handler's batch. */
    constexpr uint32_t kept = messages_per_count > 1 ? ~RD_HANDLER_COUNT_MASK : 0;
    uint32_t *counts = ((const rd_launch *)ctx->states)->control->handler_counts;
    bool all = has_grid || ctx->scope == RINGD_SCOPE_GRID;

    RD_ROLLED
    for (uint32_t i = all ? 0 : ctx->block; i < (all ? ctx->blocks : ctx->block + 1); i++) {
        uint32_t seen = load(&counts[i]);

        if (seen % 2)
            compare_swap(&counts[i], seen, ((seen + step) & RD_HANDLER_COUNT_MASK) | (seen & kept));
    }
}

} // namespace rd

#endif
