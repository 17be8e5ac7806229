/*
 * Calling kernels/work.yaml, whose messages are "look" (read), "change" (write), "visit" (keyed).
 */
#ifndef RD_TEST_WORK_H
#define RD_TEST_WORK_H

#include "tests/system/harness.h"

struct job {
    uint32_t hold_us; /* run for this long, */
    uint32_t until;   /* and until a job has opened this gate */
    uint32_t open;    /* opens this gate and all with lower numbers, for good */
    int32_t status;   /* for the handler to return */
};

/* A job that ends at once. */
#define QUICK_JOB ((struct job){0})

struct seen {
    uint32_t ticket;                  /* how many jobs started before it */
    uint32_t readers, writers, keyed; /* others that ran beside it */
    uint32_t writes;                  /* started so far */
    uint32_t visits;                  /* to its key, if it is keyed */
    uint32_t launches;                /* as the launch hook counts them */
};

static inline struct seen seen_in(const ringd_reply *reply)
{
    return *(const struct seen *)reply->data;
}

static inline struct seen run_job(ringd_queue *queue, const char *type, struct job job)
{
    return *(const struct seen *)call(queue, REQUEST(queue, type, .key = 0), &job, sizeof job);
}

static inline struct seen look(ringd_queue *queue)
{
    return run_job(queue, "look", (struct job){0});
}

/* The id doubles as the key. */
static inline void submit_job(ringd_queue *queue, const char *type, uint64_t id, struct job job)
{
    submit(queue, REQUEST(queue, type, .id = id, .key = id), &job, sizeof job);
}

#endif
