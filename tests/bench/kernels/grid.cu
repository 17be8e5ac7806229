#include <ringd/kernel.h>

RINGD_HANDLER int gather(ringd_ctx *ctx, const gather_request *in, gather_reply *out)
{
    RINGD_ONCE (ctx)
        out->word = in->word;
    return RINGD_OK;
}
