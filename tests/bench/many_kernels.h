/* The daemon with a thousand kernels: indexes, MLPs, and users' kernels of every scope. */
#ifndef BENCH_MANY_KERNELS_H
#define BENCH_MANY_KERNELS_H

#include "tests/bench/plan.h"

struct bench_many {
    struct rd_error failure; /* why they are not there; they are loaded only once in a run */
    double loading_s;
    double empty_mib; /* of the device's memory, in use before they came */
};

/* Draws the kernels and loads them, on a daemon that has just been started. */
int bench_load_many(struct bench_rig *rig, struct rd_error *err);

/* For a trial's `drive`: gives each process a lane to every kernel. */
bench_drive bench_call_many;

/* For a trial's `inspect`. */
int bench_many_loading(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_many_memory(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_many_restart(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

#endif
