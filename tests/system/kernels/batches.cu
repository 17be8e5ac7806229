#include <ringd/kernel.h>

/* Replies n, n + 1, ... 2n - 1. A negative n fails that message alone, with status -n. */
template <class Batch>
RINGD_HANDLER int count_up(ringd_ctx *ctx, Batch batch)
{
    RINGD_FOR (ctx, m, batch.count) {
        int32_t n = RINGD_IN(batch, m)->n;

        RINGD_OUT(batch, m)->together = batch.count;
        if (n < 0)
            RINGD_FAIL(batch, m, -n);
        else if (!RINGD_RESERVE_ALONE(RINGD_OUT(batch, m), numbers, n))
            RINGD_FAIL(batch, m, RINGD_E_TOO_BIG);
    }
    ringd_sync(ctx);
    for (uint32_t m = 0; m < batch.count; m++) {
        auto *out = RINGD_OUT(batch, m);

        RINGD_FOR (ctx, i, out->numbers.len)
            RINGD_DATA(out, numbers)[i] = RINGD_IN(batch, m)->n + (int32_t)i;
    }
    return RINGD_OK;
}

/* Adding 0 drops the key. The messages run side by side, so no two may share a key. */
RINGD_HANDLER int add(ringd_ctx *ctx, add_batch batch)
{
    RINGD_FOR (ctx, m, batch.count) {
        RINGD_OUT(batch, m)->key = RINGD_KEY(batch, m);
        RINGD_OUT(batch, m)->total = *RINGD_STATE_OF(ctx, batch, m, total) += RINGD_IN(batch, m)->n;
        if (RINGD_IN(batch, m)->n == 0)
            RINGD_DROP_OF(batch, m, total);
    }
    return RINGD_OK;
}

/* It adds to the reply, which must have started as zeros. */
RINGD_HANDLER int add_one(ringd_ctx *ctx, add_one_batch batch)
{
    RINGD_FOR (ctx, m, batch.count) {
        const add_one_request *in = RINGD_IN(batch, m);
        uint32_t *numbers = RINGD_RESERVE_ALONE(RINGD_OUT(batch, m), numbers, in->numbers.len);

        RINGD_OUT(batch, m)->together = batch.count;
        for (uint32_t i = 0; i < in->numbers.len; i++)
            numbers[i] += RINGD_DATA(in, numbers)[i] + 1;
    }
    return RINGD_OK;
}
