/*
 * Makes a step of lstm all or nothing, with no wait added to its end.
 *
 * A session is "torn" if the engine died while a step had changed only some of its values. The two
 * lowest bits of each value count the session's steps, so a torn one shows which values have gone
 * ahead. A block saves its units' old values in the undo log, and fences, before it changes any,
 * and the launch hook puts those back.
 */
#ifndef LSTM_UNDO_H
#define LSTM_UNDO_H

#include <ringd/kernel.h>

namespace lstm
{

constexpr uint32_t hidden = RINGD_PARAM(hidden), layer_count = RINGD_PARAM(layers);

/* A session has one for each layer. */
struct layer_state {
    float h[hidden], c[hidden];
};

constexpr uint32_t steps = 4, max_requests = 64;

RINGD_FN uint32_t step_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    return bits % steps;
}

/* `value`, as it is stored one step after `before`. */
RINGD_FN float with_next_step(float before, float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof bits);
    bits = bits / steps * steps + (step_of(before) + 1) % steps;
    memcpy(&value, &bits, sizeof value);
    return value;
}

struct alignas(16) old_unit {
    float h, c;
    uint64_t key;
};

typedef old_unit old_request[layer_count][hidden];

/* One for each request of the last call, and past those what earlier calls left. */
RINGD_FN old_request *undo_log(const ringd_ctx *ctx)
{
    return (old_request *)RINGD_STATE(ctx, work);
}

constexpr size_t undo_words = max_requests * sizeof(old_request) / sizeof(uint64_t);

/* Collective, for a block. Undoes a torn session's last step. Two blocks may do so at once. */
RINGD_FN void roll_back(ringd_ctx *block, uint64_t key)
{
    layer_state *session = (layer_state *)RINGD_STATE_FIND(block, session, key);
    uint32_t ahead = steps;

    if (!session)
        return;
    RINGD_FOR (block, n, layer_count * 2 * hidden) {
        uint32_t own = step_of(((float *)session)[n]), first = step_of(*(float *)session);

        if (own != first)
            ahead = own == (first + 1) % steps ? own : first;
    }
    ahead = ringd_min(block, ahead);
    RINGD_FOR (block, n, ahead == steps ? 0 : layer_count * hidden) {
        uint32_t layer = n / hidden, unit = n % hidden, i = 0;
        float &h = session[layer].h[unit], &c = session[layer].c[unit];

        if (step_of(h) != ahead && step_of(c) != ahead)
            continue;
        while (i + 1 < max_requests && undo_log(block)[i][layer][unit].key != key)
            i++;
        h = undo_log(block)[i][layer][unit].h;
        c = undo_log(block)[i][layer][unit].c;
    }
}

/* Collective, in the launch hook. Only a session that the log names can be torn. */
RINGD_FN void roll_back_torn_sessions(const ringd_ctx *ctx)
{
    ringd_ctx block = ringd_block(ctx);

    for (uint32_t i = ringd_block_index(ctx); i < max_requests; i += ringd_block_count(ctx)) {
        const old_unit *units = undo_log(ctx)[i][0];

#pragma unroll 1
        for (uint32_t unit = 0; unit < hidden; unit++)
            if (!unit || units[unit].key != units[unit - 1].key)
                roll_back(&block, units[unit].key);
    }
}

} // namespace lstm

#endif
