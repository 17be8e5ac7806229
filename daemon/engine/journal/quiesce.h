/* Keeping a kernel's writes away from work on its states, code or lanes. The engine's thread. */
#ifndef RD_ENGINE_QUIESCE_H
#define RD_ENGINE_QUIESCE_H

#include "daemon/engine/journal/journal.h"

/*
 * Makes the writes of the kernel's group wait, and returns once those that have run are committed
 * and answered; reads go on. This lasts until the engine is between two commands and the kernel has
 * no hold on its state. Whatever reads or replaces a kernel's states, code or lanes begins with it.
 */
void rd_quiesce(struct rd_engine *engine, struct rd_kernel *kernel);

/* Between two commands. */
void rd_end_quiescing(struct rd_engine *engine);

/* For a quiesced kernel that is being unloaded. */
void rd_close_commits(struct rd_engine *engine, struct rd_kernel *kernel);

#endif
