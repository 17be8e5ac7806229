/* Answering a batch of queries: which of them go into which pass. */
#pragma once

#include "few.h"

#if RINGD_GPU
#include "many.h"
#endif

namespace search
{

/* For a block. */
RINGD_FN batch_facts survey(const ringd_ctx *ctx, query_batch batch)
{
    const team block = block_team(ctx), t = batch.count > lanes ? block : warp_of(block);
    const uint32_t used = rows_used(ctx);
    uint32_t most[2] = {1, 0};

    SEARCH_FOR(t, i, batch.count)
    {
        const query_request *in = RINGD_IN(batch, i);

        most[0] = max(most[0], is_valid_k(in->k) ? in->k : 1);
        most[1] |= has_filter(in);
    }
    max_each(t, most);
    return {used, most[0], most[1] != 0};
}

/* Collective for the grid. */
RINGD_FN void answer(const ringd_ctx *ctx, query_batch batch)
{
    const team block = block_team(ctx);
    const batch_facts facts = survey(ctx, batch);
    const uint32_t few = few_that_fit(ctx, facts);
    block_scratch &scratch = scratch_of(ctx);
    uint32_t taken = 0, passes = 0;

    if (block.rank == 0)
        scratch.waiting_count = 0;
#if RINGD_GPU
    if constexpr (has_tensor_scan) {
        const bool many = facts.used && batch.count > (has_narrow_copy ? few : min_of(few, 2));

#pragma unroll 1
        while (many && taken < batch.count) {
            const many_pass p = plan_many(ctx, facts, taken, batch.count - taken);

            if (passes++)
                ringd_sync(ctx);
            answer_many(ctx, batch, facts, p);
            taken += p.count;
        }
    }
#endif
    if (!taken) {
        SEARCH_FOR(block, i, batch.count)
        scratch.waiting[i] = i;
    }
    sync(block);
#pragma unroll 1
    for (uint32_t left = taken ? scratch.waiting_count : batch.count; left;) {
        const uint32_t count = min_of(left, few);
        uint16_t *messages = scratch.waiting + (left -= count);

        if (passes++)
            ringd_sync(ctx);

        const uint32_t missed =
            answer_few(ctx, batch, facts, plan_few(ctx, facts, messages, count));

        if (missed) {
            sync(block);
            for (uint32_t i = 0, n = 0; block.rank == 0 && i < count; i++)
                if (missed >> i & 1)
                    messages[n++] = messages[i] | no_guess;
            left += __popc(missed);
        }
    }
}

} // namespace search
