/* The daemon's listeners, and the owner of all that serves their connections. */
#include "daemon/broker/net/server.h"

#include <stdlib.h>

#include "daemon/broker/calls/exchange.h"
#include "daemon/broker/calls/screen.h"
#include "daemon/broker/guard/access.h"
#include "daemon/broker/guard/leases.h"
#include "daemon/broker/kernels/compile.h"
#include "daemon/broker/log.h"
#include "daemon/broker/net/callers.h"
#include "daemon/broker/net/heap_trim.h"
#include "daemon/broker/net/http.h"
#include "proto/base/json.h"

#define MAX_TICK_MS 1000
#define TICKS_PER_DEADLINE 10

static struct {
    bool is_open;
    SLIST_HEAD(, rd_listener) listeners;
    json_object *call_urls, *events_report;
    struct rd_export *exports; /* one for each events listener */
    struct rd_connections connections;
    struct rd_callers callers;
    struct rd_subscribers subscribers;
    struct rd_http http;
    struct rd_heap_trim heap;
    uv_timer_t tick;
} server;

/* ---- Settings ---- */

static void on_tick(uv_timer_t *timer)
{
    (void)timer;
    rd_connections_expire(&server.connections);
    rd_heap_trim(&server.heap,
                 rd_accounts_used(RD_REQUEST_BYTES) + rd_accounts_used(RD_REPLY_BYTES));
}

static void set_tick(const struct rd_limits *limits)
{
    uint32_t shortest =
        limits->handshake_ms < limits->message_ms ? limits->handshake_ms : limits->message_ms;
    uint32_t ms = shortest / TICKS_PER_DEADLINE + 1;

    ms = ms < MAX_TICK_MS ? ms : MAX_TICK_MS;
    uv_timer_start(&server.tick, on_tick, ms, ms);
}

static void apply(const struct rd_config *config)
{
    const struct rd_limits *limits = &config->limits;

    rd_compile_set_limits(limits);
    rd_topics_set_limit(limits->topics);
    rd_peers_set_limits(limits);
    rd_screen_set_limits(limits);
    rd_resends_set_limits(limits);
    rd_access_set(config->access);
    rd_leases_review();
    rd_connections_configure(&server.connections, limits, config->tls);
    rd_subscribers_set_room(&server.subscribers, limits->event_bytes);
    rd_request_budget_review(&server.callers.budget);
    set_tick(limits);
}

int rd_server_configure(const struct rd_config *config, struct rd_error *err)
{
    if (rd_http_listen(&server.http, &config->metrics, err))
        return err->status;
    apply(config);
    return 0;
}

/* ---- Listeners ---- */

/* Returns the address with the port that it really has, or NULL. */
static const char *add_listener(const char *url, mode_t mode, rd_accept_fn *accepted, void *context,
                                struct rd_error *err)
{
    struct rd_listener *listener = rd_listener_open(url, mode, accepted, context, err);

    if (!listener)
        return NULL;
    SLIST_INSERT_HEAD(&server.listeners, listener, link);
    return listener->url;
}

static int listen_for_calls(const char *url, struct rd_error *err)
{
    if (!(url = add_listener(url, RD_PUBLIC_SOCKET_MODE, rd_callers_accept, &server.callers, err)))
        return err->status;
    json_object_array_add(server.call_urls, json_object_new_string(url));
    return 0;
}

static int listen_for_events(const char *url, const struct rd_buffer *prefixes,
                             struct rd_error *err)
{
    struct rd_export *export = &server.exports[json_object_array_length(server.events_report)];
    json_object *entry, *topics;

    *export = (struct rd_export){&server.subscribers, prefixes};
    if (!(url = add_listener(url, RD_PUBLIC_SOCKET_MODE, rd_subscribers_accept, export, err)))
        return err->status;
    entry = json_object_new_object();
    topics = json_object_new_array();
    for (size_t at = 0; at < prefixes->len; at += strlen((char *)prefixes->data + at) + 1)
        json_object_array_add(topics, json_object_new_string((char *)prefixes->data + at));
    rd_json_set_string(entry, "url", url);
    json_object_object_add(entry, "topics", topics);
    json_object_array_add(server.events_report, entry);
    rd_log("events on %s", url);
    return 0;
}

static int listen_on_all(const struct rd_config *config, const struct rd_runtime *runtime,
                         struct rd_error *err)
{
    const struct rd_events_config *events = &config->events;

    if (!add_listener(runtime->admin.url, RD_ADMIN_SOCKET_MODE, rd_callers_accept_admin,
                      &server.callers, err) ||
        listen_for_calls(runtime->call.url, err))
        return err->status;
    for (size_t i = 0; i < config->listen.count; i++)
        if (listen_for_calls(config->listen.item[i], err))
            return err->status;
    if (listen_for_events(runtime->events.url, &events->local_topics, err))
        return err->status;
    for (size_t i = 0; i < events->outlet_count; i++)
        if (listen_for_events(events->outlet[i].url, &events->outlet[i].topics, err))
            return err->status;
    return 0;
}

/* ---- Starting and stopping ---- */

int rd_server_open(const struct rd_config *config, const struct rd_runtime *runtime,
                   struct rd_error *err)
{
    server.is_open = true;
    server.callers.connections = &server.connections;
    server.callers.max_message_bytes = config->limits.message_bytes;
    server.http.handshakes = &server.connections.handshakes;
    uv_timer_init(uv_default_loop(), &server.tick);
    rd_request_budget_init(&server.callers.budget);
    rd_subscribers_open(&server.subscribers, &server.connections);
    rd_exchanges_open();
    if (rd_connections_open(&server.connections, err))
        return err->status;
    server.call_urls = json_object_new_array();
    server.events_report = json_object_new_array();
    server.exports = calloc(config->events.outlet_count + 1, sizeof *server.exports);
    if (!server.call_urls || !server.events_report || !server.exports)
        return rd_fail_errno(err, "cannot open the sockets");
    apply(config);
    return listen_on_all(config, runtime, err);
}

void rd_server_start(void)
{
    rd_request_budget_start(&server.callers.budget);
}

void rd_server_refuse(void)
{
    server.callers.refusing = true;
}

void rd_server_close(void)
{
    struct rd_listener *listener;

    if (!server.is_open)
        return;
    rd_http_close(&server.http);
    while ((listener = SLIST_FIRST(&server.listeners))) {
        SLIST_REMOVE_HEAD(&server.listeners, link);
        rd_listener_close(listener);
    }
    rd_subscribers_close(&server.subscribers);
    rd_connections_close(&server.connections);
    uv_close((uv_handle_t *)&server.tick, NULL);
    free(server.exports);
    json_object_put(server.call_urls);
    json_object_put(server.events_report);
    rd_exchanges_close();
    rd_leases_close();
    rd_access_set(NULL);
}

/* ---- Reports ---- */

json_object *rd_server_listeners(void)
{
    return server.call_urls;
}

json_object *rd_server_events_listeners(void)
{
    return server.events_report;
}

const char *rd_server_metrics_url(void)
{
    return server.http.server ? server.http.url : NULL;
}

time_t rd_server_tls_expiry(void)
{
    const struct rd_credentials *credentials = server.connections.credentials;

    return credentials ? rd_credentials_expiry(credentials) : 0;
}

struct rd_subscribers_counters rd_server_subscribers(void)
{
    return rd_subscribers_counters(&server.subscribers);
}

struct rd_server_load rd_server_load(void)
{
    /* In this order, as a reply counts as unsent before its message stops running. */
    unsigned running = server.callers.running;

    return (struct rd_server_load){running, server.callers.unsent, server.callers.count};
}
