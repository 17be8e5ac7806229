/* Holds, and stops of all kernels: whatever must wait until kernels have left the device. */
#ifndef RD_ENGINE_RESIDENCY_H
#define RD_ENGINE_RESIDENCY_H

#include "daemon/engine/core/scheduler.h"

#define RD_WATCH_NS (20 * RD_MS)   /* between checks, while any kernel is launched */
#define RD_QUIET_TICK_NS RD_SECOND /* and while none is */

/* Adds a hold, and returns once the kernel has stopped between two messages. */
void rd_hold(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold);

/* The same without any waiting: the kernel has stopped once it is no longer launched. */
void rd_begin_hold(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold);

/* One step of a wait that began at `since`: usually microseconds, but at times seconds. */
void rd_wait_step(struct rd_engine *engine, uint64_t since);

/* Removes a hold, if the kernel has it. With none on its state left, it is unparked. */
void rd_release(struct rd_engine *engine, struct rd_kernel *kernel, enum rd_hold_reason hold);

/* Only changes the set: for a kernel that is stopped, or that the caller goes on to unpark. */
static inline void rd_set_hold(struct rd_kernel *kernel, enum rd_hold_reason hold, bool on)
{
    kernel->holds = on ? kernel->holds | hold : kernel->holds & ~hold;
}

/* Driver calls that wait for resident kernels go between the first two. The third is both. */
void rd_stop_all(struct rd_engine *engine);
void rd_resume_all(struct rd_engine *engine);
void rd_relaunch_all(struct rd_engine *engine);

/*
 * Resumes, and waits briefly until kernels serve and sleeping callers are woken. For use before
 * mapping or freeing memory, which delays launches and this thread.
 */
void rd_resume_all_and_wait(struct rd_engine *engine);

/*
 * With all kernels stopped: tries whether `added` can be resident by itself. This is also its first
 * launch, which waits for all other kernels if it needs more stack, or printf.
 */
int rd_probe_launch(struct rd_engine *engine, struct rd_kernel *added, struct rd_error *err);

/* How soon a review is due after an event, which may have launched a kernel. */
uint64_t rd_first_look_ns(struct rd_engine *engine);

/* Parks idle kernels, and relaunches all if that is due. Returns how soon to call again. */
uint64_t rd_review_residency(struct rd_engine *engine, uint64_t now);

#endif
