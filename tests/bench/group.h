/* A group: the worker processes that do one job side by side. */
#ifndef BENCH_GROUP_H
#define BENCH_GROUP_H

#include "tests/bench/plan.h"
#include "tests/bench/process.h"

struct bench_group {
    struct bench_shared *shared; /* NULL if there is no group */
    struct bench_process workers[BENCH_MAX_WORKERS];
};

/*
 * Starts the workers, waits until all have set up, and lets them go: for `run_ms` after a warm-up,
 * or with 0 until they are finished. Call bench_group_finish() whatever this returns.
 */
int bench_group_start(struct bench_group *group, const struct bench_job *job, const char *kernel,
                      const char *address, unsigned run_ms, struct rd_error *err);

/* Waits until a group on a schedule has had its last reply. It stays until it is finished. */
int bench_group_await_schedule(struct bench_group *group, struct rd_error *err);

/* Waits out a timed group, or stops another. Fills in the figures it took, unless that is NULL. */
int bench_group_finish(struct bench_group *group, struct bench_result *result,
                       struct rd_error *err);

/* Starts a timed group, and finishes it. */
int bench_group_run(const struct bench_job *job, const char *kernel, const char *address,
                    unsigned run_ms, struct bench_result *result, struct rd_error *err);

/* Leaves a result with no samples, figures or points. */
void bench_clear_figures(struct bench_result *result);

/* Sorts result->samples times, in nanoseconds, and fills in the percentiles. */
void bench_take_percentiles(uint32_t *samples, struct bench_result *result);

#endif
