/* All that the engine does by the clock. */
#ifndef RD_ENGINE_TICK_H
#define RD_ENGINE_TICK_H

#include "daemon/engine/core/engine.h"

/* Connects the core to the layers above it. Before any other use of the engine. */
void rd_register_hooks(struct rd_engine *engine);

/* Does what is due, and returns the time at which to call it again. */
uint64_t rd_tick(struct rd_engine *engine);

#endif
