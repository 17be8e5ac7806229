/* The threads on which the CPU engine runs all kernels' blocks. For the engine's thread. */
#ifndef RD_ENGINE_THREAD_POOL_H
#define RD_ENGINE_THREAD_POOL_H

#include "daemon/abi/control_block.h"
#include "daemon/engine/device/cpu/crash.h"

struct rd_thread_pool;
struct rd_device_stream;

struct rd_pool_code {
    void (*dispatch)(const struct rd_launch *launch, uint32_t index);
    struct rd_crash_context crash; /* but for the kernel's id */
    uint32_t running;              /* threads that are in it; under the pool's lock */
};

/* It lasts until the process ends. NULL on failure. */
struct rd_thread_pool *rd_start_pool(uint32_t threads, struct rd_error *err);

/* Gives each block a thread, as those come free. Free the result once all blocks have left. */
struct rd_device_stream *rd_run_on_pool(struct rd_thread_pool *pool, struct rd_pool_code *code,
                                        const struct rd_launch *launch, const char *id,
                                        struct rd_error *err);

/* Once its blocks have said that they left: waits until their threads have returned from it. */
void rd_await_pool(struct rd_thread_pool *pool, const struct rd_pool_code *code);

#endif
