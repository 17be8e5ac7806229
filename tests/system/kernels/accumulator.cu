#include <ringd/kernel.h>

RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    out->value = *RINGD_STATE(ctx, sum) += in->by;
    return RINGD_OK;
}
