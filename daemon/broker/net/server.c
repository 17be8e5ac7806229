/*
 * The daemon's listeners, and the owner of all that serves their connections. The loop's thread
 * only.
 */
#include "daemon/broker/net/server.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "daemon/broker/base/address.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"
#include "daemon/broker/net/grpc/listener.h"

#define MAX_TICK_MS 1000
#define TICKS_PER_DEADLINE 10
#define RUNTIME_SOCKETS 3 /* for the admin, for calls and for events */

/* ---- Settings ---- */

static void on_tick(uv_timer_t *timer)
{
    struct rd_server *server = RD_OWNER(timer, struct rd_server, tick);

    rd_connections_expire(&server->connections);
    rd_clients_expire(&server->clients);
    rd_heap_trim(&server->heap,
                 rd_quotas_used(server->connections.handshakes.quotas, RD_REQUEST_BYTES) +
                     rd_quotas_used(server->connections.handshakes.quotas, RD_REPLY_BYTES));
}

int rd_server_configure(struct rd_server *server, const struct rd_config *config,
                        struct rd_error *err)
{
    const struct rd_limits *limits = &config->limits;
    uint32_t shortest_ms = MIN(limits->handshake_ms, limits->message_ms);
    uint32_t tick_ms = MIN(shortest_ms / TICKS_PER_DEADLINE + 1, MAX_TICK_MS);

    if (rd_monitor_listen(&server->monitor, config->metrics.url, err))
        return err->status;
    rd_connections_configure(&server->connections, limits, config->tls);
    rd_clients_configure(&server->clients, limits, config->tls);
    rd_subscribers_set_room(&server->subscribers, limits->event_bytes);
    rd_request_budget_review(&server->callers.budget);
    uv_timer_start(&server->tick, on_tick, tick_ms, tick_ms);
    return 0;
}

/* ---- Listeners ---- */

/* Opens the next of the listeners, as `like` says. NULL after a failure. */
static struct rd_listener *add_listener(struct rd_server *server, const char *url,
                                        const struct rd_listener *like, struct rd_error *err)
{
    struct rd_listener *listener = &server->listeners[server->listener_count++];

    *listener = *like;
    if (rd_listener_open(listener, server->connections.loop, url, SOCK_STREAM, err))
        return NULL;
    rd_listener_start(listener);
    return listener;
}

/* Returns the address with the port that it really has, or NULL. */
static const char *open_for_calls(struct rd_server *server, const char *url, bool is_admin,
                                  struct rd_error *err)
{
    struct rd_listener nng = {rd_callers_accept, &server->callers, .is_admin = is_admin};
    struct rd_listener grpc = {rd_grpc_accept, .context = &server->clients}, *opened;
    enum rd_wire_protocol protocol = rd_address_protocol(url);
    struct rd_http_listener *http;

    if (protocol == RD_SPEAKS_HTTP) {
        http = &server->http[server->http_count++];
        return rd_http_listen(http, &server->clients, url, err) ? NULL : http->url;
    }
    opened = add_listener(server, url, protocol == RD_SPEAKS_GRPC ? &grpc : &nng, err);
    return opened ? opened->url : NULL;
}

static int listen_for_calls(struct rd_server *server, const char *url, bool is_admin,
                            struct rd_error *err)
{
    const char *bound = open_for_calls(server, url, is_admin, err);

    if (bound && !is_admin)
        json_object_array_add(server->call_urls, json_object_new_string(bound));
    return bound ? 0 : err->status;
}

static int listen_for_events(struct rd_server *server, const char *url,
                             const struct rd_buffer *prefixes, struct rd_error *err)
{
    struct rd_listener *listener = add_listener(
        server, url,
        &(struct rd_listener){rd_subscribers_accept, &server->subscribers, .topics = prefixes},
        err);
    json_object *entry, *topics;

    if (!listener)
        return err->status;
    entry = json_object_new_object();
    topics = json_object_new_array();
    RD_EACH_STRING (prefix, prefixes)
        json_object_array_add(topics, json_object_new_string(prefix));
    rd_json_set_string(entry, "url", listener->url);
    json_object_object_add(entry, "topics", topics);
    json_object_array_add(server->events_report, entry);
    rd_log("events on %s", listener->url);
    return 0;
}

static int listen_on_all(struct rd_server *server, const struct rd_config *config,
                         const struct rd_runtime *runtime, struct rd_error *err)
{
    const struct rd_events_config *events = &config->events;
    size_t count = RUNTIME_SOCKETS + events->listener_count;

    RD_EACH_STRING (url, &config->listen)
        count++;
    server->listeners = calloc(count, sizeof *server->listeners);
    server->http = calloc(count, sizeof *server->http);
    server->call_urls = json_object_new_array();
    server->events_report = json_object_new_array();
    if (!server->listeners || !server->http || !server->call_urls || !server->events_report)
        return rd_fail_errno(err, "cannot open the sockets");
    if (listen_for_calls(server, runtime->admin.url, true, err) ||
        listen_for_calls(server, runtime->call.url, false, err))
        return err->status;
    RD_EACH_STRING (url, &config->listen)
        if (listen_for_calls(server, url, false, err))
            return err->status;
    if (listen_for_events(server, runtime->events.url, &events->local_topics, err))
        return err->status;
    for (size_t i = 0; i < events->listener_count; i++)
        if (listen_for_events(server, events->listener[i].url, &events->listener[i].topics, err))
            return err->status;
    return 0;
}

/* ---- Starting and stopping ---- */

int rd_server_open(struct rd_server *server, struct rd_call_batches *batches,
                   struct rd_peers *peers, struct rd_admin *admin, const struct rd_config *config,
                   const struct rd_runtime *runtime, struct rd_error *err)
{
    server->is_open = true;
    server->connections.loop = batches->loop;
    server->connections.handshakes.quotas = peers->quotas;
    server->callers.batches = batches;
    server->callers.peers = peers;
    server->callers.connections = &server->connections;
    server->callers.max_message_bytes = config->limits.message_bytes;
    server->clients.admin = admin;
    server->clients.callers = &server->callers;
    server->clients.handshakes = &server->connections.handshakes;
    server->monitor.clients = &server->clients;
    rd_clients_init(&server->clients);
    rd_background_timer_init(batches->loop, &server->tick);
    rd_request_budget_init(&server->callers.budget, batches->loop, peers->quotas);
    rd_subscribers_open(&server->subscribers, &server->connections, batches->topics);
    if (rd_connections_open(&server->connections, err))
        return err->status;
    /* Already now, as HTTP's threads start before the other limits are put in force. */
    rd_handshakes_set_limits(&server->connections.handshakes, &config->limits);
    rd_quotas_set_limits(peers->quotas, &config->limits);
    rd_peers_set_limits(peers, &config->limits);
    rd_clients_configure(&server->clients, &config->limits, config->tls);
    return listen_on_all(server, config, runtime, err);
}

void rd_server_close(struct rd_server *server)
{
    if (!server->is_open)
        return;
    rd_monitor_close(&server->monitor);
    for (size_t i = 0; i < server->http_count; i++)
        rd_http_stop(server->http[i].server);
    rd_clients_close(&server->clients);
    for (size_t i = 0; i < server->listener_count; i++)
        rd_listener_close(&server->listeners[i]);
    rd_subscribers_close(&server->subscribers);
    rd_connections_close(&server->connections);
    uv_timer_stop(&server->tick);
    json_object_put(server->call_urls);
    json_object_put(server->events_report);
}

void rd_server_free(struct rd_server *server)
{
    free(server->listeners);
    free(server->http);
}

/* ---- Reports ---- */

struct rd_net_status rd_server_status(struct rd_server *server)
{
    const struct rd_credentials *credentials = server->connections.credentials;

    return (struct rd_net_status){
        .listeners = server->call_urls,
        .events = server->events_report,
        .metrics_url = server->monitor.server ? server->monitor.url : NULL,
        .tls_expiry = credentials ? rd_credentials_expiry(credentials) : 0,
        .running = server->callers.running,
        .subscribers = rd_subscribers_counters(&server->subscribers),
    };
}

struct rd_server_load rd_server_load(struct rd_server *server)
{
    /* In this order, as a reply counts as unsent before its message stops running. */
    unsigned running = server->callers.running;

    return (struct rd_server_load){running, server->callers.unsent, server->callers.count};
}
