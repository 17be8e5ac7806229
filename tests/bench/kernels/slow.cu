#include <ringd/kernel.h>

RINGD_HANDLER int linger(ringd_ctx *ctx, const linger_request *in, linger_reply *out)
{
    RINGD_ONCE (ctx) {
        uint64_t until = ringd_clock_ns() + 1000 * RINGD_PARAM(us);

        while (ringd_clock_ns() < until)
            continue;
        out->word = in->word;
    }
    return RINGD_OK;
}
