/*
 * The event loop, on the main thread, which runs everything but the path of a socket call. Other
 * threads hand work to it with rd_post. The rest of this file is for the loop's thread.
 */
#ifndef RD_BROKER_BASE_LOOP_H
#define RD_BROKER_BASE_LOOP_H

#include <pthread.h>
#include <stddef.h>
#include <sys/queue.h>
#include <uv.h>

#include "proto/base/error.h"

#define RD_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct rd_task {
    void (*run)(struct rd_task *task);
    STAILQ_ENTRY(rd_task) link;
};

struct rd_loop {
    pthread_mutex_t lock;
    STAILQ_HEAD(, rd_task) posted;
    uv_async_t wakeup;
    uv_loop_t uv;
};

int rd_loop_open(struct rd_loop *loop, struct rd_error *err);

/* Runs until no task is posted and no handle is active, then closes every handle left. */
void rd_loop_run(struct rd_loop *loop);

/* Any thread. Has the loop run `task` soon, never from within this call. Not again until it has
 * run. */
void rd_post(struct rd_loop *loop, struct rd_task *task);

/* A timer that never keeps the loop running, and needs no closing. It must outlive the loop. */
void rd_background_timer_init(struct rd_loop *loop, uv_timer_t *timer);

/* A close callback that frees the handle's `data`. */
void rd_free_handle_data(uv_handle_t *handle);

/* Fails with RINGD_E_SYSTEM, as "cannot <what>: <cause>", for one of libuv's error numbers. */
int rd_fail_uv(struct rd_error *err, int error, const char *what);

/* Any thread. The refusal of whatever comes too late. */
static inline int rd_fail_stopping(struct rd_error *err)
{
    rd_fail(err, RINGD_E_UNAVAILABLE, "the daemon is stopping; the request never ran");
    return RINGD_E_UNAVAILABLE;
}

#endif
