/* Whether a kernel's blocks could be resident beside those of the others, by the totals. */
#include "daemon/engine/device/admission.h"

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

uint32_t rd_room_for(const struct rd_capacity *capacity, const struct rd_footprint *kernel,
                     const struct rd_footprint *others, unsigned count, enum rd_resource *scarce)
{
    uint64_t room = UINT32_MAX, alone = (uint64_t)kernel->per_processor * capacity->processors;

    *scarce = RD_BLOCKS;
    if (!capacity->processors)
        return UINT32_MAX;
    for (int r = 0; r < RD_RESOURCES; r++) {
        uint64_t left = (uint64_t)capacity->each[r] * capacity->processors;

        for (unsigned i = 0; i < count; i++) {
            uint64_t used = (uint64_t)others[i].each[r] * others[i].blocks;

            left -= used < left ? used : left;
        }
        if (kernel->each[r] && left / kernel->each[r] < room) {
            room = left / kernel->each[r];
            *scarce = (enum rd_resource)r;
        }
    }
    return (uint32_t)(room < alone ? room : alone);
}

const char *rd_resource_name(enum rd_resource resource)
{
    static const char *const names[RD_RESOURCES] = {"block slots", "threads", "registers",
                                                    "shared memory"};

    return names[resource];
}
