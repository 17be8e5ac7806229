/* Making a kernel's states from a snapshot. */
#ifndef RD_ENGINE_SNAPSHOT_READ_H
#define RD_ENGINE_SNAPSHOT_READ_H

#include "daemon/engine/core/engine.h"

/* What a snapshot holds, with its states on the device. It starts as zeros. */
struct rd_contents {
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

/*
 * The same as an I/O job, which `plan` and `contents` must outlast. Poll it after each of the job's
 * events, until that returns true. Ending it sooner cancels it.
 */
struct rd_state_reader *rd_begin_reading(struct rd_engine *engine,
                                         const struct rd_kernel_plan *plan, const char *path,
                                         struct rd_contents *contents, struct rd_error *err);
bool rd_poll_reading(struct rd_state_reader *reader);
int rd_end_reading(struct rd_state_reader *reader, struct rd_error *err);

#endif
