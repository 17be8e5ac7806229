#include <ringd/kernel.h>

RINGD_HANDLER int pick(ringd_ctx *ctx, const pick_request *in, pick_reply *out)
{
    RINGD_ONCE (ctx) {
        out->value = RINGD_AT(ctx, in, x, in->index);
        RINGD_STATE_AT(ctx, table, in->slot) = out->value;
        printf("picked %d\n", out->value);
    }
    return RINGD_OK;
}
