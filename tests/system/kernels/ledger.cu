#include <ringd/kernel.h>

enum {
    fail = 1,
    crash
};

RINGD_FN int play(uint32_t trick)
{
    if (trick == crash)
        *(volatile int *)(size_t)(trick * 8) = 1;
    return trick == fail;
}

RINGD_FN void count(ringd_ctx *ctx, uint64_t *total, uint32_t stream, uint32_t n)
{
    uint32_t *next = RINGD_STATE(ctx, next) + stream;

    ringd_atomic_add(total, 1);
    ringd_atomic_add(&RINGD_STATE(ctx, counts)->disorder, n != *next);
    *next = n + 1;
}

/* Weighs each byte by its place. */
RINGD_FN void weigh(ringd_ctx *ctx, const uint8_t *data, uint32_t len)
{
    for (uint32_t i = 0; i < len; i++)
        RINGD_STATE(ctx, counts)->bytes += (i + 1ull) * data[i];
}

RINGD_HANDLER int totals(ringd_ctx *ctx, const totals_request *, totals_reply *out)
{
    out->counts = *RINGD_STATE(ctx, counts);
    return RINGD_OK;
}

RINGD_HANDLER int note(ringd_ctx *ctx, const note_request *in, note_reply *)
{
    count(ctx, &RINGD_STATE(ctx, counts)->notes, ringd_key(ctx) % 8, in->n);
    return play(in->trick);
}

RINGD_HANDLER int parcel(ringd_ctx *ctx, const parcel_request *in, parcel_reply *)
{
    double product = in->mark;

    for (uint32_t i = 0; i < in->numbers.len; i++)
        product *= RINGD_DATA(in, numbers)[i];
    RINGD_STATE(ctx, counts)->value += (int64_t)product;
    weigh(ctx, RINGD_DATA(in, data), in->data.len);
    return RINGD_OK;
}

RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    out->value = ringd_atomic_add(&RINGD_STATE(ctx, counts)->value, in->by) + in->by;
    return play(in->trick);
}

RINGD_HANDLER int mirror(ringd_ctx *ctx, mirror_batch batch)
{
    RINGD_FOR (ctx, i, batch.count) {
        const mirror_request *in = RINGD_IN(batch, i);
        uint8_t *data = RINGD_RESERVE_ALONE(RINGD_OUT(batch, i), data, in->data.len);

        RINGD_OUT(batch, i)->key = RINGD_KEY(batch, i);
        for (uint32_t k = 0; data && k < in->data.len; k++)
            data[k] = RINGD_DATA(in, data)[k];
        if (!data)
            RINGD_FAIL(batch, i, RINGD_E_TOO_BIG);
    }
    return RINGD_OK;
}

RINGD_HANDLER int tick(ringd_ctx *ctx, const tick_request *in, tick_reply *)
{
    count(ctx, &RINGD_STATE(ctx, counts)->ticks, 8, in->n);
    return in->text.len != 5 || RINGD_DATA(in, text)[4] != 'o';
}

RINGD_HANDLER int blob(ringd_ctx *ctx, const blob_request *in, blob_reply *)
{
    weigh(ctx, RINGD_DATA(in, data), in->data.len);
    return RINGD_OK;
}

RINGD_HANDLER int poke(ringd_ctx *ctx, const poke_request *in, poke_reply *out)
{
    back_message back = {0, in->count, 0};

    out->status = RINGD_SEND(ctx, back, 0, &back);
    return RINGD_OK;
}
