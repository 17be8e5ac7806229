/* Compacting the journal, between other work. For the engine's thread, between two commands. */
#ifndef RD_ENGINE_COMPACTION_H
#define RD_ENGINE_COMPACTION_H

#include "daemon/engine/core/engine.h"

/*
 * Begins a compaction if one is due, or takes its next step. It leaves `saving` alone, which may be
 * NULL. Returns a kernel that needs a snapshot from the device, as its last cannot be read; or
 * NULL.
 */
struct rd_kernel *rd_poll_compaction(struct rd_engine *engine, const struct rd_kernel *saving);

/* At any time. Returns once no compaction is writing to that kernel's folder. */
void rd_yield_compaction(struct rd_engine *engine, const struct rd_kernel *kernel);

/* Once no kernel will commit again. Compacts what is left, and removes the journal if it can. */
void rd_retire_journal(struct rd_engine *engine);

#endif
