#include <ringd/kernel.h>

/* Squares each element. A group of threads runs this together, once for each message. */
RINGD_HANDLER int run(ringd_ctx *ctx, const run_request *in, run_reply *out)
{
    const float *x = RINGD_DATA(in, x);
    float *y = RINGD_RESERVE(ctx, out, y, in->x.len);
    if (!y)
        return RINGD_E_TOO_BIG;
    RINGD_FOR (ctx, i, in->x.len)
        y[i] = x[i] * x[i];
    return RINGD_OK;
}
