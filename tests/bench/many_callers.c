/* Measures the daemon's memory before and after a group opens many queues. */
#include "tests/bench/many_callers.h"

#include "proto/base/clock.h"
#include "tests/bench/daemon.h"
#include "tests/bench/group.h"

/* Lanes count too, in each of the two that has touched them. */
static double resident_mib(const struct bench_daemon *daemon)
{
    const pid_t pids[] = {daemon->broker.pid, daemon->engine_pid};
    uint64_t bytes = 0;

    for (size_t i = 0; i < sizeof pids / sizeof *pids; i++)
        bytes += bench_memory(pids[i], "RssAnon") + bench_memory(pids[i], "RssShmem");
    return (double)bytes / (1 << 20);
}

static int measure(const struct bench_trial *trial, const struct bench_daemon *daemon,
                   const char *address, struct bench_result *result, struct rd_error *err)
{
    double before = resident_mib(daemon);
    struct bench_group group;
    int status =
        bench_group_start(&group, &trial->timed, trial->kernel, address, BENCH_RUN_MS, err);

    if (!status) {
        result->figures[BENCH_MEMORY] = resident_mib(daemon) - before;
        result->figures[BENCH_OPENING] = (double)group.shared->stats[0].opening_ns / RD_MS;
    }
    return bench_group_finish(&group, result, err) ? err->status : status;
}

/* One caller comes first and stays: what the daemon spends only once would hide how it grows. */
int bench_measure_many_callers(const struct bench_trial *trial, const struct bench_daemon *daemon,
                               const char *address, struct bench_result *result,
                               struct rd_error *err)
{
    struct bench_job job = trial->timed;
    struct bench_group first;

    job.work = BENCH_HOLD;
    job.queues = 1;

    int status = bench_group_start(&first, &job, trial->kernel, address, 0, err);

    if (!status)
        status = measure(trial, daemon, address, result, err);
    return bench_group_finish(&first, NULL, err) ? err->status : status;
}
