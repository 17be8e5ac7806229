/*
 * The loop: libuv's default one, on the main thread, which owns all but the path of a socket call.
 * Other threads hand work to it with rd_post. The rest of this file is for the loop's thread.
 */
#ifndef RD_LOOP_H
#define RD_LOOP_H

#include <stddef.h>
#include <sys/queue.h>
#include <uv.h>

#include "proto/base/error.h"

#define RD_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct rd_task {
    void (*run)(struct rd_task *task);
    STAILQ_ENTRY(rd_task) link;
};

int rd_loop_open(struct rd_error *err);

/* Runs until no task is posted and no handle is active, then frees the loop. */
void rd_loop_run(void);

/* Any thread. Has the loop run `task` soon, never from within this call. Once until it has run. */
void rd_post(struct rd_task *task);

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
