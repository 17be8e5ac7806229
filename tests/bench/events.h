/* Timing events on their way to a library subscriber, whatever emits them. */
#ifndef BENCH_EVENTS_H
#define BENCH_EVENTS_H

#include <ringd/ringd.h>

#include "tests/bench/worker.h"

/* Its functions word their failures in the worker's error. */
struct bench_source {
    const char *topic;
    /* Has `count` events emitted, from number `first` on. It need not wait until they have been. */
    int (*emit)(struct bench_source *source, uint64_t first, unsigned count);
    int (*check)(struct bench_source *source, uint64_t n, const ringd_event *event);
};

/* Keeps the job's `depth` bursts of `frames` events on their way, and fails at any gap. */
int bench_time_events(struct bench_worker *worker, ringd_conn *conn, struct bench_source *source);

/* The same with a publisher as the source. */
int bench_client_events(struct bench_worker *worker);

#endif
