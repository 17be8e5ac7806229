/* The run's own ringd, in a directory of its own, and what the system says of it. */
#ifndef CHAOS_DAEMON_H
#define CHAOS_DAEMON_H

#include "tests/bench/process.h"
#include "tests/chaos/ledger.h"

struct chaos_daemon {
    struct bench_process broker;
    char directory[32];
    char ipc[96], tcp[96];
    char engine_name[16];
};

struct chaos_status {
    pid_t engine;
    uint64_t restarts;
    uint64_t lanes;     /* callers', over all kernels */
    uint64_t evictions; /* over all kernels and engines */
};

/* Starts it and loads its kernels. Call chaos_daemon_stop() whatever this returns. */
int chaos_daemon_start(struct chaos_daemon *daemon, const char *backend,
                       const struct chaos_ledger *ledger, struct rd_error *err);

/* Kills all of its processes at once, and starts it again on the same addresses. */
int chaos_daemon_restart(struct chaos_daemon *daemon, struct rd_error *err);

/*
 * Fails unless it exits with status 0. The directory, with the log, goes unless it is to be kept.
 */
int chaos_daemon_stop(struct chaos_daemon *daemon, bool keep, struct rd_error *err);

/* Any process of the run. Both outlast the deaths of engines. */
int chaos_load(uint32_t store, bool forwarder, struct rd_error *err);
int chaos_status(struct chaos_status *status, struct rd_error *err);

/* How much of the device's memory is in use, by any program. */
int chaos_device_bytes(uint64_t *used, struct rd_error *err);

unsigned chaos_descriptors(pid_t process);

#endif
