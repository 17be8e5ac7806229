#include <ringd/kernel.h>

RINGD_HANDLER int notes(ringd_ctx *ctx, const notes_request *in, notes_reply *out)
{
    for (; out->sent < in->count; out->sent++) {
        note_message note = {in->first + out->sent, in->trick};

        if ((out->status = RINGD_SEND(ctx, note, ringd_key(ctx), &note)))
            break;
    }
    return RINGD_OK;
}

RINGD_HANDLER int ticks(ringd_ctx *ctx, const ticks_request *in, ticks_reply *out)
{
    for (; out->sent < in->count; out->sent++) {
        tick_message tick = {in->first + out->sent, {0, 5}};

        if ((out->status = RINGD_PUBLISH_ALONE(ctx, tick, 0, &tick, "hello")))
            break;
    }
    return RINGD_OK;
}

RINGD_HANDLER int wrap(ringd_ctx *ctx, const wrap_request *in, wrap_reply *out)
{
    const double numbers[] = {0.5, 2, 4};
    parcel_message parcel = {7, {0, in->data.len}, {0, 3}};
    int status = RINGD_SEND(ctx, parcel, 0, &parcel, RINGD_DATA(in, data), numbers);

    RINGD_ONCE (ctx)
        *out = {!status, status};
    return RINGD_OK;
}

RINGD_HANDLER int shout(ringd_ctx *ctx, const shout_request *in, shout_reply *)
{
    noise_message noise = {in->data};

    return RINGD_PUBLISH(ctx, noise, 0, &noise, RINGD_DATA(in, data));
}

/* Answers by itself when there is nothing to add. */
RINGD_HANDLER int add(ringd_ctx *ctx, const add_request *in, add_reply *out)
{
    if (in->by)
        *RINGD_FORWARD(ctx, out, sum, 0) = {in->by, in->trick};
    else
        out->value = -1;
    return RINGD_OK;
}

template <class Next>
RINGD_FN int pass_data(ringd_ctx *ctx, const bounce_request *in, Next *next)
{
    uint8_t *data = RINGD_RESERVE(ctx, next, data, in->data.len);

    if (!data)
        return RINGD_E_TOO_BIG;
    ringd_copy(ctx, data, RINGD_DATA(in, data), in->data.len);
    return RINGD_OK;
}

/* Goes round `hops` times, and then to the ledger. The key counts every hop. */
RINGD_HANDLER int bounce(ringd_ctx *ctx, const bounce_request *in, bounce_reply *out)
{
    if (!in->hops)
        return pass_data(ctx, in, RINGD_FORWARD(ctx, out, last, ringd_key(ctx) + 1));

    again_message *next = RINGD_FORWARD(ctx, out, again, ringd_key(ctx) + 1);

    RINGD_ONCE (ctx)
        next->hops = in->hops - 1;
    return pass_data(ctx, in, next);
}
