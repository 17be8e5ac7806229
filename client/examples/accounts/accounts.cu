/*
 * Each account is an actor. Messages to one key run alone, so a handler changes its own account
 * with no lock or atomic, and reaches another only by a message. A group here is one thread.
 */
#include <ringd/kernel.h>

constexpr int NO_ACCOUNT = 1, TOO_POOR = 2;

constexpr uint32_t account_count = RINGD_PARAM(accounts);

RINGD_FN account *own_account(const ringd_ctx *ctx)
{
    return ringd_key(ctx) < account_count ? &RINGD_STATE(ctx, book)[ringd_key(ctx)] : nullptr;
}

/* It is not stored, so each movement of money changes one word, which no fault can tear. */
RINGD_FN uint64_t balance_of(const account *mine)
{
    return mine->deposited + mine->received - mine->sent;
}

/*
 * The debit comes first, so a fault between the two loses the amount and does not double it. A
 * full inbox takes nothing, and the money is back before any other message can see the account.
 */
RINGD_FN int pay(ringd_ctx *ctx, account *mine, uint32_t to, uint32_t amount)
{
    credit_message credit = {amount};

    mine->sent += amount;
    ringd_fence();

    int status = RINGD_SEND(ctx, credit, to, &credit);

    if (status != RINGD_OK)
        mine->sent -= amount;
    return status;
}

RINGD_HANDLER int deposit(ringd_ctx *ctx, const deposit_request *in, deposit_reply *out)
{
    account *mine = own_account(ctx);

    if (!mine)
        return NO_ACCOUNT;
    mine->deposited += in->amount;
    out->balance = balance_of(mine);
    return RINGD_OK;
}

/* All that could refuse the credit is checked here, while there is a caller to tell. */
RINGD_HANDLER int transfer(ringd_ctx *ctx, const transfer_request *in, transfer_reply *out)
{
    account *mine = own_account(ctx);

    if (!mine || in->to >= account_count)
        return NO_ACCOUNT;
    if (balance_of(mine) < in->amount)
        return TOO_POOR;

    int status = pay(ctx, mine, in->to, in->amount);

    out->balance = balance_of(mine);
    return status;
}

RINGD_HANDLER int credit(ringd_ctx *ctx, const credit_request *in, credit_reply *)
{
    account *mine = own_account(ctx);

    if (!mine)
        return NO_ACCOUNT;
    mine->received += in->amount;
    if (mine->heir)
        pay(ctx, mine, mine->heir - 1, in->amount); /* with no room there, the money stays here */
    return RINGD_OK;
}

RINGD_HANDLER int redirect(ringd_ctx *ctx, const redirect_request *in, redirect_reply *)
{
    account *mine = own_account(ctx);

    if (!mine || in->to >= account_count)
        return NO_ACCOUNT;
    mine->heir = in->to == ringd_key(ctx) ? 0 : in->to + 1; /* state starts as 0: none */
    return RINGD_OK;
}

/* A `read` runs beside no keyed message, so a whole block sees every account at one moment. */
RINGD_HANDLER int audit(ringd_ctx *ctx, const audit_request *, audit_reply *out)
{
    const account *book = RINGD_STATE(ctx, book);
    uint64_t deposited = 0, in_flight = 0;

    RINGD_FOR (ctx, i, account_count) {
        deposited += book[i].deposited;
        in_flight += book[i].sent - book[i].received;
    }
    deposited = ringd_sum(ctx, deposited);
    in_flight = ringd_sum(ctx, in_flight);
    RINGD_ONCE (ctx)
        *out = {deposited, deposited - in_flight, (int64_t)in_flight};
    return RINGD_OK;
}
