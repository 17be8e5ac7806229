/* Saving the state although a handler faults after the broker has gone. */
#ifndef RD_ENGINE_EMERGENCY_SAVE_H
#define RD_ENGINE_EMERGENCY_SAVE_H

#include "daemon/engine/core/engine.h"

/* `run` must not add or remove a kernel, or change which memory one has. */
void rd_run_with_emergency_save(struct rd_engine *engine, void (*run)(struct rd_engine *));

/* In the new program. `err` comes with the outcome of opening the engine. */
int rd_emergency_save(struct rd_engine *engine, const char *list_text, struct rd_error *err);

#endif
