/*
 * Careful mode: after a fault, the engine fences around every handler, so that the next fault shows
 * while its handler still runs. That costs each call a microsecond on a GPU, so it ends when a
 * suspected kernel's code goes, or when no fault has come for a while. The loop's thread only.
 */
#ifndef RD_CAREFUL_H
#define RD_CAREFUL_H

#include "daemon/abi/engine_protocol.h"

void rd_careful_open(void);
void rd_careful_close(void);

/* Before the start of the engine that follows a fault. */
void rd_careful_begin(const bool suspected[RD_MAX_KERNELS], uint32_t for_ms);

/* The kernel at this index has been unloaded or replaced. */
void rd_careful_note_gone(uint32_t kernel);

/* False from before the engine hears that it may stop being careful. */
bool rd_is_careful(void);

#endif
