/*
 * Lanes that the engine refuses: those of a quarantined caller or kernel, and all those of a kernel
 * that is unfilled. No dispatch loop sees one, so the engine is the one writer of its replies. The
 * caller keeps its lane, and is served on it again once the cause is gone.
 */
#include "daemon/engine/core/refusal.h"

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/lane.h"
#include "daemon/engine/core/residency.h"

/* Only a message that has no mark is sure never to have run. */
static int refusal_for(const struct rd_lane *lane, uint32_t bits)
{
    if (bits)
        return bits & RD_MARK_FAULTED ? RINGD_E_FAULT : RINGD_E_INTERRUPTED;
    return lane->quarantined ? RINGD_E_QUARANTINED : RINGD_E_UNFILLED;
}

static void refuse_waiting(const struct rd_engine *engine, struct rd_lane *lane)
{
    uint32_t marks[RD_MAX_WINDOW];
    uint32_t seq = RD_LOAD(lane->head->bell.released, ACQUIRE);
    uint32_t end = rd_start_limit(&lane->shape, RD_LOAD(lane->head->bell.submitted, ACQUIRE), seq);

    while (seq != end && rd_lane_answered(lane->head, &lane->shape, seq))
        seq++;
    if (seq == end)
        return;
    rd_read_marks(lane, marks);
    for (; seq != end; seq++) {
        uint32_t bits = rd_mark_bits(marks[seq % RD_MAX_WINDOW], seq);

        /* A call that was forwarded before a reset is another kernel's to answer. */
        if (rd_lane_answered(lane->head, &lane->shape, seq) ||
            (!lane->quarantined && bits & (RD_MARK_STARTED | RD_MARK_DONE)))
            continue;
        rd_write_refusal(engine, lane, seq, refusal_for(lane, bits));
        rd_set_mark(lane, seq, RD_MARK_DONE | RD_MARK_FAILED); /* for one chained to it */
    }
}

bool rd_refuse_requests(const struct rd_engine *engine, struct rd_kernel *kernel)
{
    bool any = false;

    RD_EACH_LANE (kernel, lane) {
        if (engine->serving && (lane->quarantined || rd_is_held(kernel, RD_HOLD_UNFILLED)) &&
            !lane->detached) {
            refuse_waiting(engine, lane);
            any = true;
        }
    }
    return any;
}

void rd_lift_quarantine(struct rd_engine *engine, struct rd_kernel *kernel)
{
    RD_EACH_LANE (kernel, lane) {
        if (lane->quarantined && !lane->detached) {
            lane->quarantined = false;
            rd_publish_lane(engine, lane);
        }
    }
}

void rd_update_unfilled(struct rd_engine *engine, struct rd_kernel *kernel)
{
    bool unfilled = kernel->code->plan.required & ~kernel->lineage.sources.filled;

    if (unfilled == rd_is_held(kernel, RD_HOLD_UNFILLED))
        return;
    rd_set_hold(kernel, RD_HOLD_UNFILLED, unfilled);
    RD_EACH_LANE (kernel, lane)
        if (engine->serving && !unfilled && !lane->quarantined && !lane->detached)
            rd_publish_lane(engine, lane); /* to go on after the requests that were refused */
    if (kernel->inboxes.count) {
        rd_stop_all(engine);
        kernel->inboxes.changed = true;
        rd_resume_all(engine);
    }
    rd_unpark(engine, kernel);
}
