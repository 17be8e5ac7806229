/*
 * Lanes that the engine refuses: barred ones, of a quarantined caller or kernel, and all those of a
 * kernel that is unfilled. No dispatch loop sees one, so the engine is the one writer of its
 * replies. The caller keeps its lane, and is served on it again once the cause is gone.
 */
#include "daemon/engine/engine.h"
#include "proto/wire/lane_memory.h"

void rd_write_refusal(const struct rd_engine *engine, struct rd_lane *lane, uint32_t seq,
                      int status)
{
    struct rd_cell *cells = rd_lane_cells(lane->head, rd_reply_slot_at(&lane->shape, seq));

    /* The header goes last, as the caller waits for no more than that. */
    for (uint32_t i = rd_cells_stamped(&lane->shape, seq, 0); i--;) {
        RD_STORE(cells[i].word[0], i ? 0 : (uint32_t)status, RELAXED);
        RD_STORE(cells[i].word[1], 0, RELAXED);
        RD_STORE(cells[i].word[2], i ? 0 : engine->generation & 0xff, RELAXED);
        /* release: pairs with the acquire in the caller's read_reply() */
        RD_STORE(cells[i].stamp, rd_stamp(seq), RELEASE);
    }
}

/* Only a message that has no mark is sure never to have run. */
static int refusal_for(const struct rd_lane *lane, uint32_t bits)
{
    if (bits)
        return bits & RD_MARK_FAULTED ? RINGD_E_FAULT : RINGD_E_INTERRUPTED;
    return lane->barred ? RINGD_E_QUARANTINED : RINGD_E_UNFILLED;
}

static void refuse_waiting(const struct rd_engine *engine, struct rd_lane *lane)
{
    uint32_t *place = rd_control_of(lane->kernel)->marks[lane->index], marks[RD_MAX_WINDOW];
    uint32_t seq = RD_LOAD(lane->head->bell.released, ACQUIRE);
    uint32_t end = rd_start_limit(&lane->shape, RD_LOAD(lane->head->bell.submitted, ACQUIRE), seq);

    while (seq != end && rd_lane_answered(lane->head, &lane->shape, seq))
        seq++;
    if (seq == end)
        return;
    rd_device_read(marks, place, sizeof marks);
    for (; seq != end; seq++) {
        uint32_t bits = rd_mark_bits(marks[seq % RD_MAX_WINDOW], seq);
        uint32_t mark = rd_mark(seq, RD_MARK_DONE | RD_MARK_FAILED); /* for one chained to it */

        /* A call that was forwarded before a reset is another kernel's to answer. */
        if (rd_lane_answered(lane->head, &lane->shape, seq) ||
            (!lane->barred && bits & (RD_MARK_STARTED | RD_MARK_DONE)))
            continue;
        rd_write_refusal(engine, lane, seq, refusal_for(lane, bits));
        rd_device_write(&place[seq % RD_MAX_WINDOW], &mark, sizeof mark);
    }
}

bool rd_refuse_barred(const struct rd_engine *engine, struct rd_kernel *kernel)
{
    bool any = false;

    RD_EACH_LANE (kernel, lane) {
        if (engine->serving && (lane->barred || kernel->refusing) && !lane->detached) {
            refuse_waiting(engine, lane);
            any = true;
        }
    }
    return any;
}

void rd_lift_bars(struct rd_engine *engine, struct rd_kernel *kernel)
{
    RD_EACH_LANE (kernel, lane) {
        if (lane->barred && !lane->detached) {
            lane->barred = false;
            rd_publish_lane(engine, lane);
        }
    }
}

void rd_follow_filling(struct rd_engine *engine, struct rd_kernel *kernel)
{
    if (kernel->refusing == rd_is_unfilled(kernel))
        return;
    kernel->refusing = !kernel->refusing;
    RD_EACH_LANE (kernel, lane)
        if (engine->serving && !kernel->refusing && !lane->barred && !lane->detached)
            rd_publish_lane(engine, lane); /* to go on after the requests that were refused */
    if (kernel->mailbox.count) {
        rd_stop_all(engine); /* for its senders to learn of it */
        rd_go_on(engine);
    }
    rd_unpark(engine, kernel);
}
