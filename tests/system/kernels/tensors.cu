#include <ringd/kernel.h>

RINGD_HANDLER int spread(ringd_ctx *ctx, spread_batch batch)
{
    RINGD_FOR (ctx, m, batch.count) {
        const uint32_t *shape = RINGD_IN(batch, m)->x.shape;
        spread_reply *out = RINGD_OUT(batch, m);

        *RINGD_RESERVE_TENSOR_ALONE(out, together) = batch.count;
        if (!RINGD_RESERVE_TENSOR_ALONE(out, y, shape[0], shape[1], 16))
            RINGD_FAIL(batch, m, RINGD_E_TOO_BIG);
    }
    ringd_sync(ctx);
    for (uint32_t m = 0; m < batch.count; m++) {
        const spread_request *in = RINGD_IN(batch, m);
        spread_reply *out = RINGD_OUT(batch, m);
        const float *x = RINGD_DATA(in, x);
        float *y = RINGD_DATA(out, y);

        RINGD_FOR (ctx, i, out->y.len)
            y[i] = x[i / 16] + (float)(RINGD_DATA(in, offset)[i / 16 / in->x.shape[1]] + i % 16);
    }
    return RINGD_OK;
}

RINGD_HANDLER int mirror(ringd_ctx *ctx, const mirror_request *in, mirror_reply *out)
{
    bool *flags = RINGD_RESERVE_TENSOR(ctx, out, flags, in->flags.shape[0], 2);
    __half *half = RINGD_RESERVE_TENSOR(ctx, out, half);
    int8_t *table = RINGD_RESERVE_TENSOR(ctx, out, table, 2, in->table.shape[1]);

    RINGD_FOR (ctx, i, in->flags.len)
        flags[i] = RINGD_DATA(in, flags)[i];
    RINGD_FOR (ctx, i, in->half.len)
        half[i] = RINGD_DATA(in, half)[i];
    RINGD_FOR (ctx, i, in->table.len)
        table[i] = RINGD_DATA(in, table)[i];
    return RINGD_OK;
}

RINGD_HANDLER int name_pets(ringd_ctx *ctx, const name_request *in, name_reply *out)
{
    int64_t *pets = RINGD_RESERVE_TENSOR(ctx, out, pets, in->numbers.len);

    RINGD_FOR (ctx, i, in->numbers.len)
        pets[i] = RINGD_DATA(in, numbers)[i];
    return RINGD_OK;
}

RINGD_HANDLER int overreach(ringd_ctx *ctx, const overreach_request *in, overreach_reply *out)
{
    return RINGD_RESERVE_TENSOR(ctx, out, y, in->rows, 64) ? RINGD_OK : RINGD_E_TOO_BIG;
}
