#include <ringd/kernel.h>

RINGD_HANDLER int touch(ringd_ctx *ctx, const touch_request *in, touch_reply *out)
{
    RINGD_ONCE (ctx)
        out->word = in->stray ? ringd_atomic_add((uint32_t *)in->address, 1)
                              : (uint32_t)RINGD_STATE(ctx, ballast)[RINGD_STATE_LEN(ballast) - 1];
    return RINGD_OK;
}

RINGD_HANDLER int scrawl(ringd_ctx *ctx, const scrawl_request *in, scrawl_reply *)
{
    RINGD_ONCE (ctx) {
        RINGD_STATE(ctx, ballast)[RINGD_STATE_LEN(ballast) - 1]++;
        ringd_fence();
        *RINGD_STATE(ctx, ballast) = ringd_atomic_add((uint32_t *)in->address, 1);
    }
    return RINGD_OK;
}
