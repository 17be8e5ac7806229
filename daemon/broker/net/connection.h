/*
 * One connection that speaks NNG's wire protocol (proto/wire/sp.h), in the clear or inside TLS.
 *
 * Its protocol (callers.c or subscribers.c) is told each message's length before any memory is set
 * aside for it, and can have the connection wait there. That is why this is built on NNG's byte
 * streams and not on its sockets, which allocate a whole message as soon as they know its length.
 * Any thread, but opening and closing are the loop's.
 */
#ifndef RD_BROKER_NET_CONNECTION_H
#define RD_BROKER_NET_CONNECTION_H

#include <nng/nng.h>

#include "daemon/broker/auth/certificate.h"
#include "daemon/broker/auth/identity.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/settings.h"
#include "daemon/broker/net/handshakes.h"
#include "daemon/broker/net/listener.h"
#include "proto/base/stopwatch.h"
#include "proto/tls/session.h"
#include "proto/wire/sp.h"

#define RD_OUTGOING_PARTS 8 /* as many as NNG gathers into one write */

struct rd_connection;

/* Room for one message's body. */
struct rd_incoming {
    uint8_t *data;
    size_t len;
    STAILQ_ENTRY(rd_incoming) link;
};

/* Whole messages with their heads, in parts that are not empty. The connection uses them up. */
struct rd_outgoing {
    nng_iov parts[RD_OUTGOING_PARTS];
    unsigned count;
    STAILQ_ENTRY(rd_outgoing) link;
};

enum rd_reservation {
    RD_RESERVED,
    RD_DEFERRED, /* it is asked again after rd_connection_resume() */
    RD_DENIED,   /* the connection is closed */
};

struct rd_protocol {
    enum rd_sp_role own_role, peer_role;
    bool greets_first; /* or else it calls rd_connection_greet() when it is ready */

    /* The loop's thread. The peer has greeted, and `who` is final. False closes the connection. */
    bool (*greeted)(struct rd_connection *connection);

    /* NNG's threads, with the connection locked. */
    enum rd_reservation (*reserve)(struct rd_connection *connection, uint64_t len,
                                   struct rd_incoming **room);

    /* NNG's threads, perhaps several at once. */
    void (*received)(struct rd_connection *connection, struct rd_incoming *message);

    /* Any thread. It has been written, or else the connection has closed. */
    void (*sent)(struct rd_connection *connection, struct rd_outgoing *outgoing);

    /*
     * The loop's thread; the last call. `partial` is reserved room that was not filled, or NULL.
     * The connection may now be freed. Until it is, sending and closing are harmless.
     */
    void (*closed)(struct rd_connection *connection, struct rd_incoming *partial);
};

/* All of the daemon's connections. The loop's thread. */
struct rd_connections {
    struct rd_loop *loop;
    struct rd_handshakes handshakes;
    struct rd_credentials *credentials; /* for new TLS connections; referenced, or NULL */
    uint32_t message_ms;
    nng_stream_listener *adopter; /* makes a stream of a descriptor */
    nng_aio *adoption;
    LIST_HEAD(, rd_connection) list;
};

struct rd_connection {
    struct rd_identity who;
    unsigned head_skip;           /* how many of a head's first bytes this transport leaves out */
    bool sent_more_than_greeting; /* a message had begun to arrive when the greeting was read */

    /* The rest is private. These do not change, or are the loop's. */
    struct rd_connections *set;
    const struct rd_protocol *protocol;
    int socket; /* the stream's */
    nng_stream *stream;
    nng_aio *read_aio, *write_aio;
    struct rd_handshake handshake;
    struct rd_task on_greeted, on_closed;
    LIST_ENTRY(rd_connection) link;

    pthread_mutex_t lock; /* guards all below */
    unsigned busy;        /* operations and tasks that have begun, and not returned */
    bool closed;
    struct rd_tls *tls; /* or NULL */

    enum {
        RD_READING_GREETING,
        RD_READING_HEAD,
        RD_READING_BODY
    } reading;
    uint8_t *into; /* where the rest of that goes, */
    size_t left;   /* and how much it is */
    uint8_t head[RD_SP_HEAD_BYTES];
    struct rd_incoming *body;
    struct rd_stopwatch body_wait; /* zeros unless a body is being waited for */
    bool paused;                   /* no read is outstanding */
    bool reads_in_place;           /* the outstanding read goes to `into`, and not to `buffer` */
    uint8_t *buffer;
    struct rd_unread unread; /* of `buffer` */

    STAILQ_HEAD(, rd_outgoing) queue;
    bool writing;
    struct rd_buffer ciphertext; /* being written, */
    size_t ciphertext_at;        /* from here on */
    struct rd_outgoing greeting;
    uint8_t greeting_bytes[RD_SP_GREETING_BYTES];
};

/* ---- The loop's thread ---- */

/*
 * Starts NNG. `set` starts zeroed but for its loop and its quotas, and is to be closed even after a
 * failure.
 */
int rd_connections_open(struct rd_connections *set, struct rd_error *err);

/*
 * Without credentials, those in force stay. If they trust others, TLS connections are closed, so
 * that each caller proves itself again.
 */
void rd_connections_configure(struct rd_connections *set, const struct rd_limits *limits,
                              struct rd_credentials *credentials);

/* Closes those that are past a deadline. Call it often compared with the deadlines. */
void rd_connections_expire(struct rd_connections *set);

/* Closes all, and waits until NNG's threads have left them. Their `closed` calls come later. */
void rd_connections_close(struct rd_connections *set);

/* Takes over a socket that `listener` has accepted. `closed` follows even if this fails. */
void rd_connection_open(struct rd_connection *connection, struct rd_connections *set,
                        const struct rd_protocol *protocol, const struct rd_listener *listener,
                        int socket);

void rd_connection_resume(struct rd_connection *connection);

/* ---- Any thread. None calls the protocol before it returns. ---- */

/* Sends our greeting, before any message. */
void rd_connection_greet(struct rd_connection *connection);

/* Returns false if the connection has closed; `sent` then does not follow. */
bool rd_connection_send(struct rd_connection *connection, struct rd_outgoing *outgoing);

void rd_connection_close(struct rd_connection *connection);

#endif
