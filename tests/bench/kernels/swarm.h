/* A token's value after a hop is value * SWARM_TIMES + SWARM_PLUS. C and the GPU both read this. */
#ifndef BENCH_KERNELS_SWARM_H
#define BENCH_KERNELS_SWARM_H

#define SWARM_TIMES 1664525u
#define SWARM_PLUS 1013904223u

#endif
