/* Messages between kernels: a chain of forwards, many actors, and a kernel's events. */
#ifndef BENCH_MESSAGING_H
#define BENCH_MESSAGING_H

#include "tests/bench/plan.h"
#include "tests/bench/worker.h"

/* Loads a chain of the job's `depth` stages. Its p50 is what each adds to a chain of one. */
bench_drive bench_measure_stages;

/* The worker for BENCH_CHAIN, BENCH_SWARM and BENCH_TICKER. */
int bench_messaging_client(struct bench_worker *worker);

#endif
