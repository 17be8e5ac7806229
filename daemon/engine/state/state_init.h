/* A kernel's first state, at a load or a reset. */
#ifndef RD_ENGINE_STATE_INIT_H
#define RD_ENGINE_STATE_INIT_H

#include "daemon/engine/core/engine.h"

/*
 * Gives a kernel that is being added its states, epoch and count of writes: those that the broker
 * kept, else its snapshot's, else fresh ones.
 */
int rd_open_state(struct rd_engine *engine, struct rd_kernel *kernel,
                  const struct rd_engine_command *command, struct rd_engine_answer *answer);

/* For a held kernel whose states have just been reset. Removes the snapshots of the old. */
void rd_reset_history(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *notice);

/* Removes all of a kernel's snapshots. */
int rd_discard_snapshots(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err);

/* For a kernel with no state, whose snapshot holds only messages. Those in its inboxes stay. */
int rd_discard_messages(struct rd_engine *engine, struct rd_kernel *kernel, struct rd_error *err);

#endif
