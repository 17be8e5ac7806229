/* The daemon's part in a NATS cluster: what it offers there, and when. For the loop's thread. */
#ifndef RD_BROKER_NET_NATS_BRIDGE_H
#define RD_BROKER_NET_NATS_BRIDGE_H

#include <json-c/json.h>

#include "daemon/broker/calls/batch.h"
#include "daemon/broker/calls/peers.h"
#include "daemon/broker/config/nats_config.h"
#include "daemon/broker/manage/supervisor.h"
#include "daemon/broker/net/nats/calls.h"
#include "daemon/broker/net/nats/client.h"
#include "daemon/broker/net/nats/mirror.h"
#include "daemon/broker/net/server.h"

struct rd_nats_bridge {
    struct rd_supervisor *supervisor;
    struct rd_call_batches *batches;

    const struct rd_nats_config *config;
    bool serving, started, leaving;
    uv_prepare_t watcher;
    uint64_t offered; /* the digest that the subscriptions were chosen by */
    bool abandoned;   /* its threads did not stop, so its memory must stay until the exit */

    struct rd_nats_client client;
    struct rd_nats_calls calls;
    struct rd_nats_mirror mirror;
};

void rd_nats_bridge_init(struct rd_nats_bridge *bridge, struct rd_supervisor *supervisor,
                         struct rd_call_batches *batches, struct rd_peers *peers);

/* At the start and at each reload. Borrowed until the next call; NULL is no section. */
void rd_nats_set(struct rd_nats_bridge *bridge, const struct rd_nats_config *config);

/* Once the daemon serves. No server need be up. */
void rd_nats_start(struct rd_nats_bridge *bridge);

/* The first step of a stop. Messages that are on their way are still served. */
void rd_nats_leave(struct rd_nats_bridge *bridge);

/* Adds what a stop has to wait for. */
void rd_nats_add_load(struct rd_nats_bridge *bridge, struct rd_server_load *load);

/* Once refusing, with nothing running; before rd_server_close(). */
void rd_nats_close(struct rd_nats_bridge *bridge);

/* {name, server, trouble}, for the caller to put; NULL without a section. */
json_object *rd_nats_report(struct rd_nats_bridge *bridge);

#endif
