#include <ringd/kernel.h>

RINGD_HANDLER int copy(ringd_ctx *ctx, const copy_request *in, copy_reply *out)
{
    RINGD_FOR (ctx, i, 8)
        out->data[i] = in->data[i];
    return RINGD_OK;
}
