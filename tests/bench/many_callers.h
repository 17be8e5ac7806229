/* What many callers cost the daemon. */
#ifndef BENCH_MANY_CALLERS_H
#define BENCH_MANY_CALLERS_H

#include "tests/bench/plan.h"

/*
 * For a trial's `drive`, on a fresh daemon. Beside the calls of the timed group, which is one
 * process, gives the time that it took to open its queues, and what they added to the daemon.
 */
bench_drive bench_measure_many_callers;

#endif
