#include <ringd/kernel.h>

RINGD_HANDLER int apply(ringd_ctx *ctx, const apply_request *in, apply_reply *out)
{
    RINGD_FOR (ctx, i, RINGD_STATE_LEN(factors))
        out->y[i] = in->x[i] * RINGD_STATE(ctx, factors)[i];
    return RINGD_OK;
}
