/* States that a manifest fills from files. The engine's thread only. */
#ifndef RD_ENGINE_REFILL_H
#define RD_ENGINE_REFILL_H

#include "daemon/engine/state/migrate.h"

/* Contents for some of a kernel's states, and the sources of all. It starts as zeros. */
struct rd_refill {
    struct rd_states states;
    struct rd_sources sources;
    struct rd_migration migration; /* if one is pending, the files are judged by its states */
};

/* Makes every state afresh, from its file or as zeros. On failure none is left. */
int rd_prepare_fresh(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                     struct rd_refill *refill, struct rd_error *err);

/*
 * Finds the files that have changed since the kernel's states were filled, and reads those that are
 * to be taken. `flags` are a load's. The kernel may be left with RD_HOLD_LOAD. Failure is in
 * `answer`, and leaves no memory in `refill`.
 */
int rd_prepare_refill(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_kernel_plan *plan, uint32_t flags, struct rd_refill *refill,
                      struct rd_engine_answer *answer);

/* Swaps both in, and leaves the old memory in `refill`. Returns whether anything changed. */
bool rd_commit_refill(struct rd_kernel *kernel, struct rd_refill *refill);

/* Works out what a snapshot of version 1 does not say. The kernel must be stopped. */
void rd_infer_sources(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_kernel_plan *plan);

/* Answers RD_OP_REFILL. */
void rd_handle_refill(struct rd_engine *engine, struct rd_kernel *kernel,
                      const struct rd_engine_command *command);

#endif
