/* Starts, questions and stops the daemon. */
#include "tests/chaos/daemon.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/base/json.h"
#include "proto/base/paths.h"

#define KERNELS "share/ringd/chaos"
#define PATIENCE_NS (CHAOS_PATIENCE_US * RD_US)
#define COMMAND_TRIES 10

/* Returns what it printed, or NULL. */
static json_object *run_ringctl(const char *const *argv, struct rd_error *err)
{
    int output = memfd_create("ringctl", MFD_CLOEXEC);
    struct bench_process process;
    json_object *answer = NULL;
    char said[400] = "";

    if (output < 0) {
        rd_fail_errno(err, "memfd_create");
        return NULL;
    }
    if (!bench_spawn(&process, argv, output, output, -1, err) &&
        !bench_finish(&process, rd_now_ns() + PATIENCE_NS, err) && !lseek(output, 0, SEEK_SET))
        answer = json_object_from_fd(output);
    if (!answer && pread(output, said, sizeof said - 1, 0) >= 0)
        rd_fail(err, RINGD_E_SYSTEM, "ringctl %s: %s", argv[1], said);
    close(output);
    return answer;
}

/* The daemon gives up on a command that several engines in a row have died over. */
static json_object *ringctl(const char *const *argv, struct rd_error *err)
{
    json_object *answer = run_ringctl(argv, err);

    for (int tries = 1; !answer && tries < COMMAND_TRIES && strstr(err->text, "interrupted");
         tries++)
        answer = run_ringctl(argv, err);
    return answer;
}

static json_object *ask_status(struct rd_error *err)
{
    return ringctl((const char *[]){"ringctl", "status", "--json", NULL}, err);
}

int chaos_load(uint32_t store, bool forwarder, struct rd_error *err)
{
    struct chaos_id id = chaos_id(store, forwarder);
    char manifest[PATH_MAX], target[48];
    json_object *answer;

    snprintf(target, sizeof target, "store=%s", chaos_id(store, false).text);
    if (rd_installed_path(manifest, forwarder ? KERNELS "/forwarder.yaml" : KERNELS "/store.yaml",
                          err))
        return err->status;
    answer = ringctl((const char *[]){"ringctl", "load", manifest, "--id", id.text, "--json",
                                      forwarder ? "--set" : NULL, target, NULL},
                     err);
    if (!answer)
        return err->status;
    json_object_put(answer);
    return 0;
}

int chaos_status(struct chaos_status *status, struct rd_error *err)
{
    json_object *answer = ask_status(err), *engine, *kernels;

    if (!answer)
        return err->status;
    engine = rd_json_member(answer, "engine", json_type_object);
    kernels = rd_json_member(answer, "kernels", json_type_array);
    *status = (struct chaos_status){
        .engine = (pid_t)rd_json_i64(engine, "pid", 0),
        .restarts = rd_json_u64(engine, "restarts", 0),
    };
    for (size_t i = 0; i < rd_json_length(kernels); i++) {
        json_object *kernel = json_object_array_get_idx(kernels, i);

        status->lanes += rd_json_u64(kernel, "lanes", 0);
        status->evictions += rd_json_u64(kernel, "evictions", 0);
    }
    json_object_put(answer);
    return status->engine > 0 ? 0 : rd_fail(err, RINGD_E_SYSTEM, "the status names no engine");
}

int chaos_device_bytes(uint64_t *used, struct rd_error *err)
{
    json_object *view =
        ringctl((const char *[]){"ringctl", "top", "--interval", "100ms", "--json", NULL}, err);

    if (!view)
        return err->status;
    *used = rd_json_u64(view, "device_bytes", 0) - rd_json_u64(view, "device_free_bytes", 0);
    json_object_put(view);
    return 0;
}

static int await_serving(struct chaos_daemon *daemon, struct rd_error *err)
{
    uint64_t give_up = rd_now_ns() + PATIENCE_NS;
    json_object *status, *listeners;

    while (!(status = ask_status(err)))
        if (!bench_running(&daemon->broker) || rd_now_ns() > give_up || bench_interrupted())
            return rd_error_prefix(err, "ringd did not start: ");
    listeners = rd_json_member(status, "listeners", json_type_array);
    for (size_t i = 0; i < rd_json_length(listeners); i++) {
        const char *url = json_object_get_string(json_object_array_get_idx(listeners, i));

        if (strncmp(url, "tcp://", strlen("tcp://")) == 0)
            snprintf(daemon->tcp, sizeof daemon->tcp, "%s", url);
    }
    snprintf(daemon->engine_name, sizeof daemon->engine_name, "%s",
             rd_json_string(rd_json_member(status, "engine", json_type_object), "name", "?"));
    json_object_put(status);
    return 0;
}

static int spawn(struct chaos_daemon *daemon, const char *backend, struct rd_error *err)
{
    char config[PATH_MAX], state[64], log_path[64];
    const char *argv[] = {"ringd",       "--backend", backend,    "--config",  config,
                          "--state-dir", state,       "--listen", daemon->tcp, NULL};
    int log, status;

    snprintf(state, sizeof state, "%s/state", daemon->directory);
    snprintf(log_path, sizeof log_path, "%s/ringd.log", daemon->directory);
    if (rd_installed_path(config, KERNELS "/ringd.yaml", err))
        return err->status;
    log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0)
        return rd_fail_errno(err, "cannot make %s", log_path);
    status = bench_spawn(&daemon->broker, argv, log, log, -1, err);
    close(log);
    return status ? status : await_serving(daemon, err);
}

int chaos_daemon_restart(struct chaos_daemon *daemon, struct rd_error *err)
{
    if (kill(-daemon->broker.pid, SIGKILL) < 0)
        return rd_fail_errno(err, "cannot kill the daemon");
    bench_finish(&daemon->broker, rd_now_ns() + PATIENCE_NS, &(struct rd_error){0});
    return spawn(daemon, daemon->engine_name, err);
}

int chaos_daemon_start(struct chaos_daemon *daemon, const char *backend,
                       const struct chaos_ledger *ledger, struct rd_error *err)
{
    char runtime[64];

    *daemon =
        (struct chaos_daemon){.directory = "/tmp/ringd-chaos-XXXXXX", .tcp = "tcp://127.0.0.1:0"};
    if (!mkdtemp(daemon->directory))
        return rd_fail_errno(err, "cannot make %s", daemon->directory);
    snprintf(runtime, sizeof runtime, "%s/run", daemon->directory);
    snprintf(daemon->ipc, sizeof daemon->ipc, "ipc://%s/%s", runtime, RD_CALL_SOCKET);
    setenv("RINGD_RUNTIME_DIR", runtime, 1);
    if (spawn(daemon, backend, err))
        return err->status;
    for (uint32_t store = 0; store < ledger->stores; store++)
        if (chaos_load(store, false, err) ||
            (store < ledger->forwarders && chaos_load(store, true, err)))
            return err->status;
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int chaos_daemon_stop(struct chaos_daemon *daemon, bool keep, struct rd_error *err)
{
    int status;

    if (bench_running(&daemon->broker))
        kill(daemon->broker.pid, SIGTERM);
    status = bench_finish(&daemon->broker, rd_now_ns() + PATIENCE_NS, err);
    if (keep || status)
        fprintf(stderr, "ringd-chaos: the daemon's log is kept in %s\n", daemon->directory);
    else
        nftw(daemon->directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return status;
}

unsigned chaos_descriptors(pid_t process)
{
    unsigned count = 0;
    char path[32];
    DIR *folder;

    snprintf(path, sizeof path, "/proc/%d/fd", (int)process);
    folder = opendir(path);
    if (!folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}
