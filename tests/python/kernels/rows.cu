/* Keeps a weighted sum of the pairs' differences, and refuses a request with a weight of 0. */
#include <ringd/kernel.h>

RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    const float *pairs = RINGD_DATA(in, pairs);
    double sum = 0;

    for (uint32_t i = 0; i < in->weights.len; i++) {
        if (!RINGD_DATA(in, weights)[i])
            return 1;
        sum += (double)RINGD_DATA(in, weights)[i] * (pairs[2 * i] - pairs[2 * i + 1]);
    }
    RINGD_ONCE (ctx)
        *out = {in->weights.len, *RINGD_STATE(ctx, sum) += sum};
    return RINGD_OK;
}
