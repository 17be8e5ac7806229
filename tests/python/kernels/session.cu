#include <ringd/kernel.h>

RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    if (in->by < 0)
        return 1;
    out->total = *RINGD_STATE(ctx, total) += in->by;
    return RINGD_OK;
}

RINGD_HANDLER int reset(ringd_ctx *ctx, const reset_request *, reset_reply *)
{
    *RINGD_STATE(ctx, total) = 0;
    return RINGD_OK;
}
