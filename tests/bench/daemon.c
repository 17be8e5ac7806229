/* Starts, questions and stops the daemon. */
#include "tests/bench/daemon.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <json.h>

#include "proto/base/clock.h"
#include "proto/base/paths.h"

#define START_NS (60 * RD_SECOND) /* long enough to compile kernels */
#define STOP_NS (120 * RD_SECOND) /* and to save gigabytes */

/* The end of what a child wrote to `fd`, without the last newline. */
static const char *read_tail(int fd, char *text, size_t size)
{
    off_t from = lseek(fd, 0, SEEK_END) - (off_t)size + 1;
    ssize_t len = pread(fd, text, size - 1, from > 0 ? from : 0);

    while (len > 0 && text[len - 1] == '\n')
        len--;
    text[len > 0 ? len : 0] = '\0';
    return text;
}

/* Runs ringctl. Unless `answer` is NULL, it takes what was printed, parsed as JSON. */
static int ringctl(const char *const *argv, json_object **answer, uint64_t *peak_bytes,
                   struct rd_error *err)
{
    struct bench_process process;
    char said[400];
    int output = memfd_create("ringctl", MFD_CLOEXEC);

    if (output < 0)
        return rd_fail_errno(err, "memfd_create");

    int status = bench_spawn(&process, argv, output, output, -1, err);

    if (!status)
        status = bench_finish(&process, rd_now_ns() + START_NS, err);
    if (!status && answer &&
        (lseek(output, 0, SEEK_SET) || !(*answer = json_object_from_fd(output))))
        status = rd_fail(err, RINGD_E_BAD_PAYLOAD, "ringctl printed no JSON");
    if (status && *read_tail(output, said, sizeof said))
        rd_fail(err, status, "ringctl %s: %s", argv[1], said);
    if (peak_bytes)
        *peak_bytes = process.peak_bytes;
    close(output);
    return status;
}

int bench_ringctl(const char *const *argv, uint64_t *peak_bytes, struct rd_error *err)
{
    return ringctl(argv, NULL, peak_bytes, err);
}

int bench_unload(const char *kernel, struct rd_error *err)
{
    return bench_ringctl((const char *[]){"ringctl", "unload", kernel, "--discard-state", NULL},
                         NULL, err);
}

static json_object *field(json_object *object, const char *name)
{
    return json_object_object_get(object, name);
}

static const char *text(json_object *value)
{
    return value ? json_object_get_string(value) : "";
}

static size_t length(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

int bench_device_mib(double *used, struct rd_error *err)
{
    json_object *view = NULL;

    if (ringctl((const char *[]){"ringctl", "top", "--interval", "100ms", "--json", NULL}, &view,
                NULL, err))
        return err->status;

    double size = json_object_get_double(field(view, "device_bytes"));

    *used = (size - json_object_get_double(field(view, "device_free_bytes"))) / (1 << 20);
    json_object_put(view);
    return size > 0 ? RINGD_OK : rd_fail(err, RINGD_E_INVALID, "ringctl top gave no device_bytes");
}

static void take_status(struct bench_daemon *daemon, json_object *status)
{
    json_object *engine = field(status, "engine");
    json_object *listeners = field(status, "listeners"), *kernels = field(status, "kernels");

    snprintf(daemon->version, sizeof daemon->version, "%s", text(field(status, "version")));
    snprintf(daemon->engine, sizeof daemon->engine, "%s", text(field(engine, "name")));
    snprintf(daemon->device, sizeof daemon->device, "%s", text(field(engine, "device")));
    snprintf(daemon->metrics, sizeof daemon->metrics, "%s", text(field(status, "metrics")));
    daemon->engine_pid = json_object_get_int(field(engine, "pid"));
    daemon->journal_bytes = json_object_get_int64(field(field(status, "journal"), "written_bytes"));

    for (size_t i = 0; i < length(listeners); i++) {
        const char *url = text(json_object_array_get_idx(listeners, i));

        if (!strncmp(url, "tcp://", strlen("tcp://")))
            snprintf(daemon->tcp, sizeof daemon->tcp, "%s", url);
    }
    daemon->lanes = 0;
    for (size_t i = 0; i < length(kernels); i++) {
        json_object *kernel = json_object_array_get_idx(kernels, i);

        daemon->lanes += json_object_get_int64(field(kernel, "lanes"));
        if (!strcmp(text(field(kernel, "id")), daemon->kernel)) {
            daemon->launches = json_object_get_int64(field(kernel, "launches"));
            daemon->parked = !strcmp(text(field(kernel, "state")), "parked");
        }
    }
}

int bench_daemon_status(struct bench_daemon *daemon, struct rd_error *err)
{
    json_object *status = NULL;

    if (ringctl((const char *[]){"ringctl", "status", "--json", NULL}, &status, NULL, err))
        return err->status;
    take_status(daemon, status);

    int restarts = json_object_get_int(field(field(status, "engine"), "restarts"));

    json_object_put(status);
    return restarts ? rd_fail(err, RINGD_E_FAULT, "the engine was restarted") : RINGD_OK;
}

static int await_serving(struct bench_daemon *daemon, struct rd_error *err)
{
    uint64_t deadline_ns = rd_now_ns() + START_NS;

    while (bench_daemon_status(daemon, err)) {
        if (!bench_running(&daemon->broker))
            return rd_fail(err, RINGD_E_UNAVAILABLE, "ringd did not start");
        if (rd_now_ns() > deadline_ns || bench_interrupted())
            return rd_error_prefix(err, "ringd is not serving: ");
        bench_sleep(20 * RD_MS);
    }
    return RINGD_OK;
}

int bench_manifest_path(char path[PATH_MAX], const char *name, struct rd_error *err)
{
    char part[128];

    snprintf(part, sizeof part, BENCH_KERNELS "/%s.yaml", name);
    return rd_installed_path(path, part, err);
}

static int load_own(const char *kernel, struct rd_error *err)
{
    char manifest[PATH_MAX];

    if (bench_manifest_path(manifest, kernel, err))
        return err->status;
    return bench_ringctl((const char *[]){"ringctl", "load", manifest, NULL}, NULL, err);
}

bool bench_takes_models(const char *kernel)
{
    return kernel && (!strcmp(kernel, BENCH_MODELS) || !strcmp(kernel, BENCH_MANY));
}

int bench_daemon_restart(struct bench_daemon *daemon, const char *kernel, struct rd_error *err)
{
    char config[PATH_MAX];
    bool as_it_comes = !strcmp(kernel, "echo");
    const char *argv[] = {
        "ringd",
        "--backend",
        daemon->backend,
        "--runtime-dir",
        daemon->directory,
        "--listen",
        "tcp://127.0.0.1:0",
        as_it_comes ? NULL : "--config",
        config,
        NULL,
    };

    if (rd_installed_path(config, BENCH_KERNELS "/no_kernels.yaml", err))
        return err->status;
    daemon->log = memfd_create("ringd.log", MFD_CLOEXEC);
    if (daemon->log < 0)
        return rd_fail_errno(err, "memfd_create");
    daemon->kernel = kernel;
    if (bench_spawn(&daemon->broker, argv, daemon->log, daemon->log, -1, err))
        return err->status;
    return await_serving(daemon, err);
}

int bench_daemon_start(struct bench_daemon *daemon, const char *kernel, struct rd_error *err)
{
    static unsigned starts; /* each has state of its own, so that no kernel comes back */
    char state[PATH_MAX];

    snprintf(state, sizeof state, "%s/state-%u", daemon->directory, starts++);
    if (setenv("RINGD_STATE_DIR", state, 1))
        return rd_fail_errno(err, "setenv");
    if (bench_daemon_restart(daemon, kernel, err))
        return err->status;
    return !strcmp(kernel, "echo") || bench_takes_models(kernel) ? RINGD_OK : load_own(kernel, err);
}

void bench_daemon_show_log(const struct bench_daemon *daemon)
{
    char log[2000];

    if (*read_tail(daemon->log, log, sizeof log))
        fprintf(stderr, "The end of ringd's log:\n%s\n", log);
}

void bench_daemon_stop(struct bench_daemon *daemon, bool show_log)
{
    struct rd_error err;

    if (!daemon->kernel)
        return;
    if (bench_running(&daemon->broker)) {
        /* Or it would save gigabytes. If it has no such kernel, nothing is lost. */
        if (!bench_interrupted())
            bench_unload(daemon->kernel, &err);
        kill(daemon->broker.pid, SIGTERM);
    }
    if (bench_finish(&daemon->broker, rd_now_ns() + STOP_NS, &err) && !bench_interrupted()) {
        fprintf(stderr, "ringd-bench: %s\n", err.text);
        show_log = true;
    }
    if (show_log)
        bench_daemon_show_log(daemon);
    close(daemon->log);
    daemon->kernel = NULL;
}
