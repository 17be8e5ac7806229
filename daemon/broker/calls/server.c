/*
 * The NNG sockets. Callbacks run on NNG's threads and never wait for anything, so two threads are
 * enough to be free of deadlock. The functions of server.h are for the loop's thread.
 *
 * The sockets are cooked REP, with a context and an aio for each message in flight: raw REP drops
 * replies, and does not survive many disconnects. A reply to a slow reader ties up its context, so
 * contexts are made as needed, and kept.
 */
#include "daemon/broker/calls/server.h"

#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>
#include <nng/supplemental/util/idhash.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/calls/exchange.h"
#include "daemon/broker/calls/pipes.h"
#include "daemon/broker/calls/screen.h"
#include "daemon/broker/events/events.h"
#include "daemon/broker/guard/access.h"
#include "daemon/broker/guard/gate.h"
#include "daemon/broker/guard/leases.h"
#include "daemon/broker/kernels/compile.h"

#define RECEIVERS 4 /* NNG takes them in turn, so more would only be colder in the cache */
#define KEPT_BUFFER_BYTES 4096

struct context {
    struct server *server;
    nng_ctx ctx;
    nng_aio *aio;
    nng_msg *request;
    size_t reply_bytes;
    bool accepted; /* a refusal never leaves its thread, so a stop need not wait for it */
    bool sending;
    struct rd_exchange exchange;
    SLIST_ENTRY(context) in_all, in_spare;
};

struct server {
    nng_socket socket;
    SLIST_HEAD(, context) all, spare;
    unsigned receivers;
};

static struct server callers, admin;
static json_object *listeners;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these, and both servers' lists */
static nng_id_map *peers;                                /* by pipe */
static struct rd_server_load load;
static bool refusing, closing;

/* ---- Contexts ---- */

static void on_aio(void *arg);
static void send_replies(struct rd_exchange *exchange);

/* With the lock. Counts a context as receiving, which its caller has to make true. */
static struct context *enlist(struct server *server)
{
    struct context *context = SLIST_FIRST(&server->spare);

    if (closing)
        return NULL;
    if (context) {
        SLIST_REMOVE_HEAD(&server->spare, in_spare);
    } else {
        context = calloc(1, sizeof *context);
        if (!context || nng_ctx_open(&context->ctx, server->socket) != 0) {
            free(context);
            return NULL;
        }
        if (nng_aio_alloc(&context->aio, on_aio, context) != 0) {
            nng_ctx_close(context->ctx);
            free(context);
            return NULL;
        }
        context->server = server;
        context->exchange.finished = send_replies;
        SLIST_INSERT_HEAD(&server->all, context, in_all);
    }
    server->receivers++;
    return context;
}

static void receive(struct context *context)
{
    if (context)
        nng_ctx_recv(context->ctx, context->aio);
}

/* ---- One message ---- */

static void forget_reply(struct context *context)
{
    /* NNG takes the message out of the aio unless the send failed. */
    nng_msg_free(nng_aio_get_msg(context->aio));
    nng_aio_set_msg(context->aio, NULL);
    context->sending = false;
    rd_peer_sent(context->exchange.peer, context->reply_bytes);
}

static void on_sent(struct context *context)
{
    struct server *server = context->server;

    forget_reply(context);
    pthread_mutex_lock(&lock);
    load.unsent--;
    SLIST_INSERT_HEAD(&server->spare, context, in_spare);
    context = server->receivers < RECEIVERS ? enlist(server) : NULL;
    pthread_mutex_unlock(&lock);
    receive(context);
}

static void send_replies(struct rd_exchange *exchange)
{
    struct context *context = RD_OWNER(exchange, struct context, exchange);
    struct rd_buffer *replies = &exchange->replies;
    nng_msg *message;

    if (rd_peer_reply(exchange->peer, nng_msg_len(context->request), replies->len) &&
        replies->len && !replies->failed && nng_msg_alloc(&message, replies->len) == 0) {
        memcpy(nng_msg_body(message), replies->data, replies->len);
        nng_msg_free(context->request);
    } else {
        /* A hang-up says that outcomes are unknown. NNG discards what is sent after it. */
        message = context->request;
        nng_msg_clear(message);
        nng_pipe_close(nng_msg_get_pipe(message));
    }
    context->reply_bytes = replies->len;
    if (replies->size > KEPT_BUFFER_BYTES)
        rd_buffer_free(replies);
    rd_buffer_clear(replies);

    pthread_mutex_lock(&lock);
    load.running -= context->accepted;
    load.unsent++;
    pthread_mutex_unlock(&lock);
    context->sending = true;
    nng_aio_set_msg(context->aio, message);
    nng_ctx_send(context->ctx, context->aio);
}

static void on_received(struct context *context)
{
    struct rd_exchange *exchange = &context->exchange;
    struct server *server = context->server;
    nng_msg *message = nng_aio_get_msg(context->aio);
    struct context *relief = NULL;

    nng_aio_set_msg(context->aio, NULL);
    exchange->refusal.status = 0;
    pthread_mutex_lock(&lock);
    exchange->peer = nng_id_get(peers, nng_msg_get_pipe(message).id);
    if (exchange->peer) {
        rd_peer_receive(exchange->peer, nng_msg_len(message), &exchange->refusal);
        if (server == &admin && !rd_peer_is_admin(exchange->peer))
            rd_fail(&exchange->refusal, RINGD_E_DENIED,
                    "the admin socket is only for root and the daemon's user");
        else if (refusing)
            rd_fail_stopping(&exchange->refusal);
        context->accepted = !exchange->refusal.status;
        load.running += context->accepted;
        if (--server->receivers == 0)
            relief = enlist(server);
    }
    pthread_mutex_unlock(&lock);

    if (!exchange->peer) {
        nng_msg_free(message);
        receive(context);
        return;
    }
    receive(relief);
    context->request = message;
    rd_exchange_start(exchange, nng_msg_body(message), nng_msg_len(message));
}

static void on_aio(void *arg)
{
    struct context *context = arg;

    /* A receive has no time limit, so it fails only when the socket closes. */
    if (context->sending)
        on_sent(context);
    else if (nng_aio_result(context->aio) == 0)
        on_received(context);
}

/* ---- Connections ---- */

static void on_connect(nng_pipe pipe, nng_pipe_ev event, void *server)
{
    struct rd_identity who;
    struct rd_peer *peer = rd_pipe_identify(pipe, &who)
                               ? rd_peer_open(&who, server == &admin && rd_identity_is_admin(&who))
                               : NULL;
    bool listed;

    (void)event;
    pthread_mutex_lock(&lock);
    listed = peer && nng_id_set(peers, pipe.id, peer) == 0;
    load.connections += listed;
    pthread_mutex_unlock(&lock);
    if (listed)
        return;
    if (peer)
        rd_peer_close(peer);
    nng_pipe_close(pipe);
}

static void on_disconnect(nng_pipe pipe, nng_pipe_ev event, void *server)
{
    struct rd_peer *peer;

    (void)event;
    (void)server;
    pthread_mutex_lock(&lock);
    peer = nng_id_get(peers, pipe.id);
    if (peer) {
        nng_id_remove(peers, pipe.id);
        load.connections--;
    }
    pthread_mutex_unlock(&lock);
    if (peer && rd_peer_close(peer))
        rd_exchanges_review();
}

/* ---- Sockets ---- */

static int listen_on(struct server *server, const char *url, struct rd_error *err)
{
    int mode = server == &admin ? RD_ADMIN_SOCKET_MODE : RD_PUBLIC_SOCKET_MODE;
    char bound[PATH_MAX];

    if (rd_pipes_listen(server->socket, url, mode, bound, err))
        return err->status;
    if (server == &callers)
        json_object_array_add(listeners, json_object_new_string(bound));
    return 0;
}

static int open_socket(struct server *server, const struct rd_limits *limits, struct rd_error *err)
{
    int error = nng_rep0_open(&server->socket);

    /* NNG hangs up on a larger message without a word. */
    if (!error)
        error = nng_socket_set_size(server->socket, NNG_OPT_RECVMAXSZ, limits->message_bytes);
    if (!error)
        error = nng_pipe_notify(server->socket, NNG_PIPE_EV_ADD_PRE, on_connect, server);
    if (!error)
        error = nng_pipe_notify(server->socket, NNG_PIPE_EV_REM_POST, on_disconnect, server);
    return error ? rd_fail(err, RINGD_E_SYSTEM, "cannot open a socket: %s", nng_strerror(error))
                 : 0;
}

int rd_server_configure(const struct rd_config *config, struct rd_error *err)
{
    const struct rd_limits *limits = &config->limits;

    if (rd_tls_set(&config->tls, err))
        return err->status;
    rd_compile_set_limits(limits);
    rd_events_set_limits(limits);
    rd_gate_set_limits(limits);
    rd_peers_set_limits(limits);
    rd_screen_set_limits(limits);
    rd_resends_set_limits(limits);
    rd_access_set(config->access);
    rd_leases_review();
    return 0;
}

int rd_server_open(const struct rd_config *config, const struct rd_runtime *runtime,
                   struct rd_error *err)
{
    rd_pipes_prepare();
    rd_exchanges_open();
    listeners = json_object_new_array();
    if (!listeners || nng_id_map_alloc(&peers, 0, 0, 0) != 0)
        return rd_fail_errno(err, "cannot open the sockets");
    if (open_socket(&admin, &config->limits, err) || open_socket(&callers, &config->limits, err) ||
        rd_server_configure(config, err) || listen_on(&admin, runtime->admin.url, err) ||
        listen_on(&callers, runtime->call.url, err))
        return err->status;
    for (size_t i = 0; i < config->listen.count; i++)
        if (listen_on(&callers, config->listen.item[i], err))
            return err->status;
    return 0;
}

int rd_server_start(struct rd_error *err)
{
    struct context *for_callers, *for_admin;

    pthread_mutex_lock(&lock);
    for_callers = enlist(&callers);
    for_admin = enlist(&admin);
    pthread_mutex_unlock(&lock);
    receive(for_callers);
    receive(for_admin);
    return for_callers && for_admin ? 0 : rd_fail_errno(err, "cannot start receiving");
}

json_object *rd_server_listeners(void)
{
    return listeners;
}

void rd_server_refuse(void)
{
    pthread_mutex_lock(&lock);
    refusing = true;
    pthread_mutex_unlock(&lock);
}

struct rd_server_load rd_server_load(void)
{
    struct rd_server_load now;

    pthread_mutex_lock(&lock);
    now = load;
    pthread_mutex_unlock(&lock);
    return now;
}

static void close_socket(struct server *server)
{
    struct context *context;

    nng_close(server->socket);
    SLIST_FOREACH(context, &server->all, in_all)
    nng_aio_stop(context->aio);
    while ((context = SLIST_FIRST(&server->all))) {
        SLIST_REMOVE_HEAD(&server->all, in_all);
        /* A send on a stopped aio gets no callback. */
        if (context->sending)
            forget_reply(context);
        nng_aio_free(context->aio);
        rd_buffer_free(&context->exchange.replies);
        free(context);
    }
}

void rd_server_close(void)
{
    if (!listeners)
        return;
    pthread_mutex_lock(&lock);
    closing = true;
    pthread_mutex_unlock(&lock);
    close_socket(&callers);
    close_socket(&admin);
    rd_pipes_close();
    if (peers)
        nng_id_map_free(peers);
    json_object_put(listeners);
    rd_exchanges_close();
    rd_leases_close();
    rd_access_set(NULL);
}
