/* Reading the .npy file of a state. The engine's thread only. */
#ifndef RD_ENGINE_STATE_FILE_H
#define RD_ENGINE_STATE_FILE_H

#include "daemon/engine/core/memory.h"

/*
 * Gives the digest that the state would have if its file filled it, and notes the file's rows in
 * `lengths`. With `to`, which has the state's size, fills that too.
 */
int rd_read_state_file(struct rd_engine *engine, const struct rd_kernel_plan *plan,
                       const struct rd_state_plan *state, char *to, struct rd_lengths *lengths,
                       uint64_t *digest, struct rd_error *err);

/* Fails if a state with `whole_folder` has a .npy file beside its own that no state reads. */
int rd_check_folders(const struct rd_kernel_plan *plan, struct rd_error *err);

#endif
