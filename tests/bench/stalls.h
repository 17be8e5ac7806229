/* How long a writer is kept waiting by what an operator does. Each needs kernels/hoard.yaml. */
#ifndef BENCH_STALLS_H
#define BENCH_STALLS_H

#include "tests/bench/plan.h"

/* The longest wait for a write during a snapshot; and the time that the snapshot takes in all. */
int bench_snapshot_wait(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_snapshot_time(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

/* The longest wait for a write while another kernel is replaced. */
int bench_reload_wait(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

#endif
