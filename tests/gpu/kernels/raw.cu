#include <ringd/kernel.h>

RINGD_HANDLER int vote(ringd_ctx *ctx, const vote_request *in, vote_reply *out)
{
    uint32_t ballot = __ballot_sync(0xffffffffu, threadIdx.x % 32 % in->every == 0);

    RINGD_ONCE (ctx)
        *out = {ballot, (uint32_t)__popc(ballot)};
    return RINGD_OK;
}
