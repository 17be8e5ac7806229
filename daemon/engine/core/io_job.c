/* I/O jobs: work that waits for the disk, on a thread that lasts as long as the job. */
#include "daemon/engine/core/io_job.h"

#include <sys/eventfd.h>

#include "daemon/engine/core/poller.h"
#include "daemon/engine/core/wakeup.h"

static void *work(void *argument)
{
    struct rd_io_job *job = argument;

    job->run(job->argument);
    atomic_store(&job->done, true);
    eventfd_write(job->events, 1);
    return NULL;
}

void rd_start_job(struct rd_engine *engine, struct rd_io_job *job, void (*run)(void *),
                  void *argument)
{
    *job = (struct rd_io_job){run, argument, .events = engine->job_events};
    rd_wait_beside_caller(engine, false); /* or the thread would keep to that core */
    job->has_thread = pthread_create(&job->thread, NULL, work, job) == 0;
    if (!job->has_thread)
        work(job);
}

bool rd_job_is_done(struct rd_io_job *job)
{
    if (!atomic_load(&job->done))
        return false;
    if (job->has_thread)
        pthread_join(job->thread, NULL);
    job->has_thread = false;
    return true;
}

void rd_await_job(struct rd_engine *engine, struct rd_io_job *job)
{
    while (!rd_job_is_done(job)) {
        rd_await_events(engine, engine->sleepers ? 50 * RD_US : 10 * RD_MS);
        rd_service_events(engine);
    }
}

void rd_run_job(struct rd_engine *engine, void (*run)(void *), void *argument)
{
    struct rd_io_job job;

    rd_start_job(engine, &job, run, argument);
    rd_await_job(engine, &job);
}
