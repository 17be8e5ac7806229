/* Refusing the requests of quarantined lanes and of unfilled kernels. */
#ifndef RD_ENGINE_REFUSAL_H
#define RD_ENGINE_REFUSAL_H

#include "daemon/engine/core/engine.h"

/* Answers what waits in such lanes. Returns whether the kernel has any. */
bool rd_refuse_requests(const struct rd_engine *engine, struct rd_kernel *kernel);

void rd_lift_quarantine(struct rd_engine *engine, struct rd_kernel *kernel);

/* Updates RD_HOLD_UNFILLED, after the answer to a command that changed the states. */
void rd_update_unfilled(struct rd_engine *engine, struct rd_kernel *kernel);

#endif
