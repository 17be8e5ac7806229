/* Making a kernel's states from a snapshot. */
#ifndef RD_ENGINE_SNAPSHOT_READ_H
#define RD_ENGINE_SNAPSHOT_READ_H

#include "daemon/engine/core/engine.h"
#include "daemon/storage/replay.h"

/* What a snapshot holds, with its states on the device. It starts as zeros but for `entries`. */
struct rd_contents {
    struct rd_entries entries; /* of the journal, to be laid over it */
    struct rd_replay_outcome replayed;
    bool dropped_keys; /* that had been idle for too long */
    struct rd_states states;
    struct rd_buffer messages;
    struct rd_snapshot_head head;
    struct rd_kernel_plan layout; /* that the states were read into */
    bool migrated;                /* and have since left */
};

void rd_free_contents(struct rd_contents *contents);

/* Reads a snapshot, and migrates it to the plan's states if need be. On failure `contents` holds no
 * memory. */
int rd_read_states(struct rd_engine *engine, const struct rd_kernel_plan *plan, const char *path,
                   struct rd_contents *contents, struct rd_error *err);

/* Reads the next stream of `replay` over the per-key state at `to`. */
int rd_read_key_table(struct rd_engine *engine, struct rd_replay *replay,
                      const struct rd_state_plan *state, void *to, struct rd_error *err);

/*
 * rd_read_states() as an I/O job, which `plan` and `contents` must outlast. Poll it after each of
 * the job's events, until that returns true. Ending it sooner cancels it.
 */
struct rd_state_reader *rd_begin_reading(struct rd_engine *engine,
                                         const struct rd_kernel_plan *plan, const char *path,
                                         struct rd_contents *contents, struct rd_error *err);
bool rd_poll_reading(struct rd_state_reader *reader);
int rd_end_reading(struct rd_state_reader *reader, struct rd_error *err);

#endif
