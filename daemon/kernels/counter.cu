#include <ringd/kernel.h>

RINGD_FN int64_t change(ringd_ctx *ctx, int64_t by)
{
    int64_t *value = RINGD_STATE(ctx, value);

    *value = (int64_t)((uint64_t)*value + (uint64_t)by); /* wraps around */
    if (*value == 0)
        RINGD_DROP(ctx, value);
    return *value;
}

RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    out->value = change(ctx, in->by);
    return RINGD_OK;
}

RINGD_HANDLER int get(ringd_ctx *ctx, const get_request *in, get_reply *out)
{
    out->value = change(ctx, 0);
    return RINGD_OK;
}
