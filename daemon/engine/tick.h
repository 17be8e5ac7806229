/* All that the engine does by the clock. */
#ifndef RD_ENGINE_TICK_H
#define RD_ENGINE_TICK_H

#include "daemon/engine/core/engine.h"

/* Connects the core to the layers above it. Before any other use of the engine. */
void rd_init_engine(struct rd_engine *engine);

/* After a command, which may have changed any lane or key table. */
void rd_review_soon(struct rd_engine *engine);

/* Does what is due, and returns the time at which to call it again. */
uint64_t rd_tick(struct rd_engine *engine);

#endif
