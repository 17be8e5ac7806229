/* Which version of its state a kernel holds. */
#ifndef RD_ENGINE_LINEAGE_H
#define RD_ENGINE_LINEAGE_H

#include "daemon/engine/state/snapshot_read.h"

/* The first is exact, and the second allowed, only while the kernel is stopped. */
uint64_t rd_writes_of(const struct rd_kernel *kernel);
void rd_set_writes(struct rd_kernel *kernel, uint64_t writes);

/* Swaps a stopped kernel's states with a snapshot's, and takes its history and writes. */
void rd_adopt_contents(struct rd_kernel *kernel, struct rd_contents *contents);

/* After rd_hold_for_put(). Swaps the copies in, as one write. Returns a bit for each one named. */
uint32_t rd_put_states(struct rd_kernel *kernel, struct rd_states *copies);

/* Adds to the history of a state of so many `writes` an epoch that the kernel has never had. */
void rd_add_epoch(struct rd_engine *engine, const struct rd_kernel *kernel,
                  struct rd_history *history, uint64_t writes);

void rd_describe_state(const struct rd_kernel *kernel, struct rd_engine_answer *answer);

/*
 * Answers with the descriptors of the kernel's memory. This comes before it runs again, so that no
 * write is acknowledged on memory that would not outlive this engine.
 */
void rd_answer_with_memory(const struct rd_kernel *kernel, struct rd_engine_answer *answer);

#endif
