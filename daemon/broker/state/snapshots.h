/* When snapshots are taken, and going back to one. The engine does the work. The loop's thread
 * only. */
#ifndef RD_SNAPSHOTS_H
#define RD_SNAPSHOTS_H

#include "daemon/broker/asker.h"
#include "daemon/broker/kernels/kernels.h"

/* 0 takes none by the clock. */
void rd_snapshots_set_interval(uint32_t ms);
void rd_snapshots_stop(void);

/* Takes a checkpoint. Answers {"epoch", "writes", "taken_ms", "bytes", "wait_us", "in_place"}. */
void rd_snapshot(const char *id, struct rd_asker *asker);

/* Takes a snapshot if the kernel has none, or if the engine said that the load `changed` it. */
void rd_snapshot_after_load(const char *id, bool changed, struct rd_asker *asker);

/* `from` names a slot, or is NULL. Answers {"from", "epoch", "writes"}. */
void rd_restore(const char *id, const char *from, bool discard_state, struct rd_asker *asker);

/* Takes in what the answer to a load says of the kernel's state. */
void rd_snapshots_note_load(struct rd_kernel *kernel, const struct rd_engine_answer *answer);

/* Adds "epoch", "writes", "epochs", "snapshot" and "snapshot_error" to a kernel's status. */
void rd_snapshots_report(json_object *entry, const struct rd_kernel *kernel,
                         const struct rd_engine_answer *stats);

#endif
