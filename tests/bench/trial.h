/* Running one trial. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "tests/bench/rig.h"

/* After a failure the daemon is stopped, so that the next trial has a new one; see rig.h. */
void bench_run_trial(const struct bench_trial *trial, struct bench_rig *rig,
                     struct bench_result *result);

/* For a trial's `inspect`. */
int bench_broker_memory(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_idle_cpu(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_parked_cpu(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_check_relaunches(struct bench_rig *rig, struct bench_result *result,
                           struct rd_error *err);

#endif
