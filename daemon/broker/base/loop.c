/* The loop and its task queue. rd_post is for any thread, and the rest for the loop's. */
#include "daemon/broker/base/loop.h"

#include <stdbool.h>
#include <stdlib.h>

/* Tasks that these post wait for the next turn, so that they cannot keep the loop from its I/O. */
static bool run_posted(struct rd_loop *loop)
{
    STAILQ_HEAD(, rd_task) due = STAILQ_HEAD_INITIALIZER(due);
    struct rd_task *task;

    pthread_mutex_lock(&loop->lock);
    STAILQ_CONCAT(&due, &loop->posted);
    pthread_mutex_unlock(&loop->lock);
    if (STAILQ_EMPTY(&due))
        return false;
    while ((task = STAILQ_FIRST(&due))) {
        STAILQ_REMOVE_HEAD(&due, link);
        task->run(task);
    }
    return true;
}

static void on_wakeup(uv_async_t *handle)
{
    run_posted(RD_OWNER(handle, struct rd_loop, wakeup));
}

int rd_loop_open(struct rd_loop *loop, struct rd_error *err)
{
    int error = uv_loop_init(&loop->uv);

    pthread_mutex_init(&loop->lock, NULL);
    STAILQ_INIT(&loop->posted);
    if (error || (error = uv_async_init(&loop->uv, &loop->wakeup, on_wakeup)))
        return rd_fail_uv(err, error, "make the event loop");
    uv_unref((uv_handle_t *)&loop->wakeup);
    return 0;
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void rd_loop_run(struct rd_loop *loop)
{
    do
        uv_run(&loop->uv, UV_RUN_DEFAULT);
    while (run_posted(loop));
    uv_walk(&loop->uv, close_handle, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop->uv);
}

void rd_post(struct rd_loop *loop, struct rd_task *task)
{
    pthread_mutex_lock(&loop->lock);
    STAILQ_INSERT_TAIL(&loop->posted, task, link);
    pthread_mutex_unlock(&loop->lock);
    uv_async_send(&loop->wakeup);
}

void rd_background_timer_init(struct rd_loop *loop, uv_timer_t *timer)
{
    uv_timer_init(&loop->uv, timer);
    uv_unref((uv_handle_t *)timer);
}

void rd_free_handle_data(uv_handle_t *handle)
{
    free(handle->data);
}

int rd_fail_uv(struct rd_error *err, int error, const char *what)
{
    return rd_fail(err, RINGD_E_SYSTEM, "cannot %s: %s", what, uv_strerror(error));
}
