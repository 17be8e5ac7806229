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

/* Hides the lane. The command with that tag is answered when the lane is freed. */
void rd_detach(struct rd_engine *engine, struct rd_lane *lane, uint32_t tag);

/* With all kernels stopped: frees a kernel's detached lanes, or all of them. */
void rd_free_lanes(struct rd_engine *engine, struct rd_kernel *kernel, bool all);

#endif
