#include <ringd/kernel.h>

/* Counts new states. A trap of 1 is a crash once the state is not new, and 2 a hang. */
RINGD_HANDLER void on_launch(ringd_ctx *ctx)
{
    volatile uint64_t *trap = RINGD_STATE(ctx, trap);

    RINGD_ONCE (ctx) {
        *RINGD_STATE(ctx, news) += ringd_state_is_new(ctx);
        if (*trap == 1 && !ringd_state_is_new(ctx))
            *(volatile uint64_t *)(*trap - 1) = 1;
        while (*trap == 2)
            continue;
    }
}

RINGD_HANDLER int look(ringd_ctx *ctx, const look_request *in, look_reply *out)
{
    RINGD_ONCE (ctx) {
        out->used = *RINGD_STATE(ctx, used);
        out->id = RINGD_STATE(ctx, ids)[in->row];
        out->x = RINGD_STATE(ctx, points)[2 * in->row];
        out->y = RINGD_STATE(ctx, points)[2 * in->row + 1];
    }
    return RINGD_OK;
}

/* Writes one value to both arrays, and makes that row the last. */
RINGD_HANDLER int stamp(ringd_ctx *ctx, const stamp_request *in, stamp_reply *)
{
    RINGD_ONCE (ctx) {
        RINGD_STATE(ctx, ids)[in->row] = in->value;
        RINGD_STATE(ctx, points)[2 * in->row] = (float)in->value;
        *RINGD_STATE(ctx, used) = in->row + 1;
    }
    return RINGD_OK;
}

RINGD_HANDLER int visit(ringd_ctx *, const visit_request *, visit_reply *)
{
    return RINGD_OK;
}
