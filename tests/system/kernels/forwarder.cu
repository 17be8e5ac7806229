#include <ringd/kernel.h>

/* Has the ledger add 1, or else waits and answers by itself. */
RINGD_HANDLER int add_or_wait(ringd_ctx *ctx, const add_or_wait_request *in, add_or_wait_reply *out)
{
    uint64_t until = ringd_clock_ns() + in->waits_ms * 1000000ull;

    if (!in->waits_ms)
        *RINGD_FORWARD(ctx, out, sum, 0) = {1, 0};
    while (ringd_clock_ns() < until)
        continue;
    return RINGD_OK;
}
