/* What many callers cost the daemon. */
#ifndef BENCH_CROWD_H
#define BENCH_CROWD_H

#include "tests/bench/plan.h"

/*
 * For a trial's `drive`, on a fresh daemon. Beside the calls of the timed crew, which is one
 * process, gives the time that it took to open its queues, and what they added to the daemon.
 */
bench_drive bench_weigh_crowd;

#endif
