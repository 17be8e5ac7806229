#include <ringd/kernel.h>

RINGD_HANDLER int echo(ringd_ctx *ctx, const echo_request *in, echo_reply *out)
{
    uint8_t *data = RINGD_RESERVE(ctx, out, data, in->data.len);

    if (!data)
        return RINGD_E_TOO_BIG;
    ringd_copy(ctx, data, RINGD_DATA(in, data), in->data.len);
    return RINGD_OK;
}
