/* Lends out the staging memory, by first fit. The loans are listed in the order of their places. */
#include "daemon/engine/core/staging.h"

#include <sys/param.h>

/* Each half holds all kernels' loans, but no more than the greater of these two. */
#define AMPLE_BYTES (UINT64_C(256) << 20)
#define LARGEST_LOANS 4

#define MIN_BYTES (UINT64_C(1) << 20)
#define LOAN_ALIGNMENT 256

static uint64_t loan_bytes(const struct rd_program_info *info)
{
    const struct rd_staging_size *grid = &info->needs.grid_staging;
    const struct rd_staging_size *block = &info->needs.block_staging;
    uint64_t blocks = info->footprint.blocks;
    uint64_t bytes =
        MAX(grid->requests + block->requests * blocks, grid->replies + block->replies * blocks);

    return roundup(bytes, LOAN_ALIGNMENT);
}

static uint64_t half_bytes(const struct rd_engine *engine)
{
    return engine->staging.bytes / 2;
}

static bool lend(struct rd_engine *engine, struct rd_kernel *kernel, uint64_t bytes)
{
    struct rd_kernel **next = &engine->borrowers;
    uint64_t at = 0;

    for (; *next && (*next)->loan.at - at < bytes; next = &(*next)->loan.next)
        at = (*next)->loan.at + (*next)->loan.bytes;
    if (at + bytes > half_bytes(engine))
        return false;
    kernel->loan = (struct rd_loan){at, bytes, *next};
    *next = kernel;
    return true;
}

/* Ends the loan of `only`, or with NULL that of every kernel which is not launched. */
static void reclaim(struct rd_engine *engine, const struct rd_kernel *only)
{
    for (struct rd_kernel **link = &engine->borrowers, *kernel; (kernel = *link);) {
        if (only ? kernel != only : rd_is_launched(kernel)) {
            link = &kernel->loan.next;
            continue;
        }
        *link = kernel->loan.next;
        kernel->loan = (struct rd_loan){0};
        kernel->next_flags |= RD_LAUNCH_HOOK; /* on the CPU engine, its scratch was there */
    }
}

bool rd_borrow_staging(struct rd_engine *engine, struct rd_kernel *kernel)
{
    uint64_t bytes = loan_bytes(&kernel->code->info);

    if (!bytes || kernel->loan.bytes || lend(engine, kernel, bytes))
        return true;
    reclaim(engine, NULL);
    return lend(engine, kernel, bytes);
}

void rd_return_staging(struct rd_engine *engine, struct rd_kernel *kernel)
{
    reclaim(engine, kernel);
}

void rd_locate_staging(const struct rd_engine *engine, const struct rd_kernel *kernel,
                       struct rd_launch *launch)
{
    if (!kernel->loan.bytes)
        return;
    launch->staged_requests = (uint8_t *)engine->staging.address + kernel->loan.at;
    launch->staged_replies = launch->staged_requests + half_bytes(engine);
}

uint64_t rd_new_staging_bytes(struct rd_engine *engine, const struct rd_program_info *added)
{
    uint64_t sum = added ? loan_bytes(added) : 0, largest = sum, half = half_bytes(engine);

    RD_EACH_KERNEL (engine, kernel) {
        uint64_t bytes = loan_bytes(&kernel->code->info);

        sum += bytes;
        largest = MAX(largest, bytes);
    }

    uint64_t limit = MAX(AMPLE_BYTES, LARGEST_LOANS * largest);
    uint64_t wanted = MAX(MIN(sum, limit), MIN_BYTES);

    /* It at least doubles, and shrinks only by much, so that few loads have to change it. */
    if (wanted > half)
        wanted = MAX(wanted, MIN(2 * half, limit));
    else if (wanted > half / 4)
        return 0;
    return 2 * roundup(wanted, MIN_BYTES);
}

void rd_replace_staging(struct rd_engine *engine, const struct rd_memory *memory)
{
    reclaim(engine, NULL);
    rd_device_free(&engine->staging);
    engine->staging = *memory;
}
