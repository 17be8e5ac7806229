#include <ringd/kernel.h>

RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    int64_t *value = RINGD_STATE(ctx, value);

    out->value = *value = (int64_t)((uint64_t)*value + (uint64_t)in->by); /* wraps around */
    if (out->value == 0)
        RINGD_DROP(ctx, value);
    return RINGD_OK;
}

RINGD_HANDLER int get(ringd_ctx *ctx, const get_request *, get_reply *out)
{
    const int64_t *value = RINGD_STATE(ctx, value);

    out->value = value ? *value : 0;
    return RINGD_OK;
}
