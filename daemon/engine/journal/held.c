/*
 * Replies that are held in a kernel's lanes until their writes are on the disk.
 *
 * The dispatch loop writes such a reply whole, with RD_REPLY_HELD, and has then finished with its
 * slot. A caller does not take it, and so does not free the slot, until the engine clears the flag.
 * A caller that writes to the flags only deceives itself.
 */
#include "daemon/engine/journal/held.h"

#include <stdatomic.h>

#include "daemon/engine/core/lane.h"

#define HOLD_FLAGS (RD_REPLY_HELD | RD_REPLY_CUT)

static struct rd_cell *header_of(const struct rd_lane *lane, uint32_t seq)
{
    return rd_lane_cells(lane->head, rd_reply_slot_at(&lane->shape, seq));
}

static uint32_t flags_of(const struct rd_lane *lane, uint32_t seq)
{
    return rd_lane_reply_flags(lane->head, &lane->shape, seq) & HOLD_FLAGS;
}

static void set_flags(const struct rd_lane *lane, uint32_t seq, uint32_t flags)
{
    struct rd_cell *header = header_of(lane, seq);

    RD_STORE(header->word[2], (RD_LOAD(header->word[2], RELAXED) & ~HOLD_FLAGS) | flags, RELEASE);
}

/* A reply that is still on its way is of a later write. */
static bool is_within(const struct rd_lane *lane, uint32_t seq, uint64_t writes)
{
    const struct rd_cell *cell = header_of(lane, seq) + 1;

    return RD_LOAD(cell->stamp, ACQUIRE) == rd_stamp(seq) &&
           rd_reply_writes(RD_LOAD(cell->word[0], RELAXED), RD_LOAD(cell->word[2], RELAXED)) <=
               writes;
}

bool rd_has_held_reply(const struct rd_kernel *kernel)
{
    RD_EACH_LANE (kernel, lane)
        EACH_MESSAGE (lane, at)
            if (flags_of(lane, at.seq))
                return true;
    return false;
}

void rd_cut_replies(const struct rd_kernel *kernel, uint64_t writes)
{
    RD_EACH_LANE (kernel, lane)
        EACH_MESSAGE (lane, at)
            if (flags_of(lane, at.seq) == RD_REPLY_HELD && is_within(lane, at.seq, writes))
                set_flags(lane, at.seq, HOLD_FLAGS);
}

void rd_release_replies(const struct rd_kernel *kernel)
{
    RD_EACH_LANE (kernel, lane)
        EACH_MESSAGE (lane, at)
            if (flags_of(lane, at.seq) == HOLD_FLAGS)
                set_flags(lane, at.seq, 0);
}

static void withdraw(const struct rd_lane *lane, uint32_t seq)
{
    RD_STORE(header_of(lane, seq)->stamp, rd_stale_stamp(seq), RELAXED);
    /* release: pairs with the fence before the second look in the caller's read_reply() */
    atomic_thread_fence(memory_order_release);
}

/* The mark goes first, and says `interrupted` to an engine that finds no reply. */
static void fail(const struct rd_engine *engine, struct rd_lane *lane, uint32_t seq, int status)
{
    rd_set_mark(lane, seq, RD_MARK_WRITE | RD_MARK_DONE | RD_MARK_FAILED);
    withdraw(lane, seq);
    rd_write_refusal(engine, lane, seq, status);
}

void rd_fail_held_replies(const struct rd_engine *engine, const struct rd_kernel *kernel,
                          int status)
{
    RD_EACH_LANE (kernel, lane)
        EACH_MESSAGE (lane, at)
            if (flags_of(lane, at.seq))
                fail(engine, lane, at.seq, status);
}

/* A forwarded call may have begun before the last commit, whose messages then finish it. */
int rd_status_of_undone(const struct rd_kernel *kernel, int reason)
{
    const struct rd_messaging_plan *plan = &kernel->inboxes.plan;

    for (uint32_t i = 0; i < plan->route_count; i++)
        if (plan->routes[i].kind == RD_ROUTE_FORWARD)
            return RINGD_E_INTERRUPTED;
    return reason;
}

/* One that may have published does not run again, as outside subscribers have had its events. */
static void take_back(const struct rd_engine *engine, struct rd_lane *lane, uint32_t seq,
                      uint32_t bits)
{
    bool answered = rd_lane_answered(lane->head, &lane->shape, seq);

    if (answered ? !flags_of(lane, seq) : !(bits & (RD_MARK_WRITE | RD_MARK_INTERRUPTED)))
        return;
    if (answered && !lane->kernel->inboxes.plan.route_count && !lane->quarantined) {
        rd_set_mark(lane, seq, 0);
        withdraw(lane, seq);
    } else {
        fail(engine, lane, seq, rd_status_of_undone(lane->kernel, RINGD_E_UNDONE));
    }
}

void rd_take_back_writes(const struct rd_engine *engine, const struct rd_kernel *kernel)
{
    uint32_t marks[RD_MAX_WINDOW];

    RD_EACH_LANE (kernel, lane) {
        if (rd_read_u32(engine->device, &lane->entry->status.serial) != lane->serial)
            continue; /* no engine has served it */
        rd_read_marks(lane, marks);
        EACH_MESSAGE (lane, at)
            take_back(engine, lane, at.seq, rd_mark_bits(marks[at.seq % RD_MAX_WINDOW], at.seq));
    }
}
