/* What the answers to control messages and HTTP requests draw on. The loop's thread only. */
#ifndef RD_BROKER_ADMIN_ADMIN_H
#define RD_BROKER_ADMIN_ADMIN_H

#include "daemon/broker/admin/health.h"
#include "daemon/broker/admin/reload.h"
#include "daemon/broker/auth/acl.h"
#include "daemon/broker/calls/peers.h"
#include "daemon/broker/events/outbox.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/manage/load.h"
#include "daemon/broker/manage/supervisor.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/sampler.h"

/* What the listeners, which are a layer above, tell of themselves. All of it is borrowed. */
struct rd_net_status {
    json_object *listeners;  /* the URLs for calls, with the ports that they really have */
    json_object *events;     /* {url, topics} for each events listener */
    const char *metrics_url; /* or NULL */
    time_t tls_expiry;       /* of the daemon's certificate chain; 0 without one */
    unsigned running;        /* messages from sockets that have no reply yet */
    struct rd_subscribers_counters subscribers;
};

/* The owner fills it in. */
struct rd_admin {
    struct rd_registry *registry;
    struct rd_supervisor *supervisor;
    struct rd_loader *loader;
    struct rd_sampler *sampler;
    struct rd_peers *peers;
    struct rd_acl *acl;
    struct rd_topics *topics;
    struct rd_health *health;
    struct rd_reloader *reloader;
    uint64_t started_ns;
    time_t started_at;

    struct rd_net_status (*net_status)(struct rd_admin *admin);
    /* {name, server, trouble}, for the caller to put; NULL unless NATS is configured. */
    json_object *(*nats_status)(struct rd_admin *admin);
};

#endif
