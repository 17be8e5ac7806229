/*
 * Compaction: merging the journal's entries into their kernels' snapshots, so that its segments can
 * go. It uses only the disk, so it stops no kernel, and works for one that is not loaded. Any
 * thread.
 */
#ifndef RD_COMPACT_H
#define RD_COMPACT_H

#include <stdatomic.h>

#include "daemon/storage/replay.h"
#include "daemon/storage/snapshot_dir.h"

/*
 * Makes the kernel's `latest` hold all of `entries` that lead on from it. Nothing else may write to
 * its folder meanwhile. `stamp` gets the new snapshot's, or zeros if none was needed. Setting
 * `cancelled` ends it soon with RINGD_E_CANCELLED.
 */
int rd_compact(const struct rd_snapshot_dir *snapshots, struct rd_entries entries,
               const atomic_bool *cancelled, struct rd_snapshot_stamp *stamp, struct rd_error *err);

/* Writes all that `replay` gives as a snapshot, to a file of `folder`. `cancelled` may be NULL. */
int rd_write_replay(struct rd_replay *replay, const struct rd_snapshot_head *head, int fd,
                    const char *folder, const atomic_bool *cancelled, struct rd_error *err);

#endif
