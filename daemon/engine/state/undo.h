/* Putting kernels back to their last commits, after an engine's death or a failed commit. */
#ifndef RD_ENGINE_UNDO_H
#define RD_ENGINE_UNDO_H

#include "daemon/engine/core/engine.h"

/* For a dead engine's kernel, once its control block is mapped. */
void rd_read_commit_marks(struct rd_engine *engine, struct rd_kernel *kernel);

/* Once it has its code, and before its hook runs. `interrupted`: a write of it was running. */
void rd_take_up_commits(struct rd_engine *engine, struct rd_kernel *kernel, bool interrupted);

/* Corrects what the fault's attribution has found: a write that is undone is not interrupted. */
void rd_note_attribution(struct rd_engine *engine, const struct rd_attribution *attribution);

/* Once the lanes are attached, and before any is published. Settles replies and inboxes. */
void rd_finish_undoing(struct rd_engine *engine);

/*
 * Undoes, or gives up, each commit that could not be written. `unread` is NULL, or a kernel that is
 * held for work on its states which has not begun.
 */
void rd_undo_failed_commits(struct rd_engine *engine, const struct rd_kernel *unread);

#endif
