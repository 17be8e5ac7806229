/* The device memory of a kernel's states, or of second copies of them. */
#ifndef RD_ENGINE_STATES_H
#define RD_ENGINE_STATES_H

#include "daemon/engine/device/device.h"
#include "proto/base/packet.h"

#define RD_ALL_STATES UINT32_MAX
#define RD_PACKED_BELOW_BYTES (32u << 20)
#define RD_PACK_ALIGNMENT 256u /* as cudaMalloc's, so that any vector load is aligned */

/* All zeros is none. */
struct rd_states {
    void *at[RD_MAX_STATES]; /* on the device; NULL for a state that has no memory here */
    uint32_t named;          /* a bit for each that it was created for */
    struct rd_memory pack, own[RD_MAX_STATES];
    uint32_t pack_at;    /* where the pack starts in its allocation */
    uint64_t pack_bytes; /* its share of that */
};

/* The allocation of the latest small pack, and where another may follow. All zeros is none. */
struct rd_pack_room {
    struct rd_memory memory;
    uint32_t next;
};

/* Where the small states lie in their pack. */
struct rd_pack_layout {
    uint32_t members; /* a bit for each */
    uint64_t offsets[RD_MAX_STATES], bytes;
};

/* A state's memory is its data, with its table if it is per key, and then its tail (changes.h). */
uint64_t rd_data_bytes(const struct rd_state_plan *state);
uint64_t rd_shadows_at(const struct rd_state_plan *state);
uint64_t rd_state_bytes(const struct rd_state_plan *state);

struct rd_pack_layout rd_lay_out_pack(const struct rd_kernel_plan *plan);

/* Unwritten memory for the states whose bits are in `named`. On failure there is none. */
int rd_create_states(struct rd_device *device, struct rd_pack_room *room,
                     const struct rd_kernel_plan *plan, uint32_t named, struct rd_states *states,
                     struct rd_error *err);
void rd_free_states(struct rd_states *states);

void rd_swap_states(struct rd_states *a, struct rd_states *b);

/* Exchanges only the allocations that `copies` has, each with the one that it is a copy of. */
void rd_swap_copies(struct rd_states *states, struct rd_states *copies);

/* As the device has rounded them, but for a small pack, which shares its allocation. */
uint64_t rd_allocated_bytes(const struct rd_states *states);

/* The states' descriptors, for the broker to hold: how many, appending them, and mapping them. */
uint32_t rd_count_state_fds(const struct rd_kernel_plan *plan);
void rd_export_states(const struct rd_states *states, struct rd_fds *fds);
__attribute__((nonnull)) int rd_import_states(struct rd_device *device,
                                              const struct rd_kernel_plan *plan, const int *fds,
                                              uint32_t pack_at, struct rd_states *states,
                                              struct rd_error *err);

#endif
