/* Latency against offered load. */
#ifndef BENCH_SWEEP_H
#define BENCH_SWEEP_H

#include "tests/bench/plan.h"

/*
 * For a trial's `drive`, with a BENCH_STREAM as the timed group. Finds its rate at saturation, and
 * then offers shares of that on a schedule. The trial's own percentiles are those at half.
 */
bench_drive bench_sweep;

#endif
