/* What the engine reads and writes in lanes. Kernels may be running. */
#ifndef RD_ENGINE_LANE_H
#define RD_ENGINE_LANE_H

#include "daemon/engine/core/engine.h"

/* Whether a mark's bits show a message that has started and not finished. */
static inline bool rd_is_running(uint32_t bits)
{
    return (bits & (RD_MARK_STARTED | RD_MARK_DONE)) == RD_MARK_STARTED;
}

/* A lane's marks, which are on the device. */
uint32_t *rd_mark_of(const struct rd_lane *lane, uint32_t seq);
void rd_read_marks(const struct rd_lane *lane, uint32_t marks[RD_MAX_WINDOW]);
void rd_set_mark(const struct rd_lane *lane, uint32_t seq, uint32_t bits);

/* Whether blocks may take the lane. One that owns it keeps it until the next stop. */
void rd_show_lane(struct rd_lane *lane, bool shown);

/* Answers a message that no dispatch loop will. */
void rd_write_refusal(const struct rd_engine *engine, struct rd_lane *lane, uint32_t seq,
                      int status);

/* Whether the replies to all messages before `end` are in the lane, or have been taken. */
bool rd_lane_is_answered(const struct rd_lane *lane, uint32_t end);

/* Whether a message that could start has no reply yet, or one of a detached lane may be running. */
bool rd_lane_has_work(const struct rd_lane *lane);
bool rd_kernel_has_work(const struct rd_kernel *kernel);

/* Inbox messages that wait or run. `busy`, unless NULL, gets which inboxes have any. */
uint64_t rd_inbox_depth(const struct rd_inbox_set *set, bool *busy);
bool rd_has_inbox_work(const struct rd_kernel *kernel);

#endif
