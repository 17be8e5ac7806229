/* A crew: the worker processes that do one job side by side. */
#ifndef BENCH_CREW_H
#define BENCH_CREW_H

#include "tests/bench/plan.h"
#include "tests/bench/process.h"

struct bench_crew {
    struct bench_sheet *sheet; /* NULL if there is no crew */
    struct bench_process workers[BENCH_MAX_TALLIES];
};

/*
 * Starts the workers, waits until all have set up, and lets them go: for `run_ms` after a warm-up,
 * or with 0 until they are finished. Call bench_crew_finish() whatever this returns.
 */
int bench_crew_start(struct bench_crew *crew, const struct bench_job *job, const char *kernel,
                     const char *address, unsigned run_ms, struct rd_error *err);

/* Waits until a crew on a schedule has had its last reply. It stays until it is finished. */
int bench_crew_await_rest(struct bench_crew *crew, struct rd_error *err);

/* Waits out a timed crew, or stops another. Fills in the figures it took, unless that is NULL. */
int bench_crew_finish(struct bench_crew *crew, struct bench_result *result, struct rd_error *err);

/* Starts a timed crew, and finishes it. */
int bench_crew_run(const struct bench_job *job, const char *kernel, const char *address,
                   unsigned run_ms, struct bench_result *result, struct rd_error *err);

/* Leaves a result with no samples, figures or points. */
void bench_clear_figures(struct bench_result *result);

/* Sorts result->samples times, in nanoseconds, and fills in the percentiles. */
void bench_take_percentiles(uint32_t *samples, struct bench_result *result);

#endif
