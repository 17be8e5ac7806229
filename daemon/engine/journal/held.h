/* Replies that are held in a kernel's lanes until their writes are on the disk. */
#ifndef RD_ENGINE_HELD_H
#define RD_ENGINE_HELD_H

#include "daemon/engine/core/engine.h"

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
