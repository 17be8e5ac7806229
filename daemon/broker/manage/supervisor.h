/*
 * Keeps an engine running. The loop's thread only.
 *
 * A fault is an engine's death by a handler's crash or hang, as against a kill. The spare is the
 * next engine's process, started ahead of need. Recovery gives a new engine what the dead one had:
 * the broker holds all of that by descriptor.
 *
 * When an engine's process has ended, the spare takes over, and these go ahead of all other
 * commands:
 * 1. RD_OP_LOAD for each kernel, with its image and its memory. After a fault, each on_launch hook
 *    is tried here, and a kernel whose hook faults is paused.
 * 2. RD_OP_ATTRIBUTE_FAULT: the engine reads which requests were running, and answers with an
 *    attribution, on which fault_policy.h acts.
 * 3. RD_OP_PAUSE, if that attribution quarantined a kernel.
 * 4. RD_OP_ATTACH for each lane.
 * 5. RD_OP_START, after which a new spare is started.
 * The first engine takes the same steps, with no kernels. If an engine dies before step 5 it is
 * tried again a few times, and then the daemon fails. With backend `auto`, a first engine that
 * finds no GPU is replaced by the CPU engine.
 */
#ifndef RD_BROKER_MANAGE_SUPERVISOR_H
#define RD_BROKER_MANAGE_SUPERVISOR_H

#include "daemon/broker/config/config.h"
#include "daemon/broker/engine/compile.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/events/event_reader.h"
#include "daemon/broker/manage/fault_policy.h"
#include "daemon/broker/registry/registry.h"

struct rd_supervisor;

struct rd_supervisor_events {
    void (*ready)(struct rd_supervisor *supervisor); /* the first engine takes kernels */
    void (*failed)(struct rd_supervisor *supervisor,
                   const struct rd_error *err); /* no engine will start */
};

#define RD_REMEMBERED_DEATHS 5

/*
 * The one command that takes each step of a recovery in turn.
 */
struct rd_recovery {
    struct rd_command command;
    enum rd_engine_op op;
    uint32_t kernel;
    uint32_t lane;
    bool trying_hook; /* of that kernel, which is then to blame for a fault */
};

struct rd_supervisor {
    struct rd_engine_proxy *engine;
    struct rd_registry *registry;
    struct rd_event_ring_reader *reader;

    const struct rd_supervisor_events *observer;
    struct rd_engine_target target; /* what the engine is, once it is ready */
    char program[PATH_MAX];
    bool may_fall_back, ready, stopped;
    bool halted; /* set by the owner: later engines run no messages, but only save */
    uint64_t deaths, died_ns[RD_REMEMBERED_DEATHS]; /* a ring of the latest */
    unsigned engines, failed_tries;
    bool after_fault; /* of the last engine that ran kernels */
    /* Of the present engine. */
    struct rd_recovery recovery;
    struct rd_error trouble;
    bool started;
    bool serving; /* false from an engine's death until the next has started the kernels */
    uv_timer_t retry;

    struct rd_fault_policy policy;
};

void rd_supervisor_init(struct rd_supervisor *supervisor, struct rd_engine_proxy *engine,
                        struct rd_registry *registry, struct rd_event_ring_reader *reader);

void rd_supervisor_start(struct rd_supervisor *supervisor, enum rd_backend backend,
                         const struct rd_supervisor_events *events);

/* Starts no more engines. The one that is there stays until rd_engine_close. */
void rd_supervisor_stop(struct rd_supervisor *supervisor);

/* Engines that were started in place of another. */
unsigned rd_supervisor_restarts(struct rd_supervisor *supervisor);

#endif
