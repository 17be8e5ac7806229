/*
 * Starts an MPS control daemon of the benchmark's own, and ends it. No setting of the GPU changes.
 */
#include "tests/bench/mps.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "tests/bench/daemon.h"
#include "tests/bench/group.h"

#define CONTROL "nvidia-cuda-mps-control"
#define PIPES "CUDA_MPS_PIPE_DIRECTORY"
#define WAIT_NS (20 * RD_SECOND)

void bench_leave_mps(void)
{
    setenv(PIPES, "/dev/null", 1);
}

static int start(struct bench_process *control, const char *directory, struct rd_error *err)
{
    const char *argv[] = {CONTROL, "-f", NULL};
    uint64_t deadline_ns = rd_now_ns() + WAIT_NS;
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/mps", directory);
    if (mkdir(path, 0700) || setenv(PIPES, path, 1) || setenv("CUDA_MPS_LOG_DIRECTORY", path, 1))
        return rd_fail_errno(err, "%s", path);

    int nowhere =
        open("/dev/null", O_WRONLY | O_CLOEXEC); /* it logs each client's coming and going */
    int status = bench_spawn_tool(control, argv, nowhere, nowhere, -1, err);

    close(nowhere);
    if (status)
        return status;
    snprintf(path, sizeof path, "%s/mps/control", directory);
    while (access(path, F_OK) != 0) {
        if (!bench_running(control) || rd_now_ns() > deadline_ns)
            return rd_fail(err, BENCH_SKIP, "cannot run " CONTROL " from $PATH");
        bench_sleep(10 * RD_MS);
    }
    return RINGD_OK;
}

/* A `quit` ends the daemon's server too, which a signal might not. */
static void stop(struct bench_process *control)
{
    const char *argv[] = {"sh", "-c", "echo quit | " CONTROL, NULL};
    struct bench_process quit;
    struct rd_error ignored;

    if (bench_running(control) && !bench_spawn_tool(&quit, argv, STDERR_FILENO, -1, -1, &ignored))
        bench_finish(&quit, rd_now_ns() + WAIT_NS, &ignored);
    if (control->pid)
        bench_finish(control, rd_now_ns() + WAIT_NS, &ignored);
    bench_leave_mps();
}

int bench_under_mps(const struct bench_trial *trial, const struct bench_daemon *daemon,
                    const char *address, struct bench_result *result, struct rd_error *err)
{
    struct bench_process control = {0};
    struct bench_group group;
    int status = start(&control, daemon->directory, err);

    if (!status) {
        status = bench_group_start(&group, &trial->timed, NULL, address, BENCH_RUN_MS, err);
        status = bench_group_finish(&group, result, err) ? err->status : status;
    }
    stop(&control);
    return status;
}
