/* Whether a kernel's blocks could be resident beside those of the others, by the totals. */
#ifndef RD_ENGINE_ADMISSION_H
#define RD_ENGINE_ADMISSION_H

#include <stdbool.h>
#include <stdint.h>

enum rd_resource {
    RD_BLOCKS,
    RD_THREADS,
    RD_REGISTERS,
    RD_SHARED_BYTES,
    RD_RESOURCES,
};

struct rd_capacity {
    uint32_t processors;
    uint32_t each[RD_RESOURCES];
    uint32_t launches; /* at once */
};

struct rd_footprint {
    uint32_t blocks;
    uint32_t per_processor; /* how many fit on one that is otherwise empty */
    uint32_t each[RD_RESOURCES];
};

/* What some kernels take together. */
struct rd_usage {
    uint64_t total[RD_RESOURCES];
    uint32_t launches;
};

void rd_add_usage(struct rd_usage *usage, const struct rd_footprint *kernel);
void rd_subtract_usage(struct rd_usage *usage, const struct rd_footprint *kernel);

/* Whether a quarter of everything is free. */
bool rd_leaves_a_quarter(const struct rd_capacity *capacity, const struct rd_usage *used);

/* The kernel's part, from 0 to 1, of the resource that it takes the most of. */
double rd_share_of(const struct rd_capacity *capacity, const struct rd_footprint *kernel);

/* Sets what one block takes, given each thread's registers and all of the block's shared memory. */
void rd_size_block(struct rd_footprint *footprint, uint32_t threads, uint32_t registers,
                   uint32_t shared_bytes);

/*
 * How many of `kernel`'s blocks there is room for beside `others`, and what runs out first. Never
 * too few; it may be too many, as the device chooses which blocks share a processor.
 */
uint32_t rd_room_for(const struct rd_capacity *capacity, const struct rd_footprint *kernel,
                     const struct rd_usage *others, enum rd_resource *scarce);

const char *rd_resource_name(enum rd_resource resource);

#endif
