/*
 * The daemon's listeners: for calls in each protocol, for the admin, for events and for metrics.
 * For the loop's thread.
 */
#ifndef RD_BROKER_NET_SERVER_H
#define RD_BROKER_NET_SERVER_H

#include <json-c/json.h>

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/base/runtime_dir.h"
#include "daemon/broker/calls/batch.h"
#include "daemon/broker/calls/peers.h"
#include "daemon/broker/config/config.h"
#include "daemon/broker/net/callers.h"
#include "daemon/broker/net/connection.h"
#include "daemon/broker/net/heap_trim.h"
#include "daemon/broker/net/http/api.h"
#include "daemon/broker/net/http/monitor.h"
#include "daemon/broker/net/subscribers.h"

struct rd_server {
    bool is_open;
    struct rd_listener *listeners;
    size_t listener_count;
    json_object *call_urls, *events_report;
    struct rd_connections connections;
    struct rd_callers callers;
    struct rd_subscribers subscribers;
    struct rd_clients clients;
    struct rd_monitor monitor;
    struct rd_http_listener *http;
    size_t http_count;
    struct rd_heap_trim heap;
    uv_timer_t tick;
};

/*
 * Listens; configure it before the loop turns. Callers can connect and send from now on, and are
 * read once the budget starts. `config` must last until the loop has ended.
 */
int rd_server_open(struct rd_server *server, struct rd_call_batches *batches,
                   struct rd_peers *peers, struct rd_admin *admin, const struct rd_config *config,
                   const struct rd_runtime *runtime, struct rd_error *err);

/* Puts metrics, limits and certificates in force. A failure changes none of them. */
int rd_server_configure(struct rd_server *server, const struct rd_config *config,
                        struct rd_error *err);

struct rd_net_status rd_server_status(struct rd_server *server);

struct rd_server_load {
    unsigned running; /* accepted messages that have no reply yet */
    unsigned unsent;  /* replies that wait for their connection */
    unsigned connections;
};

struct rd_server_load rd_server_load(struct rd_server *server);

/* Once refusing, with nothing running. Also undoes an open that failed, or never happened. */
void rd_server_close(struct rd_server *server);

/* Once the loop has ended. */
void rd_server_free(struct rd_server *server);

#endif
