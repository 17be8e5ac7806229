/*
 * What the benchmark and its workers share: memory that says what a group of processes is to do,
 * and takes their results. A worker finds it as descriptor 3.
 */
#ifndef BENCH_SHARED_H
#define BENCH_SHARED_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/base/error.h"

#define BENCH_SHARED_FD 3
#define BENCH_MAX_WORKERS 8u
#define BENCH_MAX_SAMPLES (1u << 20)
#define BENCH_MAX_BYTES (256u * 320u) /* the largest payload: a message of 256 frames */
#define BENCH_ADDRESS_BYTES 256

enum bench_work {
    /* Through the public library. */
    BENCH_CALL,       /* one call at a time, on each queue in turn */
    BENCH_STREAM,     /* keep `depth` requests in flight */
    BENCH_HOLD,       /* make one call on each queue, then keep them open and quiet */
    BENCH_MODEL,      /* a model's cases: one at a time, or `depth` in flight */
    BENCH_MANY_CALLS, /* as BENCH_MODEL, each call to one of `queues` kernels at random */
    BENCH_MANY_ALONE, /* the same, with one kernel after another kept busy */
    BENCH_EVENTS, /* publish and subscribe, with `depth` bursts of `frames` events on their way */

    /* See messaging.h. */
    BENCH_CHAIN,  /* one call at a time, through `depth` kernels */
    BENCH_SWARM,  /* rounds of tokens that make `depth` hops */
    BENCH_TICKER, /* as BENCH_EVENTS, with a kernel as the source */

    /* Bare NNG. */
    BENCH_NNG_SERVE,
    BENCH_NNG_CALL,

    /* See nats.h. */
    BENCH_NATS_SERVE,
    BENCH_NATS_CALL,

    /* See inference.h. */
    BENCH_INFER_SERVE,
    BENCH_INFER_CALL,

    /* Bare CUDA, in a program of its own. */
    BENCH_GPU_WORD,   /* one word each way to a resident kernel */
    BENCH_GPU_LAUNCH, /* launch a copy on mapped memory, then synchronise */
    BENCH_GPU_RING,   /* `queues` rings, each with a resident block and a host thread */
    BENCH_GPU_READ,   /* read as many bytes of device memory as the largest index has */
    BENCH_GPU_COPY,   /* the copy engines, both ways at once, counted in messages of 64 KiB */
};

enum bench_transport {
    BENCH_LANE,
    BENCH_IPC,
    BENCH_TCP,
    BENCH_NATS,
    BENCH_HTTP,
    BENCH_GRPC,
};

/* What answers an `infer`. */
enum bench_server {
    BENCH_RINGD,
    BENCH_BARE,
    BENCH_TRITON,
};

/* What is asked of a counter, in place of an echo. */
enum bench_counting {
    BENCH_ECHOES,
    BENCH_ADDS,
    BENCH_GETS,
};

struct bench_job {
    enum bench_work work;
    enum bench_transport transport;
    unsigned processes; /* at most BENCH_MAX_WORKERS; 0 is no group */
    unsigned queues;    /* in each process; default 1 */
    unsigned bytes;     /* of data in each message */
    unsigned frames;    /* how many requests a bare NNG message counts as; default 1 */
    unsigned depth;
    double per_second; /* a stream sends on this schedule, instead of keeping itself full */
    unsigned quiet_us; /* before each call */
    bool stays_awake;  /* it spins for that time, so its core keeps its caches */
    unsigned spin_us;  /* default the library's */
    int priority;
    enum bench_server server;
    enum bench_counting counting; /* each worker has keys of its own */
    bool out_of_order;            /* only on a socket, whose replies still come as sent */
    bool fixed;                   /* the message is a struct of that size, not a span of bytes */
    bool under_mps;               /* a worker fails if the driver says otherwise */
};

/* One thread's results, from start_ns to its own finish. */
struct bench_stats {
    struct rd_error error;
    uint64_t messages;
    uint64_t finish_ns;
    uint64_t resident_bytes; /* what a stream's queue added to its process */
    uint64_t opening_ns;     /* to open all its queues */
    uint32_t answered;       /* kernels whose first reply was right */
    uint32_t sample_count;
    uint32_t sample_ns[BENCH_MAX_SAMPLES];
};

struct bench_shared {
    struct bench_job job;
    char kernel[64];
    char address[BENCH_ADDRESS_BYTES]; /* a server replaces it with where it really listens */

    atomic_uint ready;    /* workers that have set up */
    atomic_uint finished; /* workers that have kept to their schedule, and wait for `stop` */
    uint64_t start_ns;    /* before this they only warm up */
    uint64_t end_ns;
    atomic_bool go; /* publishes the two times */
    atomic_bool stop;

    struct bench_stats stats[BENCH_MAX_WORKERS];
};

static inline uint32_t bench_sample(uint64_t ns)
{
    return ns < UINT32_MAX ? (uint32_t)ns : UINT32_MAX;
}

static inline bool bench_needs_gpu(const struct bench_job *job)
{
    return job->work >= BENCH_GPU_WORD;
}

#endif
