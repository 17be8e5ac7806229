#include <ringd/kernel.h>

/* On the group's last thread, which in a grid may be in another block than the leader's. */
RINGD_FN void take_steps(ringd_ctx *ctx, uint32_t steps, uint32_t reported)
{
    if (ringd_rank(ctx) + 1 != ringd_size(ctx))
        return;
    for (uint32_t step = 0; step < steps; step++) {
        for (uint64_t start = ringd_clock_ns(); ringd_clock_ns() - start < 20000000;)
            continue;
        if (step < reported)
            ringd_progress(ctx);
    }
}

RINGD_HANDLER int batched(ringd_ctx *ctx, batched_batch batch)
{
    RINGD_FOR (ctx, i, batch.count)
        RINGD_OUT(batch, i)->together = batch.count;
    for (uint32_t i = 0; i < batch.count; i++)
        take_steps(ctx, RINGD_IN(batch, i)->steps, 0);
    return RINGD_OK;
}

RINGD_HANDLER int reporting(ringd_ctx *ctx, const reporting_request *in, reporting_reply *)
{
    take_steps(ctx, in->steps, in->reported);
    return RINGD_OK;
}
