#include <ringd/kernel.h>

constexpr uint32_t accounts = RINGD_STATE_LEN(balance);

/* A coin comes in, and goes on unless the bank has closed or the next inbox is full. */
RINGD_FN void take_coin(ringd_ctx *ctx, uint32_t luck)
{
    pay_message pay = {luck * 1664525 + 1013904223, ringd_block_index(ctx)};

    if (RINGD_STATE(ctx, counters)->closed ||
        RINGD_SEND(ctx, pay, (pay.luck >> 16) % accounts, &pay))
        RINGD_STATE(ctx, balance)[ringd_key(ctx) % accounts]++;
}

RINGD_HANDLER int mint(ringd_ctx *ctx, const mint_request *in, mint_reply *)
{
    for (uint32_t i = 0; i < in->coins; i++)
        take_coin(ctx, i);
    return RINGD_OK;
}

RINGD_HANDLER int pay(ringd_ctx *ctx, const pay_request *in, pay_reply *)
{
    ringd_atomic_add(&RINGD_STATE(ctx, counters)->hops, 1);
    ringd_atomic_add(&RINGD_STATE(ctx, counters)->stayed, in->block == ringd_block_index(ctx));
    take_coin(ctx, in->luck);
    return RINGD_OK;
}

RINGD_HANDLER int close_bank(ringd_ctx *ctx, const close_request *, close_reply *)
{
    RINGD_STATE(ctx, counters)->closed = true;
    return RINGD_OK;
}

RINGD_HANDLER int audit(ringd_ctx *ctx, const audit_request *, audit_reply *out)
{
    for (uint32_t i = 0; i < accounts; i++)
        out->total += RINGD_STATE(ctx, balance)[i];
    out->counters = *RINGD_STATE(ctx, counters);
    return RINGD_OK;
}
