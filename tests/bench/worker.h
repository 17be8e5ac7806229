/* The inside of a worker process. ringd and its baselines are timed by the same loops. */
#ifndef BENCH_WORKER_H
#define BENCH_WORKER_H

#include <stddef.h>

#include "tests/bench/shared.h"

/* How long a worker waits for any one reply. */
#define BENCH_REPLY_WAIT_US 5000000

struct bench_worker {
    struct bench_shared *shared;
    const struct bench_job *job;
    struct bench_stats *stats;
    struct rd_error *err; /* in `stats` */
};

/* Runs `work` as worker number `index` of the inherited shared memory. Returns an exit status. */
int bench_worker_main(const char *index, int (*work)(struct bench_worker *worker));

/* The same worker, writing to other stats: for a process with several threads. */
struct bench_worker bench_worker_at(struct bench_shared *shared, unsigned index);

/* Says that this process has set up, and waits for the others. */
void bench_await_go(const struct bench_worker *worker);
void bench_await_stop(const struct bench_worker *worker);

/* BENCH_MAX_BYTES of noise for message `n`, unlike its neighbours' and other processes'. */
const uint8_t *bench_payload(uint64_t n);

/* Fails unless `data` is the first `bytes` of message n's payload. */
int bench_check(struct bench_worker *worker, uint64_t n, const void *data, size_t bytes);

/* One round trip at a time. */
struct bench_calls {
    void *context;
    void (*prepare)(void *context, uint64_t n); /* not timed; may be NULL */
    int (*call)(void *context, uint64_t n);     /* writes the request, and checks the reply */
    int (*check)(void *context, uint64_t n);    /* checks it instead, not timed; may be NULL */
    unsigned weight;                            /* messages in one round trip */
    bool averaged;                              /* a sample is the time for each of them */
};

int bench_time_calls(struct bench_worker *worker, const struct bench_calls *calls);

/* Many round trips at once, answered in order. */
struct bench_stream {
    void *context;
    int (*send)(void *context, uint64_t n);    /* never waits; may give RINGD_E_FULL */
    int (*receive)(void *context, uint64_t n); /* waits for the reply, and checks it */
    unsigned depth;
    unsigned weight;
    int (*try_receive)(void *context,
                       uint64_t n); /* `receive` without the wait: may give RINGD_E_AGAIN */
};

int bench_time_stream(struct bench_worker *worker, const struct bench_stream *stream);

/*
 * Sends at the job's `per_second`, evenly, whatever comes back. A sample runs from when its request
 * was due, so a stall counts against every request that it delays. Only this one needs
 * `try_receive`. Afterwards it waits until it is stopped.
 */
int bench_time_schedule(struct bench_worker *worker, const struct bench_stream *stream);

/* Words the failure of a call into libringd. */
int bench_library_failed(struct rd_error *err, int status, const char *call);

/* The work that ringd-bench does itself. */
int bench_client(struct bench_worker *worker);
int bench_model_client(struct bench_worker *worker);
int bench_nng_serve(struct bench_worker *worker);
int bench_nng_call(struct bench_worker *worker);

/* In ringd-bench-gpu. */
int bench_time_reads(struct bench_worker *worker);
int bench_time_copies(struct bench_worker *worker);

#endif
