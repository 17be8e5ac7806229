/* Runs one crew after another, each on a faster schedule, until the last is past saturation. */
#include "tests/bench/sweep.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "tests/bench/crew.h"

#define POINT_MS 300
#define HALF 50

static const unsigned percents[] = {1, 10, 25, HALF, 70, 80, 90, 100, 110};

static_assert(sizeof percents / sizeof *percents <= BENCH_MAX_POINTS, "too many points");

int bench_sweep(const struct bench_trial *trial, const struct bench_daemon *daemon,
                const char *address, struct bench_result *result, struct rd_error *err)
{
    struct bench_job job = trial->timed;
    struct bench_result run;

    (void)daemon;
    bench_clear_figures(&run);
    if (bench_crew_run(&job, trial->kernel, address, BENCH_RUN_MS, &run, err))
        return err->status;

    double saturation = run.figures[BENCH_RATE];

    for (size_t i = 0; i < sizeof percents / sizeof *percents; i++) {
        struct bench_point *point = &result->points[result->point_count++];

        point->offered = saturation * percents[i] / 100;
        job.per_second = point->offered / job.processes;
        bench_clear_figures(&run);
        if (bench_crew_run(&job, trial->kernel, address, POINT_MS, &run, err))
            return rd_error_prefix(err, "at %u%% of saturation: ", percents[i]);
        memcpy(point->figures, run.figures, sizeof point->figures);
        if (percents[i] == HALF) {
            memcpy(result->figures, point->figures, sizeof point->figures);
            result->samples = run.samples;
        }
    }
    result->figures[BENCH_RATE] = saturation;
    snprintf(result->note, sizeof result->note, "times at half of this rate");
    return RINGD_OK;
}
