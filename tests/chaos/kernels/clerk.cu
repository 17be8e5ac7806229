#include <ringd/kernel.h>

RINGD_HANDLER int post(ringd_ctx *ctx, const post_request *in, post_reply *out)
{
    letter_message letter = {in->account, in->number};
    int status = RINGD_SEND(ctx, letter, in->account, &letter);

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
