#include <ringd/kernel.h>

/* `out` starts zeroed, so the threads of the group only have to add to it. */
RINGD_HANDLER int histogram(ringd_ctx *ctx, const histogram_request *in, histogram_reply *out)
{
    const uint8_t *pixels = RINGD_DATA(in, pixels);

    RINGD_FOR (ctx, i, in->pixels.len)
        ringd_atomic_add(&out->counts[pixels[i]], 1);
    return RINGD_OK;
}
