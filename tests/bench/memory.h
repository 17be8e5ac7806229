/* What the models cost in memory. */
#ifndef BENCH_MEMORY_H
#define BENCH_MEMORY_H

#include "tests/bench/rig.h"

/* In use on all the machine's GPUs, by nvidia-smi; NAN if that fails. */
double bench_gpu_mib(void);

/* The size of the arrays of the models whose names match a pattern. */
double bench_arrays_mib(const struct bench_rig *rig, const char *models);

/* For a trial's `inspect`. The arrays are those of the files; working memory is beyond them. */
int bench_beyond_arrays(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_allowance(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_put_peaks(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

#endif
