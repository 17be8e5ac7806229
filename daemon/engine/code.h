/*
 * Kernels' code. A *module* is an image that is loaded on the device. Kernels with the same image
 * and the same launch sizes share one, unless the image has variables of its own.
 */
#ifndef RD_ENGINE_CODE_H
#define RD_ENGINE_CODE_H

#include "daemon/engine/core/engine.h"

/* The module that a kernel with this plan would share, or NULL. */
struct rd_module *rd_find_module(const struct rd_engine *engine, const struct rd_kernel_plan *plan);

/* Unless there is a module to share, all kernels must be stopped. NULL on failure. */
struct rd_code *rd_open_code(struct rd_engine *engine, const struct rd_kernel_plan *plan, int image,
                             struct rd_error *err);

/* Fills new device memory from the file of a kernel's constants. Other kernels serve meanwhile. */
int rd_read_constants(struct rd_engine *engine, const struct rd_kernel_plan *plan, int file,
                      struct rd_memory *constants, struct rd_error *err);

/* With all kernels stopped, if it may be its module's last user. `code` may be NULL. */
void rd_free_code(struct rd_code *code);

#endif
