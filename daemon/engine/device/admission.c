/* Whether a kernel's blocks could be resident beside those of the others, by the totals. */
#include "daemon/engine/device/admission.h"

#include <sys/param.h>

#define WARP_THREADS 32
#define REGISTER_GRAIN 256 /* a warp's registers are allotted in these */

void rd_size_block(struct rd_footprint *footprint, uint32_t threads, uint32_t registers,
                   uint32_t shared_bytes)
{
    uint32_t warps = (threads + WARP_THREADS - 1) / WARP_THREADS;
    uint32_t grains = (WARP_THREADS * registers + REGISTER_GRAIN - 1) / REGISTER_GRAIN;

    footprint->each[RD_BLOCKS] = 1;
    footprint->each[RD_THREADS] = warps * WARP_THREADS;
    footprint->each[RD_REGISTERS] = warps * grains * REGISTER_GRAIN;
    footprint->each[RD_SHARED_BYTES] = shared_bytes;
}

void rd_add_usage(struct rd_usage *usage, const struct rd_footprint *kernel)
{
    for (int r = 0; r < RD_RESOURCES; r++)
        usage->total[r] += (uint64_t)kernel->each[r] * kernel->blocks;
    usage->launches++;
}

void rd_subtract_usage(struct rd_usage *usage, const struct rd_footprint *kernel)
{
    for (int r = 0; r < RD_RESOURCES; r++)
        usage->total[r] -= (uint64_t)kernel->each[r] * kernel->blocks;
    usage->launches--;
}

static uint64_t total_of(const struct rd_capacity *capacity, int resource)
{
    return (uint64_t)capacity->each[resource] * capacity->processors;
}

bool rd_leaves_a_quarter(const struct rd_capacity *capacity, const struct rd_usage *used)
{
    for (int r = 0; r < RD_RESOURCES; r++)
        if (4 * used->total[r] > 3 * total_of(capacity, r))
            return false;
    return 4 * used->launches <= 3 * capacity->launches;
}

double rd_share_of(const struct rd_capacity *capacity, const struct rd_footprint *kernel)
{
    double share = 0;

    for (int r = 0; r < RD_RESOURCES; r++)
        if (kernel->each[r])
            share = MAX(share,
                        (double)kernel->each[r] * kernel->blocks / (double)total_of(capacity, r));
    return share;
}

uint32_t rd_room_for(const struct rd_capacity *capacity, const struct rd_footprint *kernel,
                     const struct rd_usage *others, enum rd_resource *scarce)
{
    uint64_t room = UINT32_MAX, alone = (uint64_t)kernel->per_processor * capacity->processors;

    *scarce = RD_BLOCKS;
    if (others->launches >= capacity->launches)
        return 0;
    for (int r = 0; r < RD_RESOURCES; r++) {
        uint64_t left = total_of(capacity, r) - MIN(others->total[r], total_of(capacity, r));

        if (kernel->each[r] && left / kernel->each[r] < room) {
            room = left / kernel->each[r];
            *scarce = (enum rd_resource)r;
        }
    }
    return (uint32_t)MIN(room, alone);
}

const char *rd_resource_name(enum rd_resource resource)
{
    static const char *const names[RD_RESOURCES] = {"block slots", "threads", "registers",
                                                    "shared memory"};

    return names[resource];
}
