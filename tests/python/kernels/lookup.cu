#include <ringd/kernel.h>

RINGD_HANDLER int reverse(ringd_ctx *ctx, const reverse_request *in, reverse_reply *out)
{
    uint8_t *work = ringd_workspace(ctx) + RINGD_WORKSPACE_BYTES - in->count;
    uint8_t *data = RINGD_RESERVE(ctx, out, data, in->count);

    RINGD_FOR (ctx, i, in->count)
        work[i] = ringd_constants(ctx)[i];
    ringd_sync(ctx);
    RINGD_FOR (ctx, i, in->count)
        data[i] = work[in->count - 1 - i];
    out->size = RINGD_CONSTANTS_BYTES;
    return RINGD_OK;
}
