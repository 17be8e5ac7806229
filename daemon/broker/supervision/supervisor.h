/*
 * Keeps an engine running: chooses the first, and gives each one after it the kernels, memory and
 * lanes of the one that died. The loop's thread only.
 */
#ifndef RD_SUPERVISOR_H
#define RD_SUPERVISOR_H

#include "daemon/broker/kernels/compile.h"

struct rd_supervisor_events {
    void (*ready)(void);                        /* the first engine takes kernels */
    void (*failed)(const struct rd_error *err); /* no engine will start */
};

void rd_supervisor_start(enum rd_backend backend, const struct rd_supervisor_events *events);

/* Later engines run no messages, so that none can fault before the state is saved. */
void rd_supervisor_halt(void);

/* Starts no more engines. The one that is there stays until rd_engine_close. */
void rd_supervisor_stop(void);

/* What the engine is, once it is ready. */
const struct rd_target *rd_supervisor_target(void);
unsigned rd_supervisor_restarts(void);

/* False from an engine's death until the next one has started the kernels. */
bool rd_supervisor_is_serving(void);

#endif
