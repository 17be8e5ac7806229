#include <ringd/kernel.h>

constexpr uint32_t row_words = 80, saved_sheet = 2200;

RINGD_FN void crash_if(uint32_t asked)
{
    ringd_fence();
    if (asked)
        *(volatile int *)(size_t)(asked * 8) = 1;
}

/* Rows that come into use are written too. durability_test.c has the same on the host. */
RINGD_HANDLER int store(ringd_ctx *ctx, const store_request *in, store_reply *)
{
    uint64_t *rows = RINGD_STATE(ctx, rows), was = *RINGD_STATE(ctx, used);

    ringd_sync(ctx);
    RINGD_FOR (ctx, i, in->used > was ? (in->used - was) * row_words : 0)
        rows[was * row_words + i] = 1;
    ringd_sync(ctx);
    RINGD_FOR (ctx, i, in->count * row_words)
        rows[in->first * row_words + i] = in->value;
    RINGD_ONCE (ctx) {
        RINGD_WROTE(ctx, rows, in->first * row_words, in->count * row_words);
        *RINGD_STATE(ctx, used) = in->used;
        RINGD_STATE(ctx, odd)[5000 - in->value % 3 * 2400] += (uint8_t)in->value;
    }
    ringd_sync(ctx);
    crash_if(in->crash);
    RINGD_ONCE (ctx)
        RINGD_STATE(ctx, sheet)[saved_sheet - 1 - in->value % 2 * 2000] += (uint8_t)in->value;
    return RINGD_OK;
}

template <class T>
RINGD_FN uint64_t weigh(ringd_ctx *ctx, const T *values, uint64_t count)
{
    uint64_t sum = 0;

    RINGD_FOR (ctx, i, count)
        sum += (2 * i + 1) * values[i];
    return ringd_sum(ctx, sum);
}

RINGD_HANDLER int digest(ringd_ctx *ctx, const digest_request *, digest_reply *out)
{
    uint64_t sum = weigh(ctx, RINGD_STATE(ctx, rows), *RINGD_STATE(ctx, used) * row_words);

    sum += weigh(ctx, RINGD_STATE(ctx, odd), RINGD_STATE_LEN(odd));
    sum += weigh(ctx, RINGD_STATE(ctx, sheet), saved_sheet);
    RINGD_ONCE (ctx)
        out->digest = sum;
    return RINGD_OK;
}

RINGD_FN uint32_t value_of(const uint8_t *box)
{
    return box ? box[0] | box[1] << 8 | box[2] << 16 : 0;
}

/* A value of 0 drops the key. */
RINGD_HANDLER int keep(ringd_ctx *ctx, const keep_request *in, keep_reply *out)
{
    uint8_t *box = RINGD_STATE(ctx, box);

    RINGD_ONCE (ctx) {
        out->old = value_of(box);
        box[0] = (uint8_t)in->value;
        crash_if(in->crash);
        box[1] = (uint8_t)(in->value >> 8);
        box[2] = (uint8_t)(in->value >> 16);
        if (!in->value)
            RINGD_DROP(ctx, box);
    }
    return RINGD_OK;
}

RINGD_HANDLER int peek(ringd_ctx *ctx, const peek_request *, peek_reply *out)
{
    RINGD_ONCE (ctx)
        out->value = value_of(RINGD_STATE(ctx, box));
    return RINGD_OK;
}
