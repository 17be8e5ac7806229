/* One launch of a kernel's dispatch loop, from the call to the driver until its last block has
 * left. */
#ifndef RD_ENGINE_LAUNCH_H
#define RD_ENGINE_LAUNCH_H

#include "daemon/engine/core/engine.h"

/* A kernel that takes longer than this to stop is in a long handler. */
#define RD_PROMPT_STOP_NS (500 * RD_US)

/* Moves the kernel to that run state, and to the end of the engine's list for it. */
void rd_set_run_state(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_run_state state);

/* `flags` are RD_LAUNCH_*. But for a probe, the kernel must have borrowed its staging. */
int rd_launch_kernel(struct rd_engine *engine, struct rd_kernel *kernel, uint32_t flags,
                     struct rd_error *err);

/* Whether all blocks of its last launch have started, and whether they are past the hook. */
bool rd_is_resident(const struct rd_kernel *kernel);
bool rd_is_ready(const struct rd_kernel *kernel);

/* Whether its hook has yet to see its present state, which may hold half of a write to undo. */
bool rd_owes_hook(const struct rd_kernel *kernel);

/* A launched kernel then leaves between two messages. Does nothing to any other. */
void rd_ask_to_stop(struct rd_engine *engine, struct rd_kernel *kernel);

/* If the kernel was stopping and its last block has left, makes it stopped and returns true. */
bool rd_finish_launch(struct rd_engine *engine, struct rd_kernel *kernel);

#endif
