#include <ringd/kernel.h>

RINGD_HANDLER void fill(ringd_ctx *ctx)
{
    if (ringd_state_is_new(ctx))
        RINGD_FOR (ctx, i, RINGD_STATE_LEN(words))
            RINGD_STATE(ctx, words)[i] = ~(uint64_t)i;
}

RINGD_HANDLER int bump(ringd_ctx *ctx, const bump_request *in, bump_reply *)
{
    RINGD_ONCE (ctx)
        *RINGD_STATE(ctx, words) += in->by;
    return RINGD_OK;
}
