/* Writing snapshots, one at a time. */
#ifndef RD_ENGINE_SNAPSHOT_WRITE_H
#define RD_ENGINE_SNAPSHOT_WRITE_H

#include "daemon/engine/core/engine.h"

/* Answers once it is on the disk, which rd_poll_save() sees to. */
void rd_handle_snapshot(struct rd_engine *engine, struct rd_kernel *kernel,
                        const struct rd_engine_command *command);
void rd_poll_save(struct rd_engine *engine);

/* Between two commands. Compacts, and takes snapshots that commits wait for. Returns when next. */
uint64_t rd_save_for_journal(struct rd_engine *engine);

/* If a snapshot's copy takes up room on the device: returns true once it no longer does. */
bool rd_await_room(struct rd_engine *engine);

/* Each returns once no snapshot of the kernel is under way. */
void rd_finish_save(struct rd_engine *engine, const struct rd_kernel *kernel);
void rd_cancel_save(struct rd_engine *engine, const struct rd_kernel *kernel);

bool rd_is_saving(const struct rd_engine *engine, const struct rd_kernel *kernel);

/* rd_hold(), once no snapshot is being read from the kernel's own memory. */
void rd_hold_for_swap(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold);

/* Takes RD_HOLD_RESTORE. `outcome` is set by the time that rd_is_saving() is false. */
void rd_begin_undo(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *outcome);

/* With no restore under way. Takes RD_HOLD_LOAD, and on success RD_HOLD_FINAL. */
int rd_save_final(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err);

#endif
