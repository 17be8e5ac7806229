/* The engine's side of the clocks by which keys go idle. See struct rd_key_clock. */
#ifndef RD_ENGINE_KEY_CLOCK_H
#define RD_ENGINE_KEY_CLOCK_H

#include "daemon/engine/core/engine.h"

/* Lets the kernel's clocks run on, unless it is stopped. Returns how soon to call it again. */
uint64_t rd_key_clocks_renew(struct rd_kernel *kernel, uint64_t now);

#endif
