/* The loop and its mailbox. rd_post is for any thread, and the rest for the loop's. */
#include "daemon/broker/loop.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

STAILQ_HEAD(tasks, rd_task);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tasks posted = STAILQ_HEAD_INITIALIZER(posted);
static uv_async_t bell;

/* Tasks that these post wait for the next turn, so that they cannot keep the loop from its I/O. */
static bool run_posted(void)
{
    struct tasks due = STAILQ_HEAD_INITIALIZER(due);
    struct rd_task *task;

    pthread_mutex_lock(&lock);
    STAILQ_CONCAT(&due, &posted);
    pthread_mutex_unlock(&lock);
    if (STAILQ_EMPTY(&due))
        return false;
    while ((task = STAILQ_FIRST(&due))) {
        STAILQ_REMOVE_HEAD(&due, link);
        task->run(task);
    }
    return true;
}

static void on_bell(uv_async_t *handle)
{
    (void)handle;
    run_posted();
}

int rd_loop_open(struct rd_error *err)
{
    int error = uv_default_loop() ? uv_async_init(uv_default_loop(), &bell, on_bell) : UV_EMFILE;

    if (error)
        return rd_fail_uv(err, error, "make the event loop");
    uv_unref((uv_handle_t *)&bell);
    return 0;
}

void rd_loop_run(void)
{
    do
        uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    while (run_posted());
    uv_close((uv_handle_t *)&bell, NULL);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    uv_loop_close(uv_default_loop());
}

void rd_post(struct rd_task *task)
{
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&posted, task, link);
    pthread_mutex_unlock(&lock);
    uv_async_send(&bell);
}

void rd_free_handle_data(uv_handle_t *handle)
{
    free(handle->data);
}

int rd_fail_uv(struct rd_error *err, int error, const char *what)
{
    return rd_fail(err, RINGD_E_SYSTEM, "cannot %s: %s", what, uv_strerror(error));
}
