/* Giving a kernel a base (see commit.c): the state that it starts from, or a new snapshot. */
#ifndef RD_ENGINE_BASE_H
#define RD_ENGINE_BASE_H

#include "daemon/engine/journal/journal.h"

/* At the end of a load. If its states are just what the disk has, that becomes its base. */
void rd_adopt_base(struct rd_engine *engine, struct rd_kernel *kernel);

/*
 * The commit that a snapshot of a held and quiesced kernel holds. If the kernel has no base, that
 * snapshot is to become it; with `runs_on` false the kernel will not commit again.
 */
uint64_t rd_commit_of_snapshot(struct rd_engine *engine, struct rd_kernel *kernel, bool runs_on);

/* Once that snapshot is `latest`, or has failed. */
void rd_note_snapshot(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t commit,
                      const struct rd_error *outcome);

/* The broker is about to ask for the kernel's next snapshot, so the engine does not take one. */
void rd_expect_snapshot(struct rd_kernel *kernel);

/* A kernel whose want of a base holds up a commit, or NULL. May lower `next_at`. */
struct rd_kernel *rd_find_baseless(struct rd_engine *engine, uint64_t *next_at);

#endif
