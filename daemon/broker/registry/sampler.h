/*
 * Brings the counters up to date from the engine, when somebody asks and never otherwise. The
 * loop's thread only.
 */
#ifndef RD_BROKER_REGISTRY_SAMPLER_H
#define RD_BROKER_REGISTRY_SAMPLER_H

#include "daemon/abi/shared_stats.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/registry/registry.h"

struct rd_sampler {
    struct rd_loop *loop;
    struct rd_engine_proxy *engine;
    struct rd_registry *registry;

    struct rd_shared_stats *stats;
    int memfd; /* of `stats`: an engine's RD_STATS_FD */
    STAILQ_HEAD(, rd_task) waiting;
    uv_timer_t timeout;
    struct rd_command round;
    uint32_t next; /* the index that the round has come to */
    uint64_t began_ns;
    uint64_t fresh_ns; /* when the last whole round began; at first, when the daemon did */
};

int rd_sampler_open(struct rd_sampler *sampler, struct rd_loop *loop,
                    struct rd_engine_proxy *engine, struct rd_registry *registry,
                    struct rd_error *err);

/*
 * Posts `task` once every kernel has been sampled. If the engine is dead or busy, that is soon all
 * the same, and the counters are as they were.
 */
void rd_sampler_refresh(struct rd_sampler *sampler, struct rd_task *task);

/* Takes in the engine's last sample, such as the one that it leaves of a kernel that it unloads. */
void rd_sampler_collect(struct rd_sampler *sampler);

#endif
