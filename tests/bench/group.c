/* Runs a group of workers, and turns their stats into figures. */
#include "tests/bench/group.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define SETUP_NS (60 * RD_SECOND)
#define WARM_UP_NS (100 * RD_MS)
#define GRACE_NS (10 * RD_SECOND) /* longer than a worker waits, so it can name the cause */
#define UNTIL_STOPPED UINT64_MAX

static int spawn_workers(struct bench_group *group, int memfd, struct rd_error *err)
{
    const struct bench_job *job = &group->shared->job;
    const char *program = bench_needs_gpu(job) ? "ringd-bench-gpu" : "ringd-bench";
    int status = RINGD_OK;

    for (unsigned i = 0; i < job->processes && !status; i++) {
        char index[16];
        const char *argv[] = {program, "--worker", index, NULL};

        snprintf(index, sizeof index, "%u", i);
        status = bench_spawn(&group->workers[i], argv, STDERR_FILENO, -1, memfd, err);
    }
    return status;
}

static int await_all(struct bench_group *group, const atomic_uint *done, const char *stage,
                     struct rd_error *err)
{
    unsigned count = group->shared->job.processes;
    uint64_t deadline_ns = rd_now_ns() + SETUP_NS;

    while (atomic_load(done) < count) {
        for (unsigned i = 0; i < count; i++)
            if (!bench_running(&group->workers[i]))
                return rd_fail(err, RINGD_E_SYSTEM, "a worker left while %s", stage);
        if (rd_now_ns() > deadline_ns || bench_interrupted())
            return rd_fail(err, RINGD_E_TIMEOUT, "the workers took too long %s", stage);
        bench_sleep(RD_MS);
    }
    return RINGD_OK;
}

static void write_job(struct bench_shared *shared, const struct bench_job *job, const char *kernel,
                      const char *address)
{
    shared->job = *job;
    shared->job.queues = job->queues ? job->queues : 1;
    shared->job.frames = job->frames ? job->frames : 1;
    snprintf(shared->kernel, sizeof shared->kernel, "%s", kernel ? kernel : "");
    snprintf(shared->address, sizeof shared->address, "%s", address);
}

int bench_group_start(struct bench_group *group, const struct bench_job *job, const char *kernel,
                      const char *address, unsigned run_ms, struct rd_error *err)
{
    struct bench_shared *shared = MAP_FAILED;

    *group = (struct bench_group){0};
    if (!job->processes)
        return RINGD_OK;

    int status, memfd = memfd_create("ringd-bench", MFD_CLOEXEC);

    if (memfd >= 0 && !ftruncate(memfd, sizeof *shared))
        shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (shared == MAP_FAILED) {
        status = rd_fail_errno(err, "making the workers' shared memory");
    } else {
        group->shared = shared;
        write_job(shared, job, kernel, address);
        status = spawn_workers(group, memfd, err);
    }
    if (memfd >= 0)
        close(memfd);
    if (!group->shared)
        return status;

    /* Workers are let go after a failure too, to leave at once. */
    if (!status)
        status = await_all(group, &shared->ready, "setting up", err);
    atomic_store(&shared->stop, status != RINGD_OK);
    shared->start_ns = rd_now_ns() + WARM_UP_NS;
    shared->end_ns = run_ms && !status ? shared->start_ns + run_ms * RD_MS : UNTIL_STOPPED;
    atomic_store(&shared->go, true);
    return status;
}

int bench_group_await_schedule(struct bench_group *group, struct rd_error *err)
{
    return await_all(group, &group->shared->finished, "keeping to a schedule", err);
}

void bench_clear_figures(struct bench_result *result)
{
    result->samples = result->point_count = 0;
    for (unsigned i = 0; i < BENCH_FIGURES; i++)
        result->figures[i] = NAN;
}

static int compare_samples(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

    return (x > y) - (x < y);
}

/* A percentile above the median is left out unless at least one sample lies beyond it. */
void bench_take_percentiles(uint32_t *samples, struct bench_result *result)
{
    static const unsigned one_in[] = {[BENCH_P50] = 2, [BENCH_P99] = 100, [BENCH_P999] = 1000};
    size_t count = result->samples;

    qsort(samples, count, sizeof *samples, compare_samples);
    for (unsigned p = BENCH_P50; p <= BENCH_P999; p++) {
        size_t beyond = count / one_in[p];

        if (beyond || (count && p == BENCH_P50))
            result->figures[p] = samples[count - 1 - beyond] / 1e3;
    }
    if (count)
        result->figures[BENCH_WORST] = samples[count - 1] / 1e3;
}

static int take_samples(const struct bench_shared *shared, struct bench_result *result,
                        struct rd_error *err)
{
    size_t count = 0;

    for (unsigned i = 0; i < BENCH_MAX_WORKERS; i++)
        result->samples += shared->stats[i].sample_count;
    if (!result->samples)
        return rd_fail(err, RINGD_E_TIMEOUT, "no round trip was timed");

    uint32_t *samples = malloc(result->samples * sizeof *samples);

    if (!samples)
        return rd_fail_errno(err, "sorting the samples");
    for (unsigned i = 0; i < BENCH_MAX_WORKERS; i++) {
        const struct bench_stats *stats = &shared->stats[i];

        memcpy(samples + count, stats->sample_ns, stats->sample_count * sizeof *samples);
        count += stats->sample_count;
    }
    bench_take_percentiles(samples, result);
    free(samples);
    return RINGD_OK;
}

static int take_figures(const struct bench_shared *shared, struct bench_result *result,
                        struct rd_error *err)
{
    uint64_t messages = 0, finish_ns = 0;

    for (unsigned i = 0; i < BENCH_MAX_WORKERS; i++) {
        messages += shared->stats[i].messages;
        if (shared->stats[i].finish_ns > finish_ns)
            finish_ns = shared->stats[i].finish_ns;
    }
    if (messages && !shared->job.quiet_us)
        result->figures[BENCH_RATE] =
            (double)messages * 1e9 / (double)(finish_ns - shared->start_ns);
    if (shared->job.work == BENCH_STREAM && shared->stats[0].resident_bytes)
        result->figures[BENCH_MEMORY] = (double)shared->stats[0].resident_bytes / (1 << 20);
    return take_samples(shared, result, err);
}

int bench_group_finish(struct bench_group *group, struct bench_result *result, struct rd_error *err)
{
    struct bench_shared *shared = group->shared;
    int status = RINGD_OK;

    if (!shared)
        return RINGD_OK;

    bool timed = shared->end_ns != UNTIL_STOPPED;
    bool waits_for_stop = !timed || shared->job.per_second > 0;
    uint64_t deadline_ns = (waits_for_stop ? rd_now_ns() : shared->end_ns) + GRACE_NS;

    if (waits_for_stop)
        atomic_store(&shared->stop, true);
    for (unsigned i = 0; i < shared->job.processes; i++)
        if (bench_finish(&group->workers[i], deadline_ns, err))
            status = err->status;

    /* A worker's own words say more than how it exited. */
    for (unsigned i = 0; i < BENCH_MAX_WORKERS; i++) {
        if (shared->stats[i].error.status) {
            *err = shared->stats[i].error;
            status = err->status;
            break;
        }
    }
    if (!status && timed && result)
        status = take_figures(shared, result, err);
    munmap(shared, sizeof *shared);
    group->shared = NULL;
    return status;
}

/* Finishing a group gives the best cause of a failed start, so its error replaces the start's. */
int bench_group_run(const struct bench_job *job, const char *kernel, const char *address,
                    unsigned run_ms, struct bench_result *result, struct rd_error *err)
{
    struct bench_group group;
    int status = bench_group_start(&group, job, kernel, address, run_ms, err);

    return bench_group_finish(&group, result, err) ? err->status : status;
}
