#include <ringd/kernel.h>

/* Each stage adds its number to the trail, so the caller can tell that all ran, and in order. */
RINGD_HANDLER int pass(ringd_ctx *ctx, const pass_request *in, pass_reply *out)
{
#if RINGD_PARAM(stage) > 1
    next_message *onward = RINGD_FORWARD(ctx, out, next, 0);
#else
    pass_reply *onward = out;
#endif

    onward->trail = in->trail << 4 | RINGD_PARAM(stage);
    RINGD_FOR (ctx, i, 7)
        onward->data[i] = in->data[i];
    return RINGD_OK;
}
