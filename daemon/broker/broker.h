/*
 * The broker: one object that embeds every part of the daemon, and runs them from start to exit.
 * For the main thread, which becomes the loop's.
 *
 * Every part starts zeroed, and is given pointers to the parts that it uses, all of which are in
 * its own layer or below. Where a part needs a higher one, it has a callback that broker.c fills
 * in.
 */
#ifndef RD_BROKER_BROKER_H
#define RD_BROKER_BROKER_H

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/admin/health.h"
#include "daemon/broker/admin/reload.h"
#include "daemon/broker/admin/systemd.h"
#include "daemon/broker/auth/acl.h"
#include "daemon/broker/auth/lane_grant.h"
#include "daemon/broker/auth/quota.h"
#include "daemon/broker/base/completion.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/runtime_dir.h"
#include "daemon/broker/base/state_dir.h"
#include "daemon/broker/calls/batch.h"
#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/calls/peers.h"
#include "daemon/broker/calls/subscriptions.h"
#include "daemon/broker/config/config.h"
#include "daemon/broker/engine/compile.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/events/event_reader.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/manage/load.h"
#include "daemon/broker/manage/snapshots.h"
#include "daemon/broker/manage/supervisor.h"
#include "daemon/broker/manage/transfer.h"
#include "daemon/broker/net/attach.h"
#include "daemon/broker/net/nats/bridge.h"
#include "daemon/broker/net/server.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/route_check.h"
#include "daemon/broker/registry/sampler.h"
#include "daemon/broker/registry/store.h"

#define RD_BROKER_SIGNALS 3

enum rd_stage {
    RD_STAGE_STARTING, /* callers can connect, and wait */
    RD_STAGE_SERVING,
    RD_STAGE_DRAINING,  /* new work is refused, and batches in flight have limits.drain_ms */
    RD_STAGE_HALTING,   /* the engine stops every kernel between messages, and saves */
    RD_STAGE_FLUSHING,  /* the lanes have ended, so every batch gets its outcomes and leaves */
    RD_STAGE_LINGERING, /* closing a TCP socket with input unread would drop its last replies */
};

struct rd_broker {
    const struct rd_config *settings;
    struct rd_runtime runtime;
    uv_signal_t signals[RD_BROKER_SIGNALS];
    uv_timer_t ticker;
    enum rd_stage stage;
    struct rd_stopwatch stage_time;
    uint64_t stage_limit_ms;
    int exit_status;
    struct rd_command stop;
    struct rd_completion starter; /* of the loads at the start, or of --check */

    /* The parts, from the lowest layer up. */
    struct rd_loop loop;
    struct rd_state_dir state_dir;
    struct rd_acl acl;
    struct rd_quotas quotas;
    struct rd_lane_grants grants;
    struct rd_engine_proxy engine;
    struct rd_compile_queue compiler;
    struct rd_registry registry;
    struct rd_kernel_store store;
    struct rd_route_checker checker;
    struct rd_sampler sampler;
    struct rd_topics topics;
    struct rd_event_ring_reader reader;
    struct rd_peers peers;
    struct rd_lane_table lane_table;
    struct rd_kernel_subscriptions subscriptions;
    struct rd_call_batches batches;
    struct rd_supervisor supervisor;
    struct rd_snapshotter snapshotter;
    struct rd_transfers transfers;
    struct rd_loader loader;
    struct rd_systemd systemd;
    struct rd_health health;
    struct rd_reloader reloader;
    struct rd_admin admin;
    struct rd_server server;
    struct rd_attach_server attach;
    struct rd_nats_bridge bridge;
};

/* Makes and connects the parts, but starts nothing. NULL on failure. Both must outlive it. */
struct rd_broker *rd_broker_new(const struct rd_flags *flags, const struct rd_config *config,
                                struct rd_error *err);

/*
 * Serves until SIGTERM or SIGINT, or a failure, which it logs. With `check_only` it only logs
 * whatever in the directories, manifests or snapshots would spoil a start. Then it frees the
 * broker, and returns the exit status.
 */
int rd_broker_run(struct rd_broker *broker, bool check_only);

#endif
