/* Which kernels have the device's processors. Nothing here waits. */
#ifndef RD_ENGINE_SCHEDULER_H
#define RD_ENGINE_SCHEDULER_H

#include "daemon/engine/core/launch.h"

/* Has a stopped kernel wait for room, if nothing holds it. The second also schedules. */
void rd_enqueue(struct rd_engine *engine, struct rd_kernel *kernel);
void rd_ensure_launched(struct rd_engine *engine, struct rd_kernel *kernel);

/* Ends the launches that have left, evicts, and launches. Returns when to call it again. */
uint64_t rd_schedule(struct rd_engine *engine);

/* Notes any traffic since it was last asked in `active_at`, and returns whether there was some. */
bool rd_note_activity(struct rd_kernel *kernel, uint64_t now);

/* Parks the kernel, and asks it to stop, unless it turns out to have work. Returns which. */
bool rd_park(struct rd_engine *engine, struct rd_kernel *kernel);

/* The second unparks only for a lane that has work, and returns whether it did. */
void rd_unpark(struct rd_engine *engine, struct rd_kernel *kernel);
bool rd_wake_for_lane(struct rd_engine *engine, const struct rd_lane *lane);

/* How long an idle kernel stays resident if its room is not needed; 0 is for ever. */
uint64_t rd_idle_limit_ns(const struct rd_engine *engine, const struct rd_kernel *kernel);

/* Whether it has been idle for its `idle_ms`. A short park or an eviction does not count. */
bool rd_is_parked(const struct rd_kernel *kernel);

struct rd_scheduling rd_scheduling_of(const struct rd_kernel *kernel);

#endif
