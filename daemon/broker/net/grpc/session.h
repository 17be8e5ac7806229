/*
 * gRPC on one connection, on nghttp2: streams, their messages, and the requests that those are. It
 * does no I/O: bytes come and go through memory. For the client's thread.
 */
#ifndef RD_BROKER_NET_GRPC_SESSION_H
#define RD_BROKER_NET_GRPC_SESSION_H

#include "daemon/broker/net/api/client.h"

struct rd_grpc_session;

/* Another thread writes to the eventfd `wakeup` when there is a response to make. NULL on failure.
 */
struct rd_grpc_session *rd_grpc_session_new(struct rd_client *client, int wakeup);

/* Takes what the client has sent. False if the connection is to end, once its output has gone. */
bool rd_grpc_session_receive(struct rd_grpc_session *session, const uint8_t *data, size_t len);

/* Starts the requests that may start, and answers those that are done. */
void rd_grpc_session_work(struct rd_grpc_session *session);

/* Whether one may start now, as it may once responses have been sent. */
bool rd_grpc_session_has_work(const struct rd_grpc_session *session);

/* Gives the next bytes to send, which last until the next call: 0 for none, and below 0 to end. */
ssize_t rd_grpc_session_send(struct rd_grpc_session *session, const uint8_t **data);

/* Whether it has so many requests in hand that it must not be given more input yet. */
bool rd_grpc_session_is_full(const struct rd_grpc_session *session);

/* Drops all streams. Requests that run have to be seen out, with rd_grpc_session_work(). */
void rd_grpc_session_end(struct rd_grpc_session *session);
bool rd_grpc_session_is_running(const struct rd_grpc_session *session);

/* Once it has ended, and runs nothing. */
void rd_grpc_session_free(struct rd_grpc_session *session);

#endif
