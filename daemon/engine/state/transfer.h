/* Putting and getting a kernel's arrays. */
#ifndef RD_ENGINE_TRANSFER_H
#define RD_ENGINE_TRANSFER_H

#include "daemon/engine/core/engine.h"

/* Takes a step of a put or a get, and answers it. */
void rd_handle_transfer(struct rd_engine *engine, struct rd_kernel *kernel,
                        const struct rd_engine_command *command);

/* Drops the kernel's transfer, if it has one. */
void rd_end_transfer(struct rd_engine *engine, struct rd_kernel *kernel);

#endif
