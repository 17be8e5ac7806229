/* I/O jobs: work that waits for the disk, each on a thread of its own. */
#ifndef RD_ENGINE_IO_JOB_H
#define RD_ENGINE_IO_JOB_H

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/engine/core/engine.h"

/* What it runs may use the disk, but neither the device nor the engine. */
struct rd_io_job {
    void (*run)(void *argument);
    void *argument;
    int events;
    pthread_t thread;
    bool has_thread;
    atomic_bool done;
};

/* Its end is an event, which sets engine->job_ended. */
void rd_start_job(struct rd_engine *engine, struct rd_io_job *job, void (*run)(void *),
                  void *argument);
bool rd_job_is_done(struct rd_io_job *job);

/* While waiting, these keep serving wake-ups and the heartbeat. */
void rd_await_job(struct rd_engine *engine, struct rd_io_job *job);
void rd_run_job(struct rd_engine *engine, void (*run)(void *), void *argument);

#endif
