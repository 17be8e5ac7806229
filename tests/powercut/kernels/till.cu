#include <ringd/kernel.h>

constexpr uint32_t area_words = 4096, stamp_words = 700, key_words = 300, drop_every = 7;

/* One thread. Each caller's writes must come once each, and in order. */
RINGD_FN void count(ringd_ctx *ctx, uint32_t caller, uint32_t number)
{
    uint32_t &last = RINGD_STATE(ctx, last)[caller];

    *RINGD_STATE(ctx, faults) += number != last + 1;
    last = number;
}

/* Collective, and a barrier. A write that was sent behind one that has failed is refused. */
RINGD_FN bool follows_gap(ringd_ctx *ctx, uint32_t caller, uint32_t number)
{
    bool gap = number > RINGD_STATE(ctx, last)[caller] + 1;

    ringd_sync(ctx);
    return gap;
}

/* Changes several pages of three states. */
RINGD_HANDLER int stamp(ringd_ctx *ctx, const stamp_request *in, stamp_reply *)
{
    uint32_t *area = RINGD_STATE(ctx, areas) + in->caller * area_words;

    if (follows_gap(ctx, in->caller, in->number))
        return 1;
    RINGD_FOR (ctx, i, stamp_words)
        area[(in->number * 997 + i) % area_words] = in->number;
    RINGD_ONCE (ctx) {
        count(ctx, in->caller, in->number);
        RINGD_STATE(ctx, rows)[(*RINGD_STATE(ctx, used))++] = {in->caller, in->number};
    }
    return RINGD_OK;
}

/* Fills the key's value with the number, or now and then drops it. */
RINGD_HANDLER int bump(ringd_ctx *ctx, const bump_request *in, bump_reply *)
{
    uint32_t *value = RINGD_STATE(ctx, keys);

    RINGD_ONCE (ctx) {
        if (value[0] != (in->number % drop_every == 1 ? 0 : in->number - 1))
            ringd_atomic_add(RINGD_STATE(ctx, faults), 1u);
        if (in->number % drop_every == 0)
            RINGD_DROP(ctx, keys);
    }
    ringd_sync(ctx);
    RINGD_FOR (ctx, i, key_words)
        value[i] = in->number;
    return RINGD_OK;
}

/* Once its messages have run, the peer has counted just as many for this caller. */
RINGD_HANDLER int pay(ringd_ctx *ctx, const pay_request *in, pay_reply *)
{
    if (follows_gap(ctx, in->caller, in->number))
        return 1;

    credit_message message = {in->caller, in->number};
    int status = RINGD_SEND(ctx, credit, 0, &message);

    RINGD_ONCE (ctx)
        if (status == RINGD_OK)
            count(ctx, in->caller, in->number);
    return status;
}

/* Slowly, so that commits find messages waiting. */
RINGD_HANDLER int count_credit(ringd_ctx *ctx, const credit_request *in, credit_reply *)
{
    RINGD_ONCE (ctx) {
        for (uint64_t until = ringd_clock_ns() + 100'000; ringd_clock_ns() < until;)
            continue;
        count(ctx, in->caller, in->number);
    }
    return RINGD_OK;
}

RINGD_HANDLER int hear(ringd_ctx *ctx, const hear_request *in, hear_reply *)
{
    RINGD_ONCE (ctx)
        count(ctx, in->caller, in->number);
    return RINGD_OK;
}

RINGD_HANDLER int relay(ringd_ctx *ctx, const relay_request *in, relay_reply *out)
{
    onward_message *next = RINGD_FORWARD(ctx, out, onward, 0);

    RINGD_ONCE (ctx)
        *next = {in->caller, in->number};
    return RINGD_OK;
}

/* Half a write, which nobody may ever see. */
RINGD_HANDLER int crash(ringd_ctx *ctx, const crash_request *in, crash_reply *)
{
    RINGD_ONCE (ctx) {
        *RINGD_STATE(ctx, faults) += 1000000;
        ringd_fence();
        *(volatile uint32_t *)in->address = 1;
    }
    return RINGD_OK;
}
