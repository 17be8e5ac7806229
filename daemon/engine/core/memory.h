/* A kernel's memory that outlives the engine: its control block and its states. */
#ifndef RD_ENGINE_MEMORY_H
#define RD_ENGINE_MEMORY_H

#include "daemon/engine/core/engine.h"

/* The lengths that files give growable arrays, by the index of the state that holds each. */
struct rd_lengths {
    const struct rd_state_plan *set_by[RD_MAX_STATES]; /* NULL: nothing */
    uint64_t rows[RD_MAX_STATES];
};

/* Notes an array's rows, and fails if another that shares its length has other rows. */
int rd_agree_on_rows(struct rd_lengths *lengths, const struct rd_kernel_plan *plan,
                     const struct rd_state_plan *state, uint64_t rows, struct rd_error *err);

/* `rows` counts for a growable array only. */
uint64_t rd_bytes_of_rows(const struct rd_state_plan *state, uint64_t rows);

/* What the array's length says, but no more than its shape holds. */
uint64_t rd_rows_in(struct rd_device *device, const struct rd_states *states,
                    const struct rd_state_plan *state);

static inline uint64_t rd_rows_in_use(const struct rd_kernel *kernel,
                                      const struct rd_state_plan *state)
{
    return rd_rows_in(kernel->device, &kernel->states, state);
}

/* Within the device. `crowded` starts false, and remembers that kernels had to make room. */
void rd_copy(struct rd_engine *engine, void *to, const void *from, uint64_t bytes, bool *crowded);

/* Creates memory for an optional copy. False if there is no room. */
bool rd_make_spare(struct rd_device *device, struct rd_memory *memory, uint64_t bytes);

/* Allocates new memory's pages now, so that a copy to it is quick. */
void rd_populate_memory(struct rd_engine *engine, const struct rd_memory *memory);

/* How many blocks the control block shows in a handler or a hook. */
uint32_t rd_busy_blocks(const struct rd_kernel *kernel);

/* How many messages the kernel has answered since it was first loaded. */
uint64_t rd_messages_of(const struct rd_kernel *kernel);

/* Maps a dead engine's control block and states, and clears what a death invalidates. */
int rd_import_memory(struct rd_kernel *kernel, const struct rd_kernel_plan *plan, const int *fds,
                     uint32_t pack_at, struct rd_error *err);

/* Appends the descriptors that the broker is to hold. */
void rd_export_memory(const struct rd_kernel *kernel, struct rd_fds *memory);

/* Before a stopped kernel runs other code, or after a death: its grid may be in a barrier. */
void rd_clear_grid_memory(struct rd_kernel *kernel);

#endif
