/* Serving one lane at a time, so that a fault has one suspect. */
#ifndef RD_ENGINE_ISOLATION_H
#define RD_ENGINE_ISOLATION_H

#include "daemon/engine/core/engine.h"

/* Before the start publishes the lanes. With 0 there is no probation. */
void rd_plan_probation(struct rd_engine *engine, uint32_t probation_ms);

/* Runs the trials that are due, and a round of a probation. Returns when to call again. */
uint64_t rd_isolate_faults(struct rd_engine *engine);

#endif
