/*
 * A client is one connection to an HTTP or gRPC listener, with the guards that a call listener's
 * has: who it is, the bounds on its handshake and on a request's arrival, its place among the
 * connections, and its share of the budget for requests.
 *
 * Each has a thread, which reads its requests, starts their batches and writes its responses. So
 * a call that is answered at once crosses no threads, and a slow client delays only itself.
 */
#ifndef RD_BROKER_NET_API_CLIENT_H
#define RD_BROKER_NET_API_CLIENT_H

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/net/callers.h"

#define RD_CLIENT_STACK_BYTES ((size_t)512 << 10)
#define RD_CLIENT_HEADER_BYTES ((size_t)32 << 10) /* of one request */

/* All clients, and what they share. It must last until the loop has ended. */
struct rd_clients {
    /* The owner sets these, and zeroes the rest. */
    struct rd_admin *admin;
    struct rd_callers *callers;
    struct rd_handshakes *handshakes;

    atomic_uint max_streams; /* limits.connection_messages */
    pthread_mutex_t lock;    /* guards the rest */
    struct rd_credentials *credentials;
    uint32_t message_ms;
    LIST_HEAD(, rd_client) list;
    bool closed;
    pthread_cond_t emptied;
    uv_work_t wait;
};

struct rd_client {
    struct rd_clients *clients;
    int socket;
    struct rd_identity who;
    struct rd_tls_guard guard; /* without credentials unless it came by TLS */
    struct rd_peer *peer;      /* from its admission until it hangs up */
    struct rd_requester requester;

    /* Its thread numbers requests. This is the oldest that is still arriving, or 0. */
    _Atomic uint64_t arriving;

    uint64_t timed; /* what `arriving` was when `arrival` started; the loop's */
    struct rd_stopwatch arrival;
    struct rd_handshake handshake;
    struct rd_task dispose;
    LIST_ENTRY(rd_client) link;
};

/* ---- The loop's thread ---- */

void rd_clients_init(struct rd_clients *clients);

/* As rd_connections_configure(). */
void rd_clients_configure(struct rd_clients *clients, const struct rd_limits *limits,
                          struct rd_credentials *credentials);

/* Shuts down those that are past a deadline. Call it often compared with that. */
void rd_clients_expire(struct rd_clients *clients);

/* Shuts all down. The loop goes on until their threads have closed them. */
void rd_clients_close(struct rd_clients *clients);

/* ---- A client's thread, or the one that accepts it ---- */

/*
 * Allocates `size` zeroed bytes that begin with a client, and starts its handshake. NULL if the
 * connection is to be closed. The socket stays the caller's, to close after rd_client_close().
 */
void *rd_client_open(struct rd_clients *clients, size_t size, int socket,
                     enum rd_transport transport);

/* Ends the handshake, and makes it a peer, unless it is one. False if it is to be closed. */
bool rd_client_admit(struct rd_client *client);

/* Its calls that wait for a lane will never run. It may be repeated. */
void rd_client_hang_up(struct rd_client *client);

/* With none of its requests left. The loop then frees it. */
void rd_client_close(struct rd_client *client);

/* ---- Checks that both transports make ---- */

/* For a request with an Origin or a Sec-Fetch-Site header, which a web page cannot leave out. */
int rd_refuse_web_page(struct rd_error *err);

/* Of a request's Content-Encoding or grpc-encoding. */
int rd_check_encoding(const char *name, bool *is_compressed, struct rd_error *err);

#endif
