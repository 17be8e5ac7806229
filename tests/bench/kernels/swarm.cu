#include <ringd/kernel.h>

#include "swarm.h"

/* Enough to keep every block's claims whole. */
constexpr uint32_t tokens = 192 * RINGD_GRID_BLOCKS;

RINGD_FN void send_on(ringd_ctx *ctx, uint32_t value, uint32_t left)
{
    hop_message token = {value * SWARM_TIMES + SWARM_PLUS, left};

    /* Now and then chance fills an inbox, and the token goes to a neighbour of its actor. */
#pragma unroll 1
    for (uint32_t key = token.value >> 12, end = key + 8; key != end; key++)
        if (!RINGD_SEND_ALONE(ctx, hop, key % RINGD_STATE_LEN(visits), &token))
            return;
    ringd_atomic_add(RINGD_STATE(ctx, refusals), 1);
}

RINGD_HANDLER int release(ringd_ctx *ctx, const release_request *in, release_reply *out)
{
    RINGD_FOR (ctx, i, tokens)
        send_on(ctx, in->first + i, in->hops - 1);
    RINGD_ONCE (ctx)
        out->tokens = tokens;
    return RINGD_OK;
}

/* A visit is counted with no atomic, so the census comes short if a key ever runs twice at once. */
RINGD_HANDLER int hop(ringd_ctx *ctx, const hop_request *in, hop_reply *)
{
    RINGD_STATE(ctx, visits)[ringd_key(ctx) % RINGD_STATE_LEN(visits)]++;
    if (in->left)
        send_on(ctx, in->value, in->left - 1);
    else
        ringd_atomic_add(RINGD_STATE(ctx, arrivals), (uint64_t)in->value << 32 | 1);
    return RINGD_OK;
}

RINGD_HANDLER int progress(ringd_ctx *ctx, const progress_request *, progress_reply *out)
{
    uint64_t arrivals = ringd_atomic_add(RINGD_STATE(ctx, arrivals), 0);

    *out = {(uint32_t)arrivals, (uint32_t)(arrivals >> 32),
            ringd_atomic_add(RINGD_STATE(ctx, refusals), 0)};
    return RINGD_OK;
}

/* For when every token has arrived. */
RINGD_HANDLER int census(ringd_ctx *ctx, const census_request *, census_reply *out)
{
    uint32_t visits = 0;

    RINGD_FOR (ctx, i, RINGD_STATE_LEN(visits))
        visits += RINGD_STATE(ctx, visits)[i];
    visits = ringd_sum(ctx, visits);
    RINGD_ONCE (ctx)
        out->visits = visits;
    return RINGD_OK;
}
