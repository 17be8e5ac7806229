/* NNG REQ sockets that never resend, and questions to the broker over them. */
#ifndef RD_DIAL_H
#define RD_DIAL_H

#include <nng/nng.h>

#include "proto/json.h"

/*
 * Opens a socket and connects it; NNG dials again whenever the connection is lost. `on_pipe`,
 * unless NULL, hears NNG_PIPE_EV_ADD_POST and NNG_PIPE_EV_REM_POST until the socket is closed.
 */
int rd_dial(const char *url, uint64_t deadline, nng_pipe_cb on_pipe, void *arg, nng_socket *socket,
            struct rd_error *err);

/* Put *reply whatever the status: see rd_json_read_reply(). */
int rd_dialed_ask(nng_socket socket, const char *type, json_object *payload, uint64_t deadline,
                  json_object **reply, struct rd_error *err);

/* The same on a connection of its own. */
int rd_url_ask(const char *url, const char *type, json_object *payload, uint64_t deadline,
               json_object **reply, struct rd_error *err);

#endif
