/*
 * A queue of launches, from which each thread takes one block at a time. The scheduler launches no
 * more blocks than there are threads, so a block waits only for a thread that is about to return.
 */
#include "daemon/engine/device/cpu/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

struct rd_device_stream {
    STAILQ_ENTRY(rd_device_stream) link;
    struct rd_pool_code *code;
    struct rd_launch launch;
    struct rd_crash_context crash;
    uint32_t taken; /* blocks */
};

struct rd_thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t queued, returned;
    STAILQ_HEAD(, rd_device_stream) queue;
};

static void *work(void *argument)
{
    struct rd_thread_pool *pool = argument;
    char crash_stack[RD_CRASH_STACK_BYTES];
    struct rd_device_stream own = {0};

    rd_catch_crashes_of_thread(&own.crash, crash_stack);
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        struct rd_device_stream *stream;

        while (!(stream = STAILQ_FIRST(&pool->queue)))
            pthread_cond_wait(&pool->queued, &pool->lock);
        own = *stream;
        if (++stream->taken == stream->launch.blocks)
            STAILQ_REMOVE_HEAD(&pool->queue, link);
        own.code->running++;
        pthread_mutex_unlock(&pool->lock);

        own.code->dispatch(&own.launch, own.taken);

        pthread_mutex_lock(&pool->lock);
        if (!--own.code->running)
            pthread_cond_signal(&pool->returned);
    }
    return NULL;
}

struct rd_thread_pool *rd_start_pool(uint32_t threads, struct rd_error *err)
{
    struct rd_thread_pool *pool = calloc(1, sizeof *pool);
    pthread_t thread;

    if (pool) {
        pthread_mutex_init(&pool->lock, NULL);
        pthread_cond_init(&pool->queued, NULL);
        pthread_cond_init(&pool->returned, NULL);
        STAILQ_INIT(&pool->queue);
        while (threads && !(errno = pthread_create(&thread, NULL, work, pool)))
            threads--;
    }
    if (!threads)
        return pool;
    rd_fail_errno(err, "cannot start the engine's threads");
    return NULL; /* those that did start wait on, until the process ends */
}

struct rd_device_stream *rd_run_on_pool(struct rd_thread_pool *pool, struct rd_pool_code *code,
                                        const struct rd_launch *launch, const char *id,
                                        struct rd_error *err)
{
    struct rd_device_stream *stream = malloc(sizeof *stream);

    if (!stream) {
        rd_fail_errno(err, "cannot launch the kernel");
        return NULL;
    }
    *stream = (struct rd_device_stream){.code = code, .launch = *launch, .crash = code->crash};
    snprintf(stream->crash.kernel, sizeof stream->crash.kernel, "%s", id);
    pthread_mutex_lock(&pool->lock);
    STAILQ_INSERT_TAIL(&pool->queue, stream, link);
    pthread_mutex_unlock(&pool->lock);
    for (uint32_t i = 0; i < launch->blocks; i++)
        pthread_cond_signal(&pool->queued);
    return stream;
}

void rd_await_pool(struct rd_thread_pool *pool, const struct rd_pool_code *code)
{
    pthread_mutex_lock(&pool->lock);
    while (code->running)
        pthread_cond_wait(&pool->returned, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}
