/* Baselines under NVIDIA's Multi-Process Service, which lets several processes share a context. */
#ifndef BENCH_MPS_H
#define BENCH_MPS_H

#include "tests/bench/plan.h"

/* Keeps the processes that start from now on out of any MPS that the machine runs. */
void bench_leave_mps(void);

/*
 * For a trial's `drive`. Runs the timed group as clients of an MPS daemon that lasts just as long.
 */
bench_drive bench_under_mps;

#endif
