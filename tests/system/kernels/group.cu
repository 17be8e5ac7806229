#include <ringd/kernel.h>

RINGD_FN void reduce(ringd_ctx *ctx, const int32_t *x, uint32_t n, findings *out)
{
    reductions r = {0, 0, 0x7fffffff, -0x7fffffff, 0, false, true};

    RINGD_FOR (ctx, i, n) {
        r.sum += x[i];
        r.halves += x[i] / 2.0;
        r.least = min(r.least, x[i]);
        r.most = max(r.most, x[i]);
        r.parity ^= x[i];
        r.any |= x[i] < 0;
        r.all &= x[i] < 0;
    }
    ringd_ctx warp = ringd_warp(ctx), block = ringd_block(ctx);
    int64_t of_warp = ringd_sum(&warp, r.sum), of_block = ringd_sum(&block, r.sum);
    RINGD_ONCE (&warp)
        ringd_atomic_add(&out->sum_of_warps, of_warp);
    RINGD_ONCE (&block)
        ringd_atomic_add(&out->sum_of_blocks, of_block);

    r.sum = ringd_sum(ctx, r.sum);
    r.halves = ringd_sum(ctx, r.halves);
    r.least = ringd_min(ctx, r.least);
    r.most = ringd_max(ctx, r.most);
    r.parity = ringd_reduce(ctx, r.parity, [](int32_t a, int32_t b) { return a ^ b; });
    r.any = ringd_any(ctx, r.any);
    r.all = ringd_all(ctx, r.all);
    uint32_t first = ringd_broadcast(ctx, 1000 + ringd_rank(ctx));

    /* Not rank 0: every thread must have the results. */
    if (ringd_rank(ctx) == ringd_size(ctx) - 1) {
        out->reduced = r;
        out->broadcast = first;
    }
    ringd_sync(ctx);
    ringd_atomic_add(&out->agreed, out->reduced.sum == r.sum && out->broadcast == first);
}

RINGD_FN void accumulate(ringd_ctx *ctx, const int32_t *x, uint32_t n, atomics *out)
{
    RINGD_ONCE (ctx)
        out->no_bits = ~0u;
    ringd_sync(ctx);
    RINGD_FOR (ctx, i, n) {
        ringd_atomic_add(&out->sum, x[i]);
        ringd_atomic_add(&out->halves, x[i] / 2.0);
        ringd_atomic_add(&out->count, 1);
        ringd_atomic_min(&out->least, x[i]);
        ringd_atomic_max(&out->most, x[i]);
        ringd_atomic_or(&out->some_bits, 1u << (x[i] & 31));
        ringd_atomic_and(&out->no_bits, ~(1u << (x[i] & 31)));
        ringd_atomic_add(&out->winners, ringd_atomic_cas(&out->swapped, 0, i + 1) == 0);
        ringd_atomic_add(&out->exchanged, ringd_atomic_exchange(&out->token, i + 1));
    }
}

/* Fills all of the scratch with words of this group's own, and reads other threads' back. */
RINGD_FN void use_scratch(ringd_ctx *ctx, findings *out)
{
    ringd_ctx block = ringd_block(ctx);
    uint32_t *words = (uint32_t *)ringd_scratch(ctx), count = ringd_scratch_bytes(ctx) / 4;
    uint32_t mark = (uint32_t)(size_t)out + ringd_block_index(ctx);

    RINGD_FOR (&block, i, count)
        words[i] = mark ^ i;
    ringd_sync(&block);
    RINGD_FOR (&block, i, count)
        if (words[count - 1 - i] != (mark ^ (count - 1 - i)))
            ringd_atomic_add(&out->scratch_errors, 1);
}

template <class Request, class Reply>
RINGD_HANDLER int survey(ringd_ctx *ctx, const Request *in, Reply *out)
{
    const int32_t *x = RINGD_DATA(in, x);
    uint32_t n = in->x.len;
    int32_t *copy = RINGD_RESERVE(ctx, out, copy, n);
    int32_t *reversed = RINGD_RESERVE(ctx, out, reversed, n);

    if (!copy || !reversed)
        return RINGD_E_TOO_BIG;
    RINGD_ONCE (ctx) {
        out->found.size = ringd_size(ctx);
        out->found.blocks = ringd_block_count(ctx);
        out->found.scratch_bytes = ringd_scratch_bytes(ctx);
    }
    ringd_atomic_add(&out->found.ranks, ringd_rank(ctx));
    ringd_atomic_max(&out->found.last_block, ringd_block_index(ctx));

    ringd_copy(ctx, copy, x, n * sizeof *x);
    ringd_sync(ctx);
    RINGD_FOR (ctx, i, n)
        RINGD_AT(ctx, out, reversed, i) += copy[n - 1 - i]; /* which starts as zero */

    reduce(ctx, x, n, &out->found);
    accumulate(ctx, x, n, &out->found.atomic);
    use_scratch(ctx, &out->found);
    return RINGD_OK;
}
