/* Tells the log where a handler crashed on the CPU engine, and ends the process. */
#ifndef RD_ENGINE_CRASH_H
#define RD_ENGINE_CRASH_H

#include "daemon/abi/engine_protocol.h"

/* What a crash in one of a kernel's threads is reported with. */
struct rd_crash_context {
    char kernel[sizeof((struct rd_kernel_plan *)0)->id];
    bool has_lines;    /* it was compiled with `preset: debug` */
    int image;         /* its shared object, */
    const void *entry; /* and any address within that */
};

void rd_catch_crashes(void);

/* For a kernel's thread, before it runs a handler. Both must last as long as the thread. */
#define RD_CRASH_STACK_BYTES (128 << 10)
void rd_catch_crashes_of_thread(const struct rd_crash_context *context, void *stack);

#endif
