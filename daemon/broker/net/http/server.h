/*
 * An HTTP/1.1 listener, on libmicrohttpd, with a thread for each connection. A site says what it
 * serves: monitor.c for the `metrics` listener, and api.c for those that take calls.
 */
#ifndef RD_BROKER_NET_HTTP_SERVER_H
#define RD_BROKER_NET_HTTP_SERVER_H

#include <limits.h>
#include <microhttpd.h>

#include "daemon/broker/net/api/client.h"

/* The callbacks run on a connection's thread. See microhttpd.h for all three. */
struct rd_http_site {
    size_t client_bytes; /* of the site's struct that begins with an rd_client */
    void *(*on_request_line)(void *context, const char *target, struct MHD_Connection *connection);
    MHD_AccessHandlerCallback on_request;
    MHD_RequestCompletedCallback on_completed; /* this and the first may be NULL */
};

struct rd_http_server;

/* ---- The loop's thread ---- */

/* Gives the address with the port that it really has. NULL after a failure. */
struct rd_http_server *rd_http_start(struct rd_clients *clients, const char *url,
                                     const struct rd_http_site *site, void *context,
                                     char bound[PATH_MAX], struct rd_error *err);

/* Frees the port at once, and closes its connections soon. Takes NULL. */
void rd_http_stop(struct rd_http_server *server);

/* ---- A connection's thread ---- */

/* NULL if the connection was refused, and is about to close. */
void *rd_http_client(struct MHD_Connection *connection);

/* Takes over the body. `headers` are names and values in turn, up to a NULL. */
enum MHD_Result rd_http_respond(struct MHD_Connection *connection, unsigned status,
                                struct rd_buffer *body, const char *const *headers);

#endif
