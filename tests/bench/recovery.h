/* How long a fault keeps other callers waiting, and its baseline. Each is a trial's `inspect`. */
#ifndef BENCH_RECOVERY_H
#define BENCH_RECOVERY_H

#include "tests/bench/rig.h"

/* With kernels/fragile.yaml. Stops the daemon, as one that has seen a fault is slower. */
int bench_time_recovery(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_time_undoing(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

/* With no daemon. */
int bench_time_bare_start(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

#endif
