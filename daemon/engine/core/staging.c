/* Lends out shared memory, by first fit. Each pool lists its loans in the order of their places. */
#include "daemon/engine/core/staging.h"

#include <sys/param.h>

#define AMPLE_BYTES (UINT64_C(256) << 20)
#define STEP_BYTES (UINT64_C(2) << 20) /* as a GPU allocates */
#define LOAN_ALIGNMENT 256

/* Each part of a pool holds all loans, but no more than AMPLE_BYTES or so many of the largest. */
static const struct {
    uint64_t parts, largest_loans, least_bytes;
} rules[RD_POOL_COUNT] = {
    [RD_POOL_STAGING] = {2, 4, STEP_BYTES / 2},
    [RD_POOL_WORKSPACE] = {1, 2, 0},
};

static uint64_t loan_bytes(const struct rd_code *code, enum rd_pool_kind kind)
{
    const struct rd_staging_size *grid = &code->info.needs.grid_staging;
    const struct rd_staging_size *block = &code->info.needs.block_staging;
    uint64_t blocks = code->info.footprint.blocks;
    uint64_t staging =
        MAX(grid->requests + block->requests * blocks, grid->replies + block->replies * blocks);

    return roundup(kind == RD_POOL_STAGING ? staging : code->plan.workspace_bytes, LOAN_ALIGNMENT);
}

static uint64_t part_bytes(const struct rd_engine *engine, enum rd_pool_kind kind)
{
    return engine->pools[kind].memory.bytes / rules[kind].parts;
}

static bool lend(struct rd_engine *engine, enum rd_pool_kind kind, struct rd_kernel *kernel,
                 uint64_t bytes)
{
    struct rd_kernel **next = &engine->pools[kind].borrowers;
    uint64_t at = 0;

    for (; *next && (*next)->loans[kind].at - at < bytes; next = &(*next)->loans[kind].next)
        at = (*next)->loans[kind].at + (*next)->loans[kind].bytes;
    if (at + bytes > part_bytes(engine, kind))
        return false;
    kernel->loans[kind] = (struct rd_loan){at, bytes, *next};
    *next = kernel;
    return true;
}

/* Ends the loan of `only`, or with NULL that of every kernel which is not launched. */
static void reclaim(struct rd_engine *engine, enum rd_pool_kind kind, const struct rd_kernel *only)
{
    for (struct rd_kernel **link = &engine->pools[kind].borrowers, *kernel; (kernel = *link);) {
        if (only ? kernel != only : rd_is_launched(kernel)) {
            link = &kernel->loans[kind].next;
            continue;
        }
        *link = kernel->loans[kind].next;
        kernel->loans[kind] = (struct rd_loan){0};
        if (kind == RD_POOL_STAGING) /* on the CPU engine, its scratch was there */
            kernel->next_flags |= RD_LAUNCH_HOOK;
    }
}

static bool borrow(struct rd_engine *engine, enum rd_pool_kind kind, struct rd_kernel *kernel)
{
    uint64_t bytes = loan_bytes(kernel->code, kind);

    if (!bytes || kernel->loans[kind].bytes || lend(engine, kind, kernel, bytes))
        return true;
    reclaim(engine, kind, NULL);
    return lend(engine, kind, kernel, bytes);
}

bool rd_borrow_staging(struct rd_engine *engine, struct rd_kernel *kernel)
{
    return borrow(engine, RD_POOL_STAGING, kernel) && borrow(engine, RD_POOL_WORKSPACE, kernel);
}

void rd_return_staging(struct rd_engine *engine, struct rd_kernel *kernel)
{
    for (enum rd_pool_kind kind = 0; kind < RD_POOL_COUNT; kind++)
        reclaim(engine, kind, kernel);
}

static uint8_t *place_of(const struct rd_engine *engine, enum rd_pool_kind kind,
                         const struct rd_kernel *kernel, uint64_t part)
{
    if (!kernel->loans[kind].bytes)
        return NULL;
    return (uint8_t *)engine->pools[kind].memory.address + part * part_bytes(engine, kind) +
           kernel->loans[kind].at;
}

void rd_locate_staging(const struct rd_engine *engine, const struct rd_kernel *kernel,
                       struct rd_launch *launch)
{
    launch->staged_requests = place_of(engine, RD_POOL_STAGING, kernel, 0);
    launch->staged_replies = place_of(engine, RD_POOL_STAGING, kernel, 1);
    launch->workspace = place_of(engine, RD_POOL_WORKSPACE, kernel, 0);
}

uint64_t rd_wanted_pool_bytes(struct rd_engine *engine, enum rd_pool_kind kind,
                              const struct rd_code *added)
{
    uint64_t sum = added ? loan_bytes(added, kind) : 0, largest = sum;
    uint64_t part = part_bytes(engine, kind);

    RD_EACH_KERNEL (engine, kernel) {
        uint64_t bytes = loan_bytes(kernel->code, kind);

        sum += bytes;
        largest = MAX(largest, bytes);
    }

    uint64_t limit = MAX(AMPLE_BYTES, rules[kind].largest_loans * largest);
    uint64_t wanted = MAX(MIN(sum, limit), rules[kind].least_bytes);

    /* It at least doubles, and shrinks only by much, so that few loads have to change it. */
    if (wanted > part)
        wanted = MAX(wanted, MIN(2 * part, limit));
    else if (wanted > part / 4)
        wanted = part;
    return roundup(rules[kind].parts * wanted, STEP_BYTES);
}

void rd_replace_pool(struct rd_engine *engine, enum rd_pool_kind kind,
                     const struct rd_memory *memory)
{
    reclaim(engine, kind, NULL);
    rd_device_free(&engine->pools[kind].memory);
    engine->pools[kind].memory = *memory;
}
