/*
 * The memory that all kernels share, in two pools. Staging has two halves, for requests and for
 * replies, and a launch borrows the same range of each. Workspace is for handlers. A kernel keeps
 * its loans after it has stopped, until another needs the range.
 */
#ifndef RD_ENGINE_STAGING_H
#define RD_ENGINE_STAGING_H

#include "daemon/engine/core/engine.h"

/* Whether the kernel now has its loans. It fails only while launched kernels have too much. */
bool rd_borrow_staging(struct rd_engine *engine, struct rd_kernel *kernel);

/* For a stopped kernel that goes, or whose code changes. */
void rd_return_staging(struct rd_engine *engine, struct rd_kernel *kernel);

/* Sets the launch's addresses. */
void rd_locate_staging(const struct rd_engine *engine, const struct rd_kernel *kernel,
                       struct rd_launch *launch);

/* The size that a pool should have, for the loaded kernels and `added`, which may be NULL. */
uint64_t rd_wanted_pool_bytes(struct rd_engine *engine, enum rd_pool_kind kind,
                              const struct rd_code *added);

/* With all kernels stopped. Takes zeroed memory of that size, and frees the old. */
void rd_replace_pool(struct rd_engine *engine, enum rd_pool_kind kind,
                     const struct rd_memory *memory);

#endif
