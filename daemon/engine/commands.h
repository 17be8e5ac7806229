/* The broker's commands. */
#ifndef RD_ENGINE_COMMANDS_H
#define RD_ENGINE_COMMANDS_H

#include "daemon/engine/core/engine.h"

/* Reads and handles one. False once the broker has gone. */
bool rd_take_command(struct rd_engine *engine);

/* Stops every kernel for good, at a message boundary. */
void rd_stop_serving(struct rd_engine *engine);

/* After that: takes every final snapshot. Logs each failure, and returns the last. */
int rd_save_all(struct rd_engine *engine, struct rd_error *err);

#endif
