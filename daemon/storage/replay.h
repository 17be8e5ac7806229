/*
 * A kernel's state as the disk has it: its snapshot, with the journal's later entries laid over it.
 * It is read just as a snapshot is (snapshot_format.h), and fails in the same ways. Any thread.
 */
#ifndef RD_REPLAY_H
#define RD_REPLAY_H

#include "daemon/storage/journal_dir.h"
#include "daemon/storage/snapshot_format.h"

struct rd_replay;

/* What became of the entries that are newer than the snapshot. */
struct rd_replay_outcome {
    struct rd_snapshot_stamp snapshot; /* its own stamp */
    size_t applied;
    size_t unlinked; /* they follow a commit that is neither the snapshot's nor an applied one */
};

/* `head` gets the stamp and the epochs of the last entry applied. NULL on failure. */
struct rd_replay *rd_replay_open(const char *path, struct rd_entries entries,
                                 struct rd_snapshot_head *head, struct rd_error *err);
struct rd_replay_outcome rd_replay_outcome(const struct rd_replay *replay);

/* With `to` NULL it skips, which for an array reads and checks next to nothing. */
ssize_t rd_replay_read(struct rd_replay *replay, void *to, size_t len, struct rd_error *err);

/* NULL is allowed. */
void rd_replay_close(struct rd_replay *replay);

#endif
