/* Running one trial. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "tests/bench/daemon.h"
#include "tests/bench/plan.h"

/*
 * Starts, keeps or stops the daemon as the trial needs: two processes with kernels on one GPU take
 * turns, so nothing else is resident while it runs. After a failure nothing is left running.
 */
void bench_run_trial(const struct bench_trial *trial, struct bench_daemon *daemon,
                     struct bench_result *result);

/* For a trial's `inspect`. */
int bench_broker_memory(struct bench_daemon *daemon, struct bench_result *result,
                        struct rd_error *err);
int bench_idle_cpu(struct bench_daemon *daemon, struct bench_result *result, struct rd_error *err);
int bench_parked_cpu(struct bench_daemon *daemon, struct bench_result *result,
                     struct rd_error *err);
int bench_check_relaunches(struct bench_daemon *daemon, struct bench_result *result,
                           struct rd_error *err);

#endif
