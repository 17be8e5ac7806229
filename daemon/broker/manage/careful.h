/*
 * Careful mode: after a fault, the engine fences around every handler, so that the next fault shows
 * while its handler still runs. That costs each call a microsecond on a GPU, so it ends when a
 * suspected kernel's code goes, or when no fault has come for a while. The loop's thread only.
 */
#ifndef RD_BROKER_MANAGE_CAREFUL_H
#define RD_BROKER_MANAGE_CAREFUL_H

#include "daemon/abi/engine_protocol.h"
#include "daemon/broker/engine/proxy.h"

struct rd_careful {
    struct rd_engine_proxy *engine;

    bool active; /* false from before the engine is told that it may stop being careful */
    bool wanted;
    struct rd_command relax_command;
    bool suspects[RD_MAX_KERNELS];
    uv_timer_t timer;
};

void rd_careful_init(struct rd_careful *careful, struct rd_engine_proxy *engine);

/* Before the start of the engine that follows a fault. */
void rd_careful_begin(struct rd_careful *careful, const bool suspected[RD_MAX_KERNELS],
                      uint32_t for_ms);

/* The kernel at this index has been unloaded or replaced. */
void rd_careful_note_gone(struct rd_careful *careful, uint32_t kernel);

#endif
