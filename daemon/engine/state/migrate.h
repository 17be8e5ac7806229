/* Carrying states over to a manifest that lays them out differently. The engine's thread only. */
#ifndef RD_ENGINE_MIGRATE_H
#define RD_ENGINE_MIGRATE_H

#include "daemon/engine/core/engine.h"

/* All zeros is none. */
struct rd_migration {
    struct rd_states states;   /* as the new plan has them */
    struct rd_sources sources; /* likewise */
    bool pending;              /* those are complete, and wait for the commit */
    uint32_t moved;            /* a bit for each new state that takes over an old allocation, */
    int from[RD_MAX_STATES];   /* and for each the index of the old of its name, or -1 */
};

/*
 * If the kernel's states differ from those of `plan`, which has passed rd_check_fit(), copies them
 * into its layout. The kernel then has RD_HOLD_LOAD, and must keep it until the commit.
 */
int rd_prepare_migration(struct rd_engine *engine, struct rd_kernel *kernel,
                         const struct rd_kernel_plan *plan, struct rd_migration *migration,
                         struct rd_error *err);

/* Swaps the copies in, if there are any, and leaves the old memory in `migration->states`. */
bool rd_commit_migration(struct rd_kernel *kernel, struct rd_migration *migration);

/* All of that for states that no kernel is using. On failure they are as they were. */
int rd_migrate(struct rd_engine *engine, const struct rd_kernel_plan *was,
               const struct rd_kernel_plan *now, struct rd_states *states,
               struct rd_sources *sources, struct rd_error *err);

#endif
