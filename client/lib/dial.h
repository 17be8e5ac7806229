/* NNG REQ sockets that never resend, and questions to the broker over them. */
#ifndef RD_DIAL_H
#define RD_DIAL_H

#include <nng/nng.h>

#include "client/lib/target.h"

nng_duration rd_ms_until(uint64_t deadline);

/* RINGD_E_FORKED where NNG would abort. Ask before opening a socket for `url`. */
int rd_nng_check(const char *url, struct rd_error *err);

/* Connects an open socket of any protocol, with the TLS of `target`, which may be NULL. */
int rd_dial_socket(nng_socket socket, const struct rd_target *target, const char *url,
                   uint64_t deadline, struct rd_error *err);

/*
 * Each opens a REQ socket and connects it, once. `on_pipe`, unless NULL, hears
 * NNG_PIPE_EV_ADD_POST and NNG_PIPE_EV_REM_POST until the socket is closed.
 */
int rd_dial(const char *url, uint64_t deadline, nng_pipe_cb on_pipe, void *arg, nng_socket *socket,
            struct rd_error *err);
int rd_dial_target(const struct rd_target *target, uint64_t deadline, nng_pipe_cb on_pipe,
                   void *arg, nng_socket *socket, struct rd_error *err);

/* Put *reply whatever the status: see rd_json_read_reply(). */
int rd_dialed_ask(nng_socket socket, const char *type, json_object *payload, uint64_t deadline,
                  json_object **reply, struct rd_error *err);

/* The same on a connection of its own. */
int rd_url_ask(const char *url, const char *type, json_object *payload, uint64_t deadline,
               json_object **reply, struct rd_error *err);
int rd_socket_ask(const struct rd_target *target, const char *type, json_object *payload,
                  uint64_t deadline, json_object **reply, struct rd_error *err);

#endif
