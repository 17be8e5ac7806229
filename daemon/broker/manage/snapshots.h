/*
 * Schedules snapshots and restores. The engine does the reading and writing. The loop's thread
 * only.
 *
 * A slot is one of a kernel's snapshot files: latest, previous, checkpoint or undo. A sweep asks
 * for a `latest` snapshot of every kernel whose state has changed; the interval runs from the end
 * of one sweep to the start of the next.
 *
 * Requests go to the engine one at a time. A snapshot is one command. A restore is three:
 * 1. read the file into new memory, while the kernel serves;
 * 2. swap that memory in, which begins a new epoch and keeps the old state as `undo`;
 * 3. snapshot the result as `latest`, or else the next start would undo the restore.
 */
#ifndef RD_BROKER_MANAGE_SNAPSHOTS_H
#define RD_BROKER_MANAGE_SNAPSHOTS_H

#include "daemon/broker/base/completion.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/registry/registry.h"

struct rd_snapshotter {
    struct rd_engine_proxy *engine;
    struct rd_registry *registry;

    STAILQ_HEAD(, rd_snapshot_request) requests;
    uv_timer_t timer;
    uint32_t interval_ms;
    unsigned unswept; /* requests of the timer's that have not ended */
    struct rd_completion sweeper;
    bool stopped;
};

void rd_snapshots_init(struct rd_snapshotter *snapshotter, struct rd_engine_proxy *engine,
                       struct rd_registry *registry);

/* 0 takes none by the clock. */
void rd_snapshots_set_interval(struct rd_snapshotter *snapshotter, uint32_t ms);
void rd_snapshots_stop(struct rd_snapshotter *snapshotter);

/* Takes a checkpoint. Answers {"epoch", "writes", "taken_ms", "bytes", "wait_us", "in_place"}. */
void rd_snapshot(struct rd_snapshotter *snapshotter, const char *id,
                 struct rd_completion *completion);

/* Takes a snapshot if the kernel has none, or if the engine said that the load `changed` it. */
void rd_snapshot_after_load(struct rd_snapshotter *snapshotter, const char *id, bool changed,
                            struct rd_completion *completion);

/* `from` names a slot, or is NULL. Answers {"from", "epoch", "writes"}. */
void rd_restore(struct rd_snapshotter *snapshotter, const char *id, const char *from,
                bool discard_state, struct rd_completion *completion);

/* Takes in what the answer to a load says of the kernel's state. */
void rd_snapshots_note_load(struct rd_loaded_kernel *kernel, const struct rd_engine_answer *answer);

/* Adds "epoch", "writes", "epochs", "snapshot" and "snapshot_error" to a kernel's status. */
void rd_snapshots_report(json_object *entry, const struct rd_loaded_kernel *kernel,
                         const struct rd_engine_answer *stats);

#endif
