/* Recording how a message ended: in its mark, its lane's counts and the kernel's counters. */
#ifndef RD_DISPATCH_OUTCOME_H
#define RD_DISPATCH_OUTCOME_H

#include "daemon/dispatch/base/block.h"

namespace rd
{

RINGD_FN uint32_t done_bits(uint32_t bits, int32_t status)
{
    return bits | RD_MARK_DONE | (status ? RD_MARK_FAILED : 0);
}

/* Comes before the reply: once the caller has that, the mark's word may be a later message's. */
RINGD_FN void mark_done(uint32_t *mark, uint32_t seq, uint32_t bits, int32_t status)
{
    store(mark, rd_mark(seq, done_bits(bits, status)));
}

RINGD_FN void count_error(const block &b, int32_t status)
{
    uint32_t kind = -(uint32_t)status;

    add(&b.head().counters.errors[kind < RD_COUNTER_STATUSES ? kind : 0], (uint64_t)1);
}

/* Counts a message of that lane as finished, which lets a barrier behind it start. */
RINGD_FN void count_finished(const block &b, rd_control_block *const &control, uint32_t lane,
                             int32_t status)
{
    if (status) {
        count_error(b, status);
        add(&control->lanes[lane].failed, 1u);
        fence(); /* release of its mark: pairs with the acquire in check_order() */
    }
    add(&control->lanes[lane].status.finished, 1u);
}

} // namespace rd

#endif
