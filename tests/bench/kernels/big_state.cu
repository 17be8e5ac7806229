#include <ringd/kernel.h>

RINGD_HANDLER int fill(ringd_ctx *ctx, const fill_request *in, fill_reply *)
{
    RINGD_FOR (ctx, i, RINGD_STATE_LEN(words)) {
        RINGD_STATE(ctx, words)[i] = in->by + i;
        RINGD_WROTE(ctx, words, i, 1);
    }
    return RINGD_OK;
}

RINGD_HANDLER int bump(ringd_ctx *ctx, const bump_request *in, bump_reply *)
{
    RINGD_ONCE (ctx) {
        *RINGD_STATE(ctx, words) += in->by;
        RINGD_WROTE(ctx, words, 0, 1);
    }
    return RINGD_OK;
}
