/* Waiting for events: callers' wake-ups, commands, and the ends of I/O jobs. */
#ifndef RD_ENGINE_POLLER_H
#define RD_ENGINE_POLLER_H

#include "daemon/engine/core/engine.h"

int rd_open_events(struct rd_engine *engine, struct rd_error *err);

/* Once to begin with, and after each command. */
void rd_expect_command(struct rd_engine *engine);

/* Sleeps until some event, or for `nap_ns`, and handles wake-ups. Returns whether there was one. */
bool rd_await_events(struct rd_engine *engine, uint64_t nap_ns);

/* Serves wake-ups, the heartbeat and fault checks. Long work must call it often. */
void rd_service_events(struct rd_engine *engine);

#endif
