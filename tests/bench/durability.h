/* What durable writes cost, and the disk's own speed. Each is a trial's `inspect`. */
#ifndef BENCH_DURABILITY_H
#define BENCH_DURABILITY_H

#include "tests/bench/rig.h"

/* Over 4 KiB that a file has already, which is the quickest way. Needs no daemon. */
int bench_bare_sync(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

/* These load an index. What `disk` adds to an upsert of one row, when it has a million. */
int bench_lone_upsert(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);
int bench_bulk_upsert(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

/* Rows each second: under `memory`, or as the disk takes them if that is fewer. */
int bench_bulk_ceiling(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

/* With kernels/big_state.yaml. The MiB that a day of a write a second adds to the journal. */
int bench_day_of_writes(struct bench_rig *rig, struct bench_result *result, struct rd_error *err);

#endif
