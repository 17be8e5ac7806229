#include <ringd/kernel.h>

/* Each thread publishes its own, so a burst's events come in any order. */
RINGD_HANDLER int burst(ringd_ctx *ctx, const burst_request *in, burst_reply *)
{
    int status = RINGD_OK;

    RINGD_FOR (ctx, i, in->count) {
        tick_message tick = {in->first + i, (in->first + i) * in->salt};

        status = min(status, RINGD_PUBLISH_ALONE(ctx, tick, 0, &tick));
    }
    return ringd_min(ctx, status);
}
