/* Finding the message that caused a fault or a hang. */
#ifndef RD_ENGINE_ATTRIBUTION_H
#define RD_ENGINE_ATTRIBUTION_H

#include "daemon/engine/core/engine.h"

/* Decides what becomes of each message that was running when the last engine died. */
void rd_attribute_fault(struct rd_engine *engine, uint32_t flags,
                        struct rd_attribution *attribution);

/* Ends the engine if a handler of this launched kernel has overrun max_run_ms. */
void rd_check_for_hang(struct rd_engine *engine, struct rd_kernel *kernel);

/* For a dead engine's kernel, before the attribution. */
bool rd_died_in_write(struct rd_kernel *kernel);

#endif
