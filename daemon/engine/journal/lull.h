/* Choosing the moment for a commit that no caller waits for. */
#ifndef RD_ENGINE_LULL_H
#define RD_ENGINE_LULL_H

#include "daemon/engine/core/engine.h"

/*
 * To stop a kernel that is in a long handler holds up its other callers for the rest of that. So
 * this returns when to ask again if it is, or may be, and else 0. It gives way for ten seconds.
 */
uint64_t rd_await_lull(struct rd_kernel *kernel, uint64_t now);

/* Ends such a wait. */
void rd_forget_lull(struct rd_kernel *kernel);

#endif
