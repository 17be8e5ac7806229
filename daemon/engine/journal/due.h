/* The journal's lists `behind` and `pending`. For the engine's thread. */
#ifndef RD_ENGINE_DUE_H
#define RD_ENGINE_DUE_H

#include "daemon/engine/journal/journal.h"

/* Has the kernel's group committed at once, or as soon as it can be. */
void rd_want_commit(struct rd_engine *engine, struct rd_kernel *kernel);

/* Lists the kernels that have told of a write, and moves those on that are behind no longer. */
void rd_note_writes(struct rd_engine *engine, uint64_t now);
void rd_unlist_changed(struct rd_kernel *kernel);

/* When a pending kernel's commit should begin. UINT64_MAX: something else must happen first. */
uint64_t rd_commit_due_time(const struct rd_engine *engine, struct rd_kernel *kernel, uint64_t now);

#endif
