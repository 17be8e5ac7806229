/* Replies that are held in a kernel's lanes until their writes are on the disk. */
#ifndef RD_ENGINE_HELD_H
#define RD_ENGINE_HELD_H

#include <sys/param.h>

#include "daemon/engine/core/engine.h"

struct rd_window {
    uint32_t seq, end;
};

/* One more than the doorbell says, as a message can start before its caller has rung it. */
static inline struct rd_window rd_window_of(const struct rd_lane *lane)
{
    uint32_t released = RD_LOAD(lane->head->bell.released, ACQUIRE);
    uint32_t sent = RD_LOAD(lane->head->bell.submitted, ACQUIRE) - released;

    return (struct rd_window){released, released + MIN(sent, lane->shape.window - 1) + 1};
}

#define EACH_MESSAGE(lane, at) \
    for (struct rd_window at = rd_window_of(lane); at.seq != at.end; at.seq++)

/* Whether some caller waits for a commit that has not begun. */
bool rd_has_held_reply(const struct rd_kernel *kernel);

/* Adds RD_REPLY_CUT to the held replies whose `writes` are no more than this. */
void rd_cut_replies(const struct rd_kernel *kernel, uint64_t writes);

/* Lets callers take the replies that have been cut. */
void rd_release_replies(const struct rd_kernel *kernel);

/* Puts a failure in the place of every held reply. The kernel must be stopped. */
void rd_fail_held_replies(const struct rd_engine *engine, const struct rd_kernel *kernel,
                          int status);

/*
 * After an engine's death and an undo, before the lanes are published. Writes that had finished are
 * left to run again, and those that had not are answered.
 */
void rd_take_back_writes(const struct rd_engine *engine, const struct rd_kernel *kernel);

/* What its callers are told of a write that was undone for that reason. */
int rd_status_of_undone(const struct rd_kernel *kernel, int reason);

#endif
