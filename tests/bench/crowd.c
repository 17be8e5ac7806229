/* Weighs the daemon before and after a crew opens many queues. */
#include "tests/bench/crowd.h"

#include "proto/base/clock.h"
#include "tests/bench/crew.h"
#include "tests/bench/daemon.h"

/* Lanes count too, in each of the two that has touched them. */
static double resident_mib(const struct bench_daemon *daemon)
{
    const pid_t pids[] = {daemon->broker.pid, daemon->engine_pid};
    uint64_t bytes = 0;

    for (size_t i = 0; i < sizeof pids / sizeof *pids; i++)
        bytes += bench_memory(pids[i], "RssAnon") + bench_memory(pids[i], "RssShmem");
    return (double)bytes / (1 << 20);
}

static int weigh(const struct bench_trial *trial, const struct bench_daemon *daemon,
                 const char *address, struct bench_result *result, struct rd_error *err)
{
    double before = resident_mib(daemon);
    struct bench_crew crew;
    int status = bench_crew_start(&crew, &trial->timed, trial->kernel, address, BENCH_RUN_MS, err);

    if (!status) {
        result->figures[BENCH_MEMORY] = resident_mib(daemon) - before;
        result->figures[BENCH_OPENING] = (double)crew.sheet->tallies[0].opening_ns / RD_MS;
    }
    return bench_crew_finish(&crew, result, err) ? err->status : status;
}

/* One caller comes first and stays: what the daemon spends only once would hide how it grows. */
int bench_weigh_crowd(const struct bench_trial *trial, const struct bench_daemon *daemon,
                      const char *address, struct bench_result *result, struct rd_error *err)
{
    struct bench_job job = trial->timed;
    struct bench_crew first;

    job.work = BENCH_HOLD;
    job.queues = 1;

    int status = bench_crew_start(&first, &job, trial->kernel, address, 0, err);

    if (!status)
        status = weigh(trial, daemon, address, result, err);
    return bench_crew_finish(&first, NULL, err) ? err->status : status;
}
