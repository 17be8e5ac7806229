/* Checks the shapes of a request's tensors, so that its handler can rely on them. */
#ifndef RD_DISPATCH_SHAPES_H
#define RD_DISPATCH_SHAPES_H

#include "daemon/dispatch/base/plan.h"

namespace rd
{

/* Whether the span at `head` has as many elements as the `rank` sizes after it make. */
RINGD_FN bool has_whole_shape(const uint32_t *head, uint32_t rank)
{
    uint64_t elements = 1;

    for (uint32_t axis = 0; axis < rank; axis++) {
        elements *= head[2 + axis];
        if (elements >> 32)
            elements = 1ull << 32; /* no span is that long, but a later axis may yet be 0 */
    }
    return elements == head[1];
}

/* Each axis is within its bounds, and equals the first one of its name. */
RINGD_FN bool shapes_fit([[maybe_unused]] uint32_t type, [[maybe_unused]] const uint8_t *in)
{
    [[maybe_unused]] const uint32_t *words = (const uint32_t *)in;
    bool fit = true;

#define RD_AXIS(index, at, least, most, first_at) \
    if (message_count == 1 || type == index)      \
        fit &= (words[at / 4] - least <= most - least) & (words[at / 4] == words[first_at / 4]);
    RINGD_AXES(RD_AXIS)
#undef RD_AXIS
#define RD_TENSOR(index, at, rank)           \
    if (message_count == 1 || type == index) \
        fit &= has_whole_shape(words + at / 4, rank);
    RINGD_TENSORS(RD_TENSOR)
#undef RD_TENSOR
    return fit;
}

} // namespace rd

#endif
