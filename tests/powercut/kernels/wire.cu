#include <ringd/kernel.h>

/* Slowly, so that commits find messages waiting. */
RINGD_HANDLER int credit(ringd_ctx *ctx, const credit_request *in, credit_reply *)
{
    for (uint64_t until = ringd_clock_ns() + 300'000; ringd_clock_ns() < until;)
        continue;

    onward_message message = {in->caller, in->number};

    return RINGD_SEND(ctx, onward, 0, &message);
}
