#include <ringd/kernel.h>

RINGD_HANDLER int numbers(ringd_ctx *, const numbers_request *in, numbers_reply *out)
{
    const integers &i = in->i;
    const vectors &v = in->v;

    out->i = {(int8_t)~i.a, (int16_t)~i.b, ~i.c, ~i.d, (uint8_t)~i.e, (uint16_t)~i.f, ~i.g, ~i.h};
    out->f.flag = !in->f.flag;
    out->f.a = __float2half(2 * __half2float(in->f.a));
    out->f.b = 2 * in->f.b;
    out->f.c = 2 * in->f.c;
    out->v.a = {v.a.y, v.a.x};
    out->v.b = {v.b.z, v.b.y, v.b.x};
    out->v.c = {v.c.w, v.c.z, v.c.y, v.c.x};
    out->v.d = {v.d.y, v.d.x};
    out->v.e = {v.e.z, v.e.y, v.e.x};
    out->v.f = {v.f.w, v.f.z, v.f.y, v.f.x};
    return RINGD_OK;
}

#define REVERSE(field)                                  \
    if (!RINGD_RESERVE(ctx, out, field, in->field.len)) \
        return RINGD_E_TOO_BIG;                         \
    RINGD_FOR (ctx, i, in->field.len)                   \
    RINGD_AT(ctx, out, field, i) = RINGD_AT(ctx, in, field, in->field.len - 1 - i)

RINGD_HANDLER int spans(ringd_ctx *ctx, const spans_request *in, spans_reply *out)
{
    REVERSE(name);
    REVERSE(path);
    REVERSE(blob);
    REVERSE(wide);
    out->ends[0] = in->ends[1];
    out->ends[1] = in->ends[0];
    return RINGD_OK;
}

RINGD_HANDLER int placed(ringd_ctx *, const placed_request *in, placed_reply *out)
{
    out->sum = in->small + in->far;
    return RINGD_OK;
}
