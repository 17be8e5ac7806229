#include <ringd/kernel.h>

/* Adds to the reply's words, which must have come zeroed, what one thread left in the scratch. */
RINGD_HANDLER int fill(ringd_ctx *ctx, const fill_request *in, fill_reply *out)
{
    uint32_t *words = RINGD_RESERVE(ctx, out, words, in->count);
    uint32_t *shared = (uint32_t *)ringd_scratch(ctx);

    RINGD_ONCE (ctx) {
        for (uint64_t start = ringd_clock_ns(); ringd_clock_ns() - start < in->hold_us * 1000ull;)
            continue;
        *shared = in->value;
    }
    ringd_sync(ctx);
    RINGD_FOR (ctx, i, in->count)
        words[i] += *shared + (uint32_t)i;
    return in->value % 7 == 6 ? 6 : RINGD_OK;
}
