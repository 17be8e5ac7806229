/*
 * One kernel's program: the dispatch loop around the author's handlers, for either engine. The
 * handlers come last, so that their macros and names cannot disturb the loop. Start at loop.h.
 */
#include "daemon/dispatch/collect.h"
#include "daemon/dispatch/launch.h"
#include "daemon/dispatch/launch_memory.h"

#if RINGD_GPU

extern "C" {
__device__ rd_needs ringd_needs = {rd::grid_staging, rd::block_staging, rd::messages_per_count,
                                   rd::has_access_lock};
}

/* Launch bounds would override the manifest's max_registers, which already suits the block. */
#ifdef RD_LIMITS_REGISTERS
#define RD_BOUNDS
#else
#define RD_BOUNDS __launch_bounds__(rd::block_threads)
#endif

extern "C" __global__ void RD_BOUNDS ringd_dispatch(const __grid_constant__ rd_launch launch)
{
    __shared__ rd::block_memory<rd::has_messaging> state;
    extern __shared__ __align__(16) uint8_t ringd_block_scratch[];
    uint32_t index = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);

    /* Else the address is worked out again at each use, from a register that is slow to read. */
    uint32_t opaque = rd::warp_read((uint32_t)__cvta_generic_to_shared(&state), 0);

    rd::dispatch(
        {*(rd::block_state *)__cvta_shared_to_generic(opaque), launch, index, ringd_block_scratch});
}

extern "C" __global__ void __launch_bounds__(RD_COLLECTOR_THREADS)
    ringd_collect(const __grid_constant__ rd_collection collection)
{
    if constexpr (rd::changes_state)
        rd::collect(collection, blockIdx.y, blockIdx.x, threadIdx.x, RD_COLLECTOR_THREADS);
}

#else

#pragma GCC visibility push(default)

extern "C" const rd_needs ringd_needs = {rd::grid_staging, rd::block_staging,
                                         rd::messages_per_count, rd::has_access_lock};

extern "C" void ringd_dispatch(const rd_launch *launch, uint32_t index)
{
    rd::block_memory<rd::has_messaging> memory;
    rd::block b = {memory.state, *launch, index, nullptr};

    b.scratch = b.staged_requests(false) + rd::block_requests;
    rd::dispatch(b);
}

/* `blocks` must be 1. */
extern "C" void ringd_collect([[maybe_unused]] const rd_collection *collection)
{
    if constexpr (rd::changes_state)
        for (uint32_t state = 0; state < collection->state_count; state++)
            rd::collect(*collection, state, 0, 0, 1);
}

#pragma GCC visibility pop

#endif

#include "ringd_handlers.h"
