#include <ringd/kernel.h>

static_assert(RINGD_STATE_LEN(weights) == 12 && RINGD_STATE_LEN(session) == 3, "shapes");

RINGD_HANDLER int row(ringd_ctx *ctx, const row_request *in, row_reply *out)
{
    RINGD_FOR (ctx, i, 4u)
        out->values[i] = RINGD_STATE_AT(ctx, weights, in->index * 4 + i);
    return RINGD_OK;
}

RINGD_HANDLER int fill(ringd_ctx *ctx, const fill_request *in, fill_reply *)
{
    RINGD_FOR (ctx, i, 4u)
        RINGD_STATE(ctx, weights)[in->index * 4 + i] = in->value;
    return RINGD_OK;
}

/* Replies with the key that last wrote this session: 0 for a new one. */
RINGD_HANDLER int visit(ringd_ctx *ctx, const visit_request *in, visit_reply *out)
{
    uint64_t *session = RINGD_STATE(ctx, session);

    RINGD_ONCE (ctx) {
        out->visits = ++session[0];
        out->owner = session[2];
        session[2] = ringd_key(ctx);
        if (in->leave)
            RINGD_DROP(ctx, session);
    }
    return RINGD_OK;
}
