/* Loading, replacing and unloading a kernel. */
#ifndef RD_ENGINE_LOAD_H
#define RD_ENGINE_LOAD_H

#include "daemon/engine/core/engine.h"

/* Answers the command. `fds` stay the caller's. */
void rd_load(struct rd_engine *engine, const struct rd_engine_command *command,
             const struct rd_fds *fds);

/* Takes a dead engine's kernel without its code, so only to save it. */
int rd_import_kernel(struct rd_engine *engine, const struct rd_engine_command *command,
                     const struct rd_fds *fds, struct rd_error *err);

int rd_unload(struct rd_engine *engine, const struct rd_engine_command *command,
              struct rd_error *err);

#endif
