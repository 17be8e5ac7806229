#include <ringd/kernel.h>

RINGD_HANDLER int pair(ringd_ctx *ctx, const pair_request *in, pair_reply *out)
{
    auto *rows = RINGD_RESERVE(ctx, out, x, in->x.len);

    if (!rows)
        return RINGD_E_TOO_BIG;
    memcpy(rows, RINGD_DATA(in, x), in->x.len * sizeof *rows);
    out->n = in->n;
    return RINGD_OK;
}
