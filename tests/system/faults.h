/* What the tests of faults and of quarantine share. */
#ifndef RD_TEST_FAULTS_H
#define RD_TEST_FAULTS_H

#include "tests/system/harness/work.h"

/* As a job's status: it crashes once it has held and waited. */
#define CRASH 666

static inline int64_t restarts(void)
{
    return int_at(ringctl("status"), "/engine/restarts");
}

static inline bool is_careful(void)
{
    return json_object_get_boolean(json_at(ringctl("status"), "/engine/careful"));
}

/* Any process. The outcome of a job. */
static inline int try_job(ringd_queue *queue, const char *type, struct job job)
{
    const ringd_reply *reply;

    return ringd_call(queue, REQUEST(queue, type, .key = 0), &job, sizeof job, &reply, PATIENCE_US);
}

static inline int crash(ringd_queue *queue, const char *type)
{
    return try_job(queue, type, (struct job){.status = CRASH});
}

#endif
