/*
 * One trial from start to end: the daemon it needs, its groups, and what it reads off the daemon.
 */
#include "tests/bench/trial.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/base/paths.h"
#include "tests/bench/group.h"
#include "tests/bench/scrape.h"

#define SETTLE_NS (400 * RD_MS) /* well past a kernel's idle_ms */
#define IDLE_NS (1500 * RD_MS)

/* Lanes are shared memory, which the two fields leave out. */
int bench_broker_memory(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    pid_t pid = rig->daemon.broker.pid;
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

int bench_idle_cpu(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    uint64_t before = 0, after = 0;

    bench_sleep(SETTLE_NS);

    uint64_t began_ns = rd_now_ns();

    if (add_cpu_time(&rig->daemon, &before, err))
        return err->status;
    bench_sleep(IDLE_NS);
    if (add_cpu_time(&rig->daemon, &after, err))
        return err->status;
    result->figures[BENCH_CPU] = 100 * (double)(after - before) / (double)(rd_now_ns() - began_ns);
    return RINGD_OK;
}

int bench_parked_cpu(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    if (bench_idle_cpu(rig, result, err) || bench_daemon_status(&rig->daemon, err))
        return err->status;
    return rig->daemon.parked ? RINGD_OK : rd_fail(err, RINGD_E_INVALID, "the kernel did not park");
}

int bench_check_relaunches(struct bench_rig *rig, struct bench_result *result, struct rd_error *err)
{
    if (rig->daemon.launches < result->samples)
        return rd_fail(err, RINGD_E_INVALID,
                       "the kernel did not park between calls: %" PRIu64 " launches for %zu",
                       rig->daemon.launches, result->samples);
    return RINGD_OK;
}

static const char *address_for(const struct bench_job *job, const struct bench_daemon *daemon,
                               char path[static BENCH_ADDRESS_BYTES])
{
    bool bare = job->work == BENCH_NNG_SERVE;

    if (job->transport == BENCH_NATS || job->work == BENCH_INFER_SERVE) {
        snprintf(path, BENCH_ADDRESS_BYTES, "%s %s", daemon->backend, daemon->directory);
        return path;
    }
    if (job->transport == BENCH_LANE)
        return daemon->directory;
    if (job->transport == BENCH_TCP)
        return bare ? "tcp://127.0.0.1:0" : daemon->tcp;
    snprintf(path, BENCH_ADDRESS_BYTES, "ipc://%s/%s", daemon->directory,
             bare ? "bare.sock" : RD_CALL_SOCKET);
    return path;
}

static const char *callee(const struct bench_trial *trial)
{
    if (trial->model)
        return trial->model;
    if (trial->timed.transport == BENCH_NATS)
        return "echo";
    return bench_takes_models(trial->kernel) ? "echo" : trial->kernel;
}

static int run_timed_group(const struct bench_trial *trial, const struct bench_daemon *daemon,
                           const char *address, struct bench_result *result, struct rd_error *err)
{
    if (trial->drive)
        return trial->drive(trial, daemon, address, result, err);

    struct bench_group group;
    unsigned run_ms = trial->run_ms ? trial->run_ms : BENCH_RUN_MS;
    int status = bench_group_start(&group, &trial->timed, callee(trial), address, run_ms, err);

    if (!status && trial->scraped)
        status = bench_scrape(daemon, run_ms, err);
    return bench_group_finish(&group, result, err) ? err->status : status;
}

static int measure(const struct bench_trial *trial, struct bench_rig *rig,
                   struct bench_result *result, struct rd_error *err)
{
    struct bench_daemon *daemon = &rig->daemon;
    struct bench_group beside;
    char path[BENCH_ADDRESS_BYTES];
    int status = bench_group_start(&beside, &trial->beside,
                                   trial->beside_model ? trial->beside_model : callee(trial),
                                   address_for(&trial->beside, daemon, path), 0, err);

    if (!status) {
        const char *address = trial->beside.work == BENCH_NNG_SERVE ||
                                      trial->beside.work == BENCH_NATS_SERVE ||
                                      trial->beside.work == BENCH_INFER_SERVE
                                  ? beside.shared->address
                                  : address_for(&trial->timed, daemon, path);

        status = run_timed_group(trial, daemon, address, result, err);
    }
    if (!status && trial->script)
        status = bench_rig_ask(rig, trial->script,
                               trial->model ? bench_model_named(trial->model) : NULL, result, err);
    if (!status && trial->kernel)
        status = bench_daemon_status(daemon, err);
    if (!status && trial->inspect)
        status = trial->inspect(rig, result, err);
    return bench_group_finish(&beside, NULL, err) ? err->status : status;
}

static int measure_beside_neighbour(const struct bench_trial *trial, struct bench_rig *rig,
                                    struct bench_result *result, struct rd_error *err)
{
    struct bench_result steps = {0};
    struct rd_error ignored;

    if (bench_rig_ask(rig, "busy", NULL, NULL, err))
        return err->status;

    int status = measure(trial, rig, result, err);

    if (!status && !trial->timed.processes)
        bench_sleep(trial->run_ms * RD_MS);
    if (bench_rig_ask(rig, "rest", NULL, &steps, status ? &ignored : err) || status)
        return err->status;
    result->figures[BENCH_STEPS] = steps.figures[BENCH_RATE];
    return RINGD_OK;
}

static int check_possible(const struct bench_trial *trial, const struct bench_rig *rig,
                          struct rd_error *err)
{
    bool pytorch = trial->neighbour || (trial->script && strstr(trial->script, BENCH_PYTORCH));

    if ((pytorch || bench_needs_gpu(&trial->timed)) && bench_on_cpu(rig))
        return rd_fail(err, BENCH_SKIP, "ringd is on the CPU engine");
    return pytorch && rig->no_pytorch ? rd_fail(err, BENCH_SKIP, "--no-pytorch") : RINGD_OK;
}

void bench_run_trial(const struct bench_trial *trial, struct bench_rig *rig,
                     struct bench_result *result)
{
    struct rd_error *err = &result->why;

    bench_clear_figures(result);
    if (!check_possible(trial, rig, err) && !bench_rig_arrange(rig, trial, result, err) &&
        !(trial->neighbour ? measure_beside_neighbour : measure)(trial, rig, result, err)) {
        result->outcome = BENCH_MEASURED;
        return;
    }
    bench_clear_figures(result);
    result->outcome = err->status == BENCH_SKIP ? BENCH_SKIPPED : BENCH_FAILED;
    if (result->outcome == BENCH_FAILED)
        bench_rig_recover(rig);
}
