#include <ringd/kernel.h>

RINGD_HANDLER int send_one(ringd_ctx *ctx, const send_one_request *in, send_one_reply *out)
{
    to_store_message message = {in->account, in->number};
    int status = RINGD_SEND(ctx, to_store, in->account, &message);

    RINGD_ONCE (ctx)
        out->sent = status == RINGD_OK;
    return RINGD_OK;
}

RINGD_HANDLER int pass_write(ringd_ctx *ctx, const write_request *in, write_reply *out)
{
    written_message *next = RINGD_FORWARD(ctx, out, written, 0);

    RINGD_ONCE (ctx)
        *next = {in->account, in->number};
    return RINGD_OK;
}

RINGD_HANDLER int keyed(ringd_ctx *ctx, const keyed_request *in, keyed_reply *out)
{
    own_message *next = RINGD_FORWARD(ctx, out, own, in->account);

    RINGD_ONCE (ctx)
        *next = {in->account, in->number};
    return RINGD_OK;
}
