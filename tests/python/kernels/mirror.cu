#include <ringd/kernel.h>

#define COPY(field)                                                    \
    if (auto *to = RINGD_RESERVE(ctx, out, field, in->field.len))      \
        memcpy(to, RINGD_DATA(in, field), in->field.len * sizeof *to); \
    else                                                               \
        return RINGD_E_TOO_BIG

RINGD_HANDLER int value(ringd_ctx *, const value_request *in, value_reply *out)
{
    out->x = in->x * (int)in->scale;
    return RINGD_OK;
}

RINGD_HANDLER int rows(ringd_ctx *ctx, const rows_request *in, rows_reply *out)
{
    COPY(rows);
    COPY(small);
    COPY(large);
    memcpy(out->grid, in->grid, sizeof in->grid);
    return RINGD_OK;
}

RINGD_HANDLER int notes(ringd_ctx *ctx, const notes_request *in, notes_reply *out)
{
    for (int i = 0; i < 2; i++) {
        COPY(notes[i].text);
        out->notes[i].weight = in->notes[i].weight;
    }
    return RINGD_OK;
}

RINGD_HANDLER int options(ringd_ctx *ctx, const close_request *in, close_reply *out)
{
    *out = {in->key, in->timeout, ringd_key(ctx)};
    return RINGD_OK;
}

RINGD_HANDLER int fail(ringd_ctx *, const fail_request *in, fail_reply *)
{
    return in->status;
}
