/* Copies the operands to memory, runs a case, and returns its result. */
#include "ops/ops.h"

struct operands {
    uint8_t *memory;
    const run_request *in;

    template <class T>
    OPS_METHOD T *at(uint32_t i) const
    {
        return (T *)(memory + in->offsets[i]);
    }
};

template <uint32_t Channels, uint32_t Filters>
struct convolution {
    static constexpr uint32_t channels = Channels, height = 6, width = 7, filters = Filters;
    static constexpr uint32_t kernel_h = 3, kernel_w = 2, stride_h = 2, stride_w = 1;
    static constexpr uint32_t dilation_h = 1, dilation_w = 2, pad_top = 1, pad_left = 1;
    static constexpr uint32_t out_h = 3, out_w = 7;
};

#include "cases.h"

RINGD_HANDLER int run(ringd_ctx *ctx, const run_request *in, run_reply *out)
{
    uint8_t *memory = RINGD_STATE(ctx, memory);
    uint8_t *result = RINGD_RESERVE(ctx, out, result, in->result_bytes);
    ops::grid team(ctx);

    ringd_copy(ctx, memory, RINGD_DATA(in, operands), in->operands.len);
    team.sync(); /* for what an operator may read before its barrier, such as weights */
    run_case(in->number, team.synced(), in->count, {memory, in});
    team.sync();
    ringd_copy(ctx, result, memory + in->offsets[0], in->result_bytes);
    return RINGD_OK;
}
