/* Wake-ups between callers and kernels. */
#ifndef RD_ENGINE_WAKEUP_H
#define RD_ENGINE_WAKEUP_H

#include "daemon/engine/core/engine.h"

/* The start and the end of watching a lane's connection. */
int rd_listen_to_lane(struct rd_engine *engine, struct rd_lane *lane, struct rd_error *err);
void rd_forget_lane(struct rd_engine *engine, struct rd_lane *lane);

/* For lanes whose connections are readable. */
void rd_handle_wakeups(struct rd_engine *engine, struct rd_lane *const *lanes, unsigned count);

/* Whether a caller of a running kernel has slept since that time or longer. */
bool rd_owes_wake(const struct rd_engine *engine, uint64_t asleep_by);

/* Wakes callers whose replies are there. Returns when to call it again. */
uint64_t rd_serve_wakes(struct rd_engine *engine);

/* Binds the engine's thread to the last caller's core, or unbinds it. */
void rd_wait_beside_caller(struct rd_engine *engine, bool beside);

/* Tells callers whether the kernel is parked, and so needs a wake-up. */
void rd_announce_lane(const struct rd_engine *engine, struct rd_lane *lane);
void rd_announce(const struct rd_engine *engine, struct rd_kernel *kernel);

#endif
