/* Starts and stops HTTP listeners, and makes a client of each connection. */
#include "daemon/broker/net/http/server.h"

#include <gnutls/abstract.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/net/listener.h"

struct rd_http_server {
    struct rd_clients *clients;
    const struct rd_http_site *site;
    enum rd_transport transport;
    struct MHD_Daemon *daemon;
    int socket;
    uv_work_t stop;
};

/* ---- On libmicrohttpd's threads ---- */

void *rd_http_client(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

enum MHD_Result rd_http_respond(struct MHD_Connection *connection, unsigned status,
                                struct rd_buffer *body, const char *const *headers)
{
    struct MHD_Response *response =
        body->failed
            ? NULL
            : MHD_create_response_from_buffer_with_free_callback(body->len, body->data, free);
    bool queued = response;

    if (!response)
        free(body->data);
    *body = (struct rd_buffer){0};
    for (; queued && *headers; headers += 2)
        queued = MHD_add_response_header(response, headers[0], headers[1]);
    queued = queued && MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}

/* Before the connection's thread starts, and before its socket is closed. */
static void on_connection(void *arg, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode event)
{
    const struct rd_http_server *server = arg;
    struct rd_client *client = *context;
    int socket;

    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (client)
            rd_client_close(client);
        return;
    }
    socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    client = rd_client_open(server->clients, server->site->client_bytes, socket, server->transport);
    if (client && server->transport == RD_VIA_TLS &&
        !rd_tls_guard_session(
            &client->guard,
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session)) {
        rd_client_close(client);
        client = NULL;
    }
    if (!(*context = client))
        shutdown(socket, SHUT_RDWR);
}

/*
 * libmicrohttpd does not start without a source of certificates. This one has none, and is never
 * asked: each session is given the credentials that are in force when it begins.
 */
static int no_certificate(gnutls_session_t session, const gnutls_datum_t *authorities,
                          int authority_count, const gnutls_pk_algorithm_t *algorithms,
                          int algorithm_count, gnutls_pcert_st **chain, unsigned *chain_length,
                          gnutls_privkey_t *key)
{
    (void)session, (void)authorities, (void)authority_count, (void)algorithms,
        (void)algorithm_count;
    *chain = NULL;
    *chain_length = 0;
    *key = NULL;
    return -1;
}

/* ---- The loop's thread ---- */

static struct MHD_Daemon *start_daemon(struct rd_http_server *server, void *context)
{
    const struct rd_http_site *site = server->site;
    bool tls = server->transport == RD_VIA_TLS;

    /* The limits on connections are ours. All of a connection's memory may go to its headers. */
    return MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC |
            (tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, site->on_request, context, MHD_OPTION_LISTEN_SOCKET, server->socket, //
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,                                //
        MHD_OPTION_URI_LOG_CALLBACK, site->on_request_line, context,                        //
        MHD_OPTION_NOTIFY_COMPLETED, site->on_completed, context,                           //
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,                                     //
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, RD_CLIENT_HEADER_BYTES,                         //
        MHD_OPTION_THREAD_STACK_SIZE, RD_CLIENT_STACK_BYTES,                                //
        tls ? MHD_OPTION_HTTPS_CERT_CALLBACK : MHD_OPTION_END, no_certificate, MHD_OPTION_END);
}

struct rd_http_server *rd_http_start(struct rd_clients *clients, const char *url,
                                     const struct rd_http_site *site, void *context,
                                     char bound[PATH_MAX], struct rd_error *err)
{
    struct rd_http_server *server = malloc(sizeof *server);

    if (!server) {
        rd_fail_errno(err, "cannot listen on %s", url);
        return NULL;
    }
    *server = (struct rd_http_server){clients, site, rd_transport_of(url),
                                      .socket = rd_listen(url, SOCK_STREAM, 0, bound, err)};
    /* The socket is libmicrohttpd's from here until it is quiesced. */
    if (server->socket >= 0 && (server->daemon = start_daemon(server, context)))
        return server;
    if (server->socket >= 0)
        rd_fail_errno(err, "cannot serve %s", url);
    free(server);
    return NULL;
}

static void join_threads(uv_work_t *work)
{
    MHD_stop_daemon(RD_OWNER(work, struct rd_http_server, stop)->daemon);
}

static void on_stopped(uv_work_t *work, int status)
{
    struct rd_http_server *server = RD_OWNER(work, struct rd_http_server, stop);

    (void)status;
    close(server->socket);
    free(server);
}

/* The threads are joined elsewhere, as they may be waiting for the loop. */
void rd_http_stop(struct rd_http_server *server)
{
    if (!server)
        return;
    MHD_quiesce_daemon(server->daemon);
    shutdown(server->socket, SHUT_RDWR);
    uv_queue_work(&server->clients->admin->registry->loop->uv, &server->stop, join_threads,
                  on_stopped);
}
