/* Attaching lanes to a kernel, and detaching them. */
#ifndef RD_ENGINE_ATTACH_H
#define RD_ENGINE_ATTACH_H

#include "daemon/engine/core/engine.h"

/* After a new engine's wait, everyone else is served before a trial risks another fault. */
#define RD_TRIAL_DELAY_NS (100 * RD_MS)

int rd_attach(struct rd_engine *engine, struct rd_kernel *kernel,
              const struct rd_engine_command *command, const struct rd_fds *fds,
              struct rd_error *err);

/* Enters a lane in the control block, where a dead engine or a refusal left off. */
void rd_publish_lane(struct rd_engine *engine, struct rd_lane *lane);

/* Begins to close the lane. The command with that tag is answered when it is freed. */
void rd_detach(struct rd_engine *engine, struct rd_lane *lane, uint32_t tag);

/* Frees the detached lanes that no block is using any more. Returns when to call it again. */
uint64_t rd_poll_detached(struct rd_engine *engine, uint64_t now);

/* With all kernels stopped. These free every detached lane, and all the lanes of one kernel. */
void rd_free_detached(struct rd_engine *engine);
void rd_free_lanes(struct rd_engine *engine, struct rd_kernel *kernel);

#endif
