#include <ringd/kernel.h>

#include "store.h"

static_assert(RINGD_STATE_LEN(accounts) == STORE_ACCOUNTS, "the manifest must agree");

/* Now and then, so that deaths find writes running, on either side of their store. */
RINGD_FN void delay(uint32_t number, bool stalls)
{
    uint64_t until = stalls              ? ringd_clock_ns() + 500'000'000
                     : number % 64 == 63 ? ringd_clock_ns() + 50'000
                                         : 0;

    while (until && ringd_clock_ns() < until)
        continue;
}

/* One store, so a death leaves it whole or undone. Number 0 only looks. Returns the old balance. */
RINGD_FN uint64_t apply_write(ringd_ctx *ctx, uint64_t *account, uint32_t number)
{
    uint64_t balance = *account;
    bool stalls = number && ringd_atomic_cas(RINGD_STATE(ctx, stall), 1u, 0u);

    delay(number + 32, stalls && number % 2);
    if (number > STORE_LAST(balance))
        *account = STORE_AFTER(balance, number);
    else if (number)
        ringd_atomic_add(RINGD_STATE(ctx, repeats), 1);
    delay(number, stalls && number % 2 == 0);
    return balance;
}

RINGD_FN uint32_t fault(uint32_t kind, uint64_t address)
{
    while (kind == STORE_HANG && ringd_clock_ns())
        continue;
    if (kind == STORE_TRAP) {
#if RINGD_GPU
        __trap();
#else
        __builtin_trap();
#endif
    }
    return ringd_atomic_add((uint32_t *)address, 1);
}

RINGD_HANDLER int read_store(ringd_ctx *ctx, const read_request *in, read_reply *out)
{
    uint32_t *words = RINGD_RESERVE(ctx, out, words, in->words.len);

    if (!words)
        return RINGD_E_TOO_BIG;
    RINGD_FOR (ctx, i, in->words.len)
        words[i] = RINGD_DATA(in, words)[i] ^ in->mask;
    RINGD_ONCE (ctx) {
        out->balance = RINGD_STATE(ctx, accounts)[in->account];
        out->repeats = *RINGD_STATE(ctx, repeats);
    }
    return RINGD_OK;
}

RINGD_HANDLER int write_store(ringd_ctx *ctx, const write_request *in, write_reply *out)
{
    RINGD_ONCE (ctx)
        out->balance = apply_write(ctx, &RINGD_STATE(ctx, accounts)[in->account], in->number);
    return RINGD_OK;
}

RINGD_HANDLER int keyed(ringd_ctx *ctx, const keyed_request *in, keyed_reply *out)
{
    RINGD_ONCE (ctx)
        out->balance = apply_write(ctx, RINGD_STATE(ctx, own), in->number);
    return RINGD_OK;
}

RINGD_HANDLER int receive(ringd_ctx *ctx, const receive_request *in, receive_reply *out)
{
    RINGD_ONCE (ctx)
        out->balance = apply_write(ctx, RINGD_STATE(ctx, own) + 1, in->number);
    return RINGD_OK;
}

/* Has the next write take so long that a kill is sure to find it running. */
RINGD_HANDLER int stall_next(ringd_ctx *ctx, const stall_request *, stall_reply *)
{
    RINGD_ONCE (ctx)
        *RINGD_STATE(ctx, stall) = 1;
    return RINGD_OK;
}

RINGD_HANDLER int fault_reading(ringd_ctx *ctx, const fault_reading_request *in,
                                fault_reading_reply *out)
{
    RINGD_ONCE (ctx)
        out->word = fault(in->kind, in->address);
    return RINGD_OK;
}

RINGD_HANDLER int fault_writing(ringd_ctx *ctx, const fault_writing_request *in,
                                fault_writing_reply *out)
{
    RINGD_ONCE (ctx)
        out->word = fault(in->kind, in->address);
    return RINGD_OK;
}
