/* How long a writer is kept waiting by what an operator does. */
#ifndef BENCH_STALLS_H
#define BENCH_STALLS_H

#include "tests/bench/plan.h"

/*
 * With kernels/big_state.yaml: the longest wait for a write during a snapshot, and its whole time.
 */
int bench_snapshot_wait(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_snapshot_time(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

/* The longest wait for a write while another kernel is replaced. It loads those two. */
int bench_reload_wait(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

#endif
