#include <ringd/kernel.h>

RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    const float *a = RINGD_DATA(in, a), *b = RINGD_DATA(in, b);

    if (in->a.len != in->b.len)
        return 1;

    float *sum = RINGD_RESERVE(ctx, out, sum, in->a.len);
    if (!sum)
        return RINGD_E_TOO_BIG;
    RINGD_FOR (ctx, i, in->a.len)
        sum[i] = a[i] + b[i];
    return RINGD_OK;
}
