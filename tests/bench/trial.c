/* One trial from start to end: the daemon it needs, its crews, and what it reads off the daemon. */
#include "tests/bench/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "proto/clock.h"
#include "proto/paths.h"
#include "tests/bench/crew.h"

#define SETTLE_NS (400 * RD_MS) /* well past a kernel's idle_ms */
#define IDLE_NS (1500 * RD_MS)

/* Lanes are shared memory, which the two fields leave out. */
int bench_broker_memory(struct bench_daemon *daemon, struct bench_result *result,
                        struct rd_error *err)
{
    pid_t pid = daemon->broker.pid;
    uint64_t bytes = bench_memory(pid, "RssAnon") + bench_memory(pid, "RssFile");

    if (!bytes)
        return rd_fail(err, RINGD_E_SYSTEM, "/proc/%d/status has no RssAnon", (int)pid);
    result->figures[BENCH_MEMORY] = (double)bytes / (1 << 20);
    return RINGD_OK;
}

static int add_cpu_time(const struct bench_daemon *daemon, uint64_t *ns, struct rd_error *err)
{
    int status = bench_add_cpu_time(daemon->broker.pid, ns, err);

    return status ? status : bench_add_cpu_time(daemon->engine_pid, ns, err);
}

int bench_idle_cpu(struct bench_daemon *daemon, struct bench_result *result, struct rd_error *err)
{
    uint64_t before = 0, after = 0;

    bench_sleep(SETTLE_NS);

    uint64_t began_ns = rd_now_ns();

    if (add_cpu_time(daemon, &before, err))
        return err->status;
    bench_sleep(IDLE_NS);
    if (add_cpu_time(daemon, &after, err))
        return err->status;
    result->figures[BENCH_CPU] = 100 * (double)(after - before) / (double)(rd_now_ns() - began_ns);
    return RINGD_OK;
}

int bench_parked_cpu(struct bench_daemon *daemon, struct bench_result *result, struct rd_error *err)
{
    if (bench_idle_cpu(daemon, result, err) || bench_daemon_status(daemon, err))
        return err->status;
    return daemon->parked ? RINGD_OK : rd_fail(err, RINGD_E_INVALID, "the kernel did not park");
}

int bench_check_relaunches(struct bench_daemon *daemon, struct bench_result *result,
                           struct rd_error *err)
{
    if (daemon->launches < result->samples)
        return rd_fail(err, RINGD_E_INVALID,
                       "the kernel did not park between calls: %" PRIu64 " launches for %zu",
                       daemon->launches, result->samples);
    return RINGD_OK;
}

static int arrange_daemon(const struct bench_trial *trial, struct bench_daemon *daemon,
                          struct rd_error *err)
{
    if (trial->kernel && daemon->kernel && !strcmp(trial->kernel, daemon->kernel))
        return RINGD_OK;
    bench_daemon_stop(daemon, false);
    return trial->kernel ? bench_daemon_start(daemon, trial->kernel, err) : RINGD_OK;
}

static const char *address_for(const struct bench_job *job, const struct bench_daemon *daemon,
                               char path[static BENCH_ADDRESS_BYTES])
{
    bool bare = job->work == BENCH_NNG_SERVE;

    if (job->transport == BENCH_LANE)
        return daemon->directory;
    if (job->transport == BENCH_TCP)
        return bare ? "tcp://127.0.0.1:0" : daemon->tcp;
    snprintf(path, BENCH_ADDRESS_BYTES, "ipc://%s/%s", daemon->directory,
             bare ? "bare.sock" : RD_CALL_SOCKET);
    return path;
}

/* Finishing a crew says best why it did not start, so its error replaces that of the start. */
static int run_timed_crew(const struct bench_trial *trial, const char *address,
                          struct bench_result *result, struct rd_error *err)
{
    struct bench_crew crew;
    unsigned run_ms = trial->run_ms ? trial->run_ms : BENCH_RUN_MS;
    int status = bench_crew_start(&crew, &trial->timed, trial->kernel, address, run_ms, err);

    return bench_crew_finish(&crew, result, err) ? err->status : status;
}

static int measure(const struct bench_trial *trial, struct bench_daemon *daemon,
                   struct bench_result *result, struct rd_error *err)
{
    struct bench_crew beside;
    char path[BENCH_ADDRESS_BYTES];
    int status = bench_crew_start(&beside, &trial->beside, trial->kernel,
                                  address_for(&trial->beside, daemon, path), 0, err);

    if (!status) {
        const char *address = trial->beside.work == BENCH_NNG_SERVE
                                  ? beside.sheet->address
                                  : address_for(&trial->timed, daemon, path);

        status = run_timed_crew(trial, address, result, err);
    }
    if (!status && trial->kernel)
        status = bench_daemon_status(daemon, err);
    if (!status && trial->inspect)
        status = trial->inspect(daemon, result, err);
    return bench_crew_finish(&beside, NULL, err) ? err->status : status;
}

static void clear_figures(struct bench_result *result)
{
    result->samples = 0;
    for (unsigned i = 0; i < BENCH_FIGURES; i++)
        result->figures[i] = NAN;
}

void bench_run_trial(const struct bench_trial *trial, struct bench_daemon *daemon,
                     struct bench_result *result)
{
    struct rd_error *err = &result->why;

    clear_figures(result);
    if (bench_needs_gpu(&trial->timed) && !strcmp(daemon->engine, "cpu")) {
        result->outcome = BENCH_SKIPPED;
        rd_fail(err, RINGD_E_UNSUPPORTED, "ringd is on the CPU engine");
    } else if (arrange_daemon(trial, daemon, err) || measure(trial, daemon, result, err)) {
        result->outcome = BENCH_FAILED;
        clear_figures(result);
        bench_daemon_stop(daemon, !bench_interrupted());
    } else {
        result->outcome = BENCH_MEASURED;
    }
}
