/* Runs a crew of workers, and turns their tallies into figures. */
#include "tests/bench/crew.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define SETUP_NS (30 * RD_SECOND)
#define WARM_UP_NS (100 * RD_MS)
#define GRACE_NS (10 * RD_SECOND) /* longer than a worker waits, so it can name the cause */
#define UNTIL_STOPPED UINT64_MAX

static int spawn_workers(struct bench_crew *crew, int memfd, struct rd_error *err)
{
    const struct bench_job *job = &crew->sheet->job;
    const char *program = bench_needs_gpu(job) ? "ringd-bench-gpu" : "ringd-bench";
    int status = RINGD_OK;

    for (unsigned i = 0; i < job->processes && !status; i++) {
        char index[16];
        const char *argv[] = {program, "--worker", index, NULL};

        snprintf(index, sizeof index, "%u", i);
        status = bench_spawn(&crew->workers[i], argv, STDERR_FILENO, -1, memfd, err);
    }
    return status;
}

static int await_all(struct bench_crew *crew, const atomic_uint *done, const char *stage,
                     struct rd_error *err)
{
    unsigned count = crew->sheet->job.processes;
    uint64_t deadline_ns = rd_now_ns() + SETUP_NS;

    while (atomic_load(done) < count) {
        for (unsigned i = 0; i < count; i++)
            if (!bench_running(&crew->workers[i]))
                return rd_fail(err, RINGD_E_SYSTEM, "a worker left while %s", stage);
        if (rd_now_ns() > deadline_ns || bench_interrupted())
            return rd_fail(err, RINGD_E_TIMEOUT, "the workers took too long %s", stage);
        bench_sleep(RD_MS);
    }
    return RINGD_OK;
}

static void write_sheet(struct bench_sheet *sheet, const struct bench_job *job, const char *kernel,
                        const char *address)
{
    sheet->job = *job;
    sheet->job.queues = job->queues ? job->queues : 1;
    sheet->job.frames = job->frames ? job->frames : 1;
    snprintf(sheet->kernel, sizeof sheet->kernel, "%s", kernel ? kernel : "");
    snprintf(sheet->address, sizeof sheet->address, "%s", address);
}

int bench_crew_start(struct bench_crew *crew, const struct bench_job *job, const char *kernel,
                     const char *address, unsigned run_ms, struct rd_error *err)
{
    struct bench_sheet *sheet = MAP_FAILED;

    *crew = (struct bench_crew){0};
    if (!job->processes)
        return RINGD_OK;

    int status, memfd = memfd_create("ringd-bench", MFD_CLOEXEC);

    if (memfd >= 0 && !ftruncate(memfd, sizeof *sheet))
        sheet = mmap(NULL, sizeof *sheet, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (sheet == MAP_FAILED) {
        status = rd_fail_errno(err, "making the workers' sheet");
    } else {
        crew->sheet = sheet;
        write_sheet(sheet, job, kernel, address);
        status = spawn_workers(crew, memfd, err);
    }
    if (memfd >= 0)
        close(memfd);
    if (!crew->sheet)
        return status;

    /* Workers are let go after a failure too, to leave at once. */
    if (!status)
        status = await_all(crew, &sheet->ready, "setting up", err);
    atomic_store(&sheet->stop, status != RINGD_OK);
    sheet->start_ns = rd_now_ns() + WARM_UP_NS;
    sheet->end_ns = run_ms && !status ? sheet->start_ns + run_ms * RD_MS : UNTIL_STOPPED;
    atomic_store(&sheet->go, true);
    return status;
}

int bench_crew_await_rest(struct bench_crew *crew, struct rd_error *err)
{
    return await_all(crew, &crew->sheet->resting, "keeping to a schedule", err);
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

static int take_samples(const struct bench_sheet *sheet, struct bench_result *result,
                        struct rd_error *err)
{
    size_t count = 0;

    for (unsigned i = 0; i < BENCH_MAX_TALLIES; i++)
        result->samples += sheet->tallies[i].sample_count;
    if (!result->samples)
        return rd_fail(err, RINGD_E_TIMEOUT, "no round trip was timed");

    uint32_t *samples = malloc(result->samples * sizeof *samples);

    if (!samples)
        return rd_fail_errno(err, "sorting the samples");
    for (unsigned i = 0; i < BENCH_MAX_TALLIES; i++) {
        const struct bench_tally *tally = &sheet->tallies[i];

        memcpy(samples + count, tally->sample_ns, tally->sample_count * sizeof *samples);
        count += tally->sample_count;
    }
    bench_take_percentiles(samples, result);
    free(samples);
    return RINGD_OK;
}

static int take_figures(const struct bench_sheet *sheet, struct bench_result *result,
                        struct rd_error *err)
{
    uint64_t messages = 0, finish_ns = 0;

    for (unsigned i = 0; i < BENCH_MAX_TALLIES; i++) {
        messages += sheet->tallies[i].messages;
        if (sheet->tallies[i].finish_ns > finish_ns)
            finish_ns = sheet->tallies[i].finish_ns;
    }
    if (messages && !sheet->job.quiet_us)
        result->figures[BENCH_RATE] =
            (double)messages * 1e9 / (double)(finish_ns - sheet->start_ns);
    if (sheet->job.work == BENCH_STREAM && sheet->tallies[0].resident_bytes)
        result->figures[BENCH_MEMORY] = (double)sheet->tallies[0].resident_bytes / (1 << 20);
    return take_samples(sheet, result, err);
}

int bench_crew_finish(struct bench_crew *crew, struct bench_result *result, struct rd_error *err)
{
    struct bench_sheet *sheet = crew->sheet;
    int status = RINGD_OK;

    if (!sheet)
        return RINGD_OK;

    bool timed = sheet->end_ns != UNTIL_STOPPED;
    bool waits_for_stop = !timed || sheet->job.per_second > 0;
    uint64_t deadline_ns = (waits_for_stop ? rd_now_ns() : sheet->end_ns) + GRACE_NS;

    if (waits_for_stop)
        atomic_store(&sheet->stop, true);
    for (unsigned i = 0; i < sheet->job.processes; i++)
        if (bench_finish(&crew->workers[i], deadline_ns, err))
            status = err->status;

    /* A worker's own words say more than how it exited. */
    for (unsigned i = 0; i < BENCH_MAX_TALLIES; i++) {
        if (sheet->tallies[i].error.status) {
            *err = sheet->tallies[i].error;
            status = err->status;
            break;
        }
    }
    if (!status && timed && result)
        status = take_figures(sheet, result, err);
    munmap(sheet, sizeof *sheet);
    crew->sheet = NULL;
    return status;
}

/* Finishing a crew says best why it did not start, so its error replaces that of the start. */
int bench_crew_run(const struct bench_job *job, const char *kernel, const char *address,
                   unsigned run_ms, struct bench_result *result, struct rd_error *err)
{
    struct bench_crew crew;
    int status = bench_crew_start(&crew, job, kernel, address, run_ms, err);

    return bench_crew_finish(&crew, result, err) ? err->status : status;
}
