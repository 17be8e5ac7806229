/* The ringd under test, started for the benchmark and driven through ringctl. */
#ifndef BENCH_DAEMON_H
#define BENCH_DAEMON_H

#include <limits.h>

#include "tests/bench/process.h"
#include "tests/bench/shared.h"

#define BENCH_MODELS "models"

struct bench_daemon {
    const char *backend;
    const char *directory; /* its runtime directory */

    struct bench_process broker;
    const char *kernel; /* what it was started for; NULL while it is stopped */
    int log;

    /* From its latest status. */
    char version[32];
    char engine[16];
    char device[128];
    char tcp[BENCH_ADDRESS_BYTES];
    char metrics[BENCH_ADDRESS_BYTES]; /* empty for "echo", which has no configuration */
    pid_t engine_pid;
    uint64_t launches; /* of `kernel` */
    bool parked;
};

/*
 * For "echo", starts a daemon as it comes, with its built-in kernels. For BENCH_MODELS, starts
 * one with no kernels, and for any other name one that serves only kernels/NAME.yaml. Call
 * bench_daemon_stop() whatever this returns.
 */
int bench_daemon_start(struct bench_daemon *daemon, const char *kernel, struct rd_error *err);

/* Where kernels/NAME.yaml is. */
int bench_manifest_path(char path[PATH_MAX], const char *name, struct rd_error *err);

/* Reads its status. Fails if its engine has been restarted, which would spoil any figure. */
int bench_daemon_status(struct bench_daemon *daemon, struct rd_error *err);

/* Runs ringctl, which argv[0] names. Unless it is NULL, `peak_bytes` takes its peak memory. */
int bench_ringctl(const char *const *argv, uint64_t *peak_bytes, struct rd_error *err);

int bench_unload(const char *kernel, struct rd_error *err);

/* Returns once its engine has gone too, so that the GPU is free. */
void bench_daemon_stop(struct bench_daemon *daemon, bool show_log);

#endif
