/* The ringd under test, started for the benchmark and driven through ringctl. */
#ifndef BENCH_DAEMON_H
#define BENCH_DAEMON_H

#include <limits.h>

#include "tests/bench/process.h"
#include "tests/bench/shared.h"

#define BENCH_MODELS "models"
#define BENCH_MANY "many" /* see many_kernels.h */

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
    uint64_t lanes;         /* callers', over all kernels */
    uint64_t journal_bytes; /* written in all */
};

/*
 * For "echo", starts a daemon as it comes, with its built-in kernels. For BENCH_MODELS or
 * BENCH_MANY, starts one with no kernels, and for any other name one that serves only
 * kernels/NAME.yaml. Call bench_daemon_stop() whatever this returns.
 */
int bench_daemon_start(struct bench_daemon *daemon, const char *kernel, struct rd_error *err);

/* Starts one on the state that the last has left, and loads nothing. The same holds. */
int bench_daemon_restart(struct bench_daemon *daemon, const char *kernel, struct rd_error *err);

/* Whether a daemon for `kernel`, which may be NULL, has echo and takes models. */
bool bench_takes_models(const char *kernel);

/* Where kernels/NAME.yaml is. */
int bench_manifest_path(char path[PATH_MAX], const char *name, struct rd_error *err);

/* Reads its status. Fails if its engine has been restarted, which would spoil any figure. */
int bench_daemon_status(struct bench_daemon *daemon, struct rd_error *err);

/* Runs ringctl, which argv[0] names. Unless it is NULL, `peak_bytes` takes its peak memory. */
int bench_ringctl(const char *const *argv, uint64_t *peak_bytes, struct rd_error *err);

/* How much of the device's memory is in use, by any program. */
int bench_device_mib(double *used, struct rd_error *err);

void bench_daemon_show_log(const struct bench_daemon *daemon);

int bench_unload(const char *kernel, struct rd_error *err);

/* Returns once its engine has gone too, so that the GPU is free. */
void bench_daemon_stop(struct bench_daemon *daemon, bool show_log);

#endif
