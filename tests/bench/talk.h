/* Kernels that talk: a chain of forwards, a swarm of actors, and a kernel's events. */
#ifndef BENCH_TALK_H
#define BENCH_TALK_H

#include "tests/bench/plan.h"
#include "tests/bench/worker.h"

/* Loads a chain of the job's `depth` stages. Its p50 is what each adds to a chain of one. */
bench_drive bench_weigh_stages;

/* The worker for BENCH_CHAIN, BENCH_SWARM and BENCH_TICKER. */
int bench_talk(struct bench_worker *worker);

#endif
