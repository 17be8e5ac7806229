/* Taking a kernel back to a snapshot, one at a time. */
#ifndef RD_ENGINE_RESTORE_H
#define RD_ENGINE_RESTORE_H

#include "daemon/engine/core/engine.h"

/* Answers once that step is done, which rd_poll_restore() sees to, after rd_poll_save(). */
void rd_handle_restore(struct rd_engine *engine, struct rd_kernel *kernel,
                       const struct rd_engine_command *command);
void rd_poll_restore(struct rd_engine *engine);

/* Completes a restore that holds the kernel, and cancels any other of it. */
void rd_end_restore(struct rd_engine *engine, const struct rd_kernel *kernel);

#endif
