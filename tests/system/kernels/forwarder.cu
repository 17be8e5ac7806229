#include <ringd/kernel.h>

/* Has the ledger add 1, or else says that it has started, waits, and answers by itself. */
RINGD_HANDLER int add_or_wait(ringd_ctx *ctx, const add_or_wait_request *in, add_or_wait_reply *out)
{
    uint64_t until = ringd_clock_ns() + in->waits_ms * 1000000ull;
    started_message started = {in->waits_ms};

    if (!in->waits_ms)
        *RINGD_FORWARD(ctx, out, sum, 0) = {1, 0};
    else if (int status = RINGD_PUBLISH(ctx, started, 0, &started))
        return status;
    while (ringd_clock_ns() < until)
        continue;
    return RINGD_OK;
}
