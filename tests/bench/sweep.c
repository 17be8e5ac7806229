/* Runs one group after another, each on a faster schedule, until the last is past saturation. */
#include "tests/bench/sweep.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/clock.h"
#include "tests/bench/group.h"

#define POINT_MS 300
#define HALF 50

/*
 * The engine stops the kernels to unpin a lane, up to a second after its caller has left. So that
 * this falls into no point, the sweep waits it out at first, and then all groups stay to the end.
 */
#define UNPINNED_NS (1200 * RD_MS)

static const unsigned percents[] = {1, 10, 25, HALF, 70, 80, 90, 100, 110};

#define POINTS (sizeof percents / sizeof *percents)
static_assert(POINTS <= BENCH_MAX_POINTS, "too many points");

static int take_point(struct bench_group *group, size_t i, struct bench_result *result,
                      struct rd_error *err)
{
    struct bench_result run;

    bench_clear_figures(&run);
    if (bench_group_finish(group, &run, err))
        return rd_error_prefix(err, "at %u%% of saturation: ", percents[i]);
    memcpy(result->points[i].figures, run.figures, sizeof result->points[i].figures);
    if (percents[i] == HALF) {
        memcpy(result->figures, run.figures, BENCH_RATE * sizeof *run.figures);
        result->samples = run.samples;
    }
    return RINGD_OK;
}

int bench_sweep(const struct bench_trial *trial, const struct bench_daemon *daemon,
                const char *address, struct bench_result *result, struct rd_error *err)
{
    struct bench_job job = trial->timed;
    struct bench_group groups[POINTS];
    struct bench_result saturated;
    int status = RINGD_OK;

    (void)daemon;
    bench_clear_figures(&saturated);
    if (bench_group_run(&job, trial->kernel, address, BENCH_RUN_MS, &saturated, err))
        return err->status;
    result->figures[BENCH_RATE] = saturated.figures[BENCH_RATE];
    snprintf(result->note, sizeof result->note, "times at half of this rate");
    bench_sleep(UNPINNED_NS);

    for (size_t i = 0; i < POINTS && !status; i = ++result->point_count) {
        result->points[i].offered = result->figures[BENCH_RATE] * percents[i] / 100;
        job.per_second = result->points[i].offered / job.processes;
        status = bench_group_start(&groups[i], &job, trial->kernel, address, POINT_MS, err);
        if (!status)
            status = bench_group_await_schedule(&groups[i], err);
    }
    for (size_t i = 0; i < result->point_count; i++)
        if (take_point(&groups[i], i, result, err))
            status = err->status;
    return status;
}
