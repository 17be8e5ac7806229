/* Finds a long handler by its block's count, which is odd and the same at two looks. */
#include "daemon/engine/journal/lull.h"

#include <stdlib.h>

#define LOOK_NS (5 * RD_MS)
#define PATIENCE_NS (10 * RD_SECOND)

struct rd_lull {
    uint64_t since, look_at;
    uint32_t blocks;
    uint32_t counts[];
};

void rd_forget_lull(struct rd_kernel *kernel)
{
    free(kernel->commits.lull);
    kernel->commits.lull = NULL;
}

uint64_t rd_await_lull(struct rd_kernel *kernel, uint64_t now)
{
    struct rd_lull *lull = kernel->commits.lull;
    uint32_t blocks = kernel->code->info.footprint.blocks, counts[RD_MAX_BLOCKS];
    bool first = !lull, may_be_long = false;

    if (!rd_is_launched(kernel) ||
        (lull && (lull->blocks != blocks || now > lull->since + PATIENCE_NS)))
        return 0;
    if (lull && now < lull->look_at)
        return lull->look_at;
    if (first && !(lull = kernel->commits.lull = calloc(1, sizeof *lull + blocks * sizeof *counts)))
        return 0;
    rd_device_read(kernel->device, counts, rd_control_of(kernel)->handler_counts,
                   blocks * sizeof *counts);
    for (uint32_t i = 0; i < blocks; i++) {
        may_be_long |= counts[i] % 2 && (first || counts[i] == lull->counts[i]);
        lull->counts[i] = counts[i];
    }
    lull->blocks = blocks;
    lull->since = first ? now : lull->since;
    return lull->look_at = may_be_long ? now + LOOK_NS : 0;
}
