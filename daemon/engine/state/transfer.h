/* Putting and getting a kernel's arrays. */
#ifndef RD_ENGINE_TRANSFER_H
#define RD_ENGINE_TRANSFER_H

#include "daemon/engine/core/engine.h"

/* Takes a step of a put or a get, and answers it. */
void rd_handle_transfer(struct rd_engine *engine, struct rd_kernel *kernel,
                        const struct rd_engine_command *command);

/* Drops the kernel's transfer, if it has one. */
void rd_end_transfer(struct rd_engine *engine, struct rd_kernel *kernel);

/*
 * Holds the kernel, and then copies from `states` to a new pack those that it was not created for,
 * with all that handlers have written to them. The kernel must stay held until the swap.
 */
void rd_hold_for_put(struct rd_engine *engine, struct rd_kernel *kernel,
                     const struct rd_kernel_plan *plan, const struct rd_states *states,
                     const struct rd_states *copies, enum rd_hold_reason hold);

#endif
