/*
 * The daemon's listeners, and the owner of all that serves their connections. The loop's thread
 * only.
 */
#include "daemon/broker/net/server.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "daemon/broker/base/log.h"
#include "daemon/broker/base/string_list.h"

#define MAX_TICK_MS 1000
#define TICKS_PER_DEADLINE 10

/* ---- Settings ---- */

static void on_tick(uv_timer_t *timer)
{
    struct rd_server *server = RD_OWNER(timer, struct rd_server, tick);

    rd_connections_expire(&server->connections);
    rd_heap_trim(&server->heap,
                 rd_quotas_used(server->connections.handshakes.quotas, RD_REQUEST_BYTES) +
                     rd_quotas_used(server->connections.handshakes.quotas, RD_REPLY_BYTES));
}

static void set_tick(struct rd_server *server, const struct rd_limits *limits)
{
    uint32_t shortest =
        limits->handshake_ms < limits->message_ms ? limits->handshake_ms : limits->message_ms;
    uint32_t ms = shortest / TICKS_PER_DEADLINE + 1;

    ms = ms < MAX_TICK_MS ? ms : MAX_TICK_MS;
    uv_timer_start(&server->tick, on_tick, ms, ms);
}

static void apply(struct rd_server *server, const struct rd_config *config)
{
    const struct rd_limits *limits = &config->limits;

    rd_connections_configure(&server->connections, limits, config->tls);
    rd_subscribers_set_room(&server->subscribers, limits->event_bytes);
    rd_request_budget_review(&server->callers.budget);
    set_tick(server, limits);
}

int rd_server_configure(struct rd_server *server, const struct rd_config *config,
                        struct rd_error *err)
{
    if (rd_http_listen(&server->http, config->metrics.url, err))
        return err->status;
    apply(server, config);
    return 0;
}

/* ---- Listeners ---- */

/* Returns the address with the port that it really has, or NULL. */
static const char *add_listener(struct rd_server *server, const char *url, mode_t mode,
                                rd_accept_fn *accepted, void *context, struct rd_error *err)
{
    struct rd_listener *listener =
        rd_listener_open(server->connections.loop, url, SOCK_STREAM, mode, accepted, context, err);

    if (!listener)
        return NULL;
    SLIST_INSERT_HEAD(&server->listeners, listener, link);
    rd_listener_start(listener);
    return listener->url;
}

static int listen_for_calls(struct rd_server *server, const char *url, struct rd_error *err)
{
    if (!(url = add_listener(server, url, RD_PUBLIC_SOCKET_MODE, rd_callers_accept,
                             &server->callers, err)))
        return err->status;
    json_object_array_add(server->call_urls, json_object_new_string(url));
    return 0;
}

static int listen_for_events(struct rd_server *server, const char *url,
                             const struct rd_buffer *prefixes, struct rd_error *err)
{
    struct rd_export *export = &server->exports[json_object_array_length(server->events_report)];
    json_object *entry, *topics;

    *export = (struct rd_export){&server->subscribers, prefixes};
    if (!(url =
              add_listener(server, url, RD_PUBLIC_SOCKET_MODE, rd_subscribers_accept, export, err)))
        return err->status;
    entry = json_object_new_object();
    topics = json_object_new_array();
    RD_EACH_STRING (prefix, prefixes)
        json_object_array_add(topics, json_object_new_string(prefix));
    rd_json_set_string(entry, "url", url);
    json_object_object_add(entry, "topics", topics);
    json_object_array_add(server->events_report, entry);
    rd_log("events on %s", url);
    return 0;
}

static int listen_on_all(struct rd_server *server, const struct rd_config *config,
                         const struct rd_runtime *runtime, struct rd_error *err)
{
    const struct rd_events_config *events = &config->events;

    if (!add_listener(server, runtime->admin.url, RD_ADMIN_SOCKET_MODE, rd_callers_accept_admin,
                      &server->callers, err) ||
        listen_for_calls(server, runtime->call.url, err))
        return err->status;
    RD_EACH_STRING (url, &config->listen)
        if (listen_for_calls(server, url, err))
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
    server->http.admin = admin;
    server->callers.connections = &server->connections;
    server->callers.max_message_bytes = config->limits.message_bytes;
    server->http.handshakes = &server->connections.handshakes;
    rd_background_timer_init(batches->loop, &server->tick);
    rd_request_budget_init(&server->callers.budget, batches->loop, peers->quotas);
    rd_subscribers_open(&server->subscribers, &server->connections, batches->topics);
    if (rd_connections_open(&server->connections, err))
        return err->status;
    server->call_urls = json_object_new_array();
    server->events_report = json_object_new_array();
    server->exports = calloc(config->events.listener_count + 1, sizeof *server->exports);
    if (!server->call_urls || !server->events_report || !server->exports)
        return rd_fail_errno(err, "cannot open the sockets");
    apply(server, config);
    return listen_on_all(server, config, runtime, err);
}

void rd_server_close(struct rd_server *server)
{
    struct rd_listener *listener;

    if (!server->is_open)
        return;
    rd_http_close(&server->http);
    while ((listener = SLIST_FIRST(&server->listeners))) {
        SLIST_REMOVE_HEAD(&server->listeners, link);
        rd_listener_close(listener);
    }
    rd_subscribers_close(&server->subscribers);
    rd_connections_close(&server->connections);
    uv_timer_stop(&server->tick);
    free(server->exports);
    json_object_put(server->call_urls);
    json_object_put(server->events_report);
}

/* ---- Reports ---- */

struct rd_net_status rd_server_status(struct rd_server *server)
{
    const struct rd_credentials *credentials = server->connections.credentials;

    return (struct rd_net_status){
        .listeners = server->call_urls,
        .events = server->events_report,
        .metrics_url = server->http.server ? server->http.url : NULL,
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
