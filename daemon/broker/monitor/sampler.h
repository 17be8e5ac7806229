/*
 * Brings the tallies up to date from the engine, when somebody asks and never otherwise. The
 * loop's thread only.
 */
#ifndef RD_SAMPLER_H
#define RD_SAMPLER_H

#include "daemon/abi/shared_stats.h"
#include "daemon/broker/loop.h"

int rd_sampler_open(struct rd_error *err);

/* Runs those that wait. Safe if it was never opened. */
void rd_sampler_close(void);

/* The memory for an engine's RD_STATS_FD, and the same as it is mapped here. */
int rd_sampler_fd(void);
const struct rd_shared_stats *rd_sampler_stats(void);

/*
 * Posts `task` once every kernel has been sampled. If the engine is dead or busy, that is soon all
 * the same, and the tallies are as they were.
 */
void rd_sampler_refresh(struct rd_task *task);

/* When the last whole round began; at first, when the daemon did. */
uint64_t rd_sampler_fresh_ns(void);

/* Takes in the engine's last sample, such as the one that it leaves of a kernel that it unloads. */
void rd_sampler_collect(void);

#endif
