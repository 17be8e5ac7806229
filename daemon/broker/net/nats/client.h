/*
 * The NATS client: a thread that keeps the daemon connected to NATS and subscribed as it is
 * told, and that sends for threads which must not wait on a server.
 */
#ifndef RD_BROKER_NET_NATS_CLIENT_H
#define RD_BROKER_NET_NATS_CLIENT_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "daemon/broker/config/nats_config.h"

/* A NATS message on its way out. */
struct rd_nats_outgoing;

struct rd_nats_client_info {
    char server[272];        /* HOST:PORT; empty while there is none */
    struct rd_error trouble; /* why not */
};

struct rd_nats_client {
    pthread_t thread;
    /* The owner sets these before the start. Each handler runs on a subscription's own thread. */
    natsMsgHandler call_handler, event_handler;
    void *call_arg, *event_arg;
    atomic_size_t max_payload; /* the latest server's limit on a message */
    atomic_size_t unsent_bytes;
    atomic_uint subscription_count;
    pthread_mutex_t lock; /* guards these */
    pthread_cond_t wakeup;
    struct rd_nats_login next_login;
    struct rd_buffer next_subjects;
    bool reconfigured, connection_closed, stopping;
    STAILQ_HEAD(, rd_nats_outgoing) outgoing;
    struct rd_nats_client_info known;
    /* The client thread's own. */
    struct rd_nats_login login; /* zeros for none */
    struct rd_buffer subjects;
    natsConnection *connection;
    LIST_HEAD(, rd_nats_subscription) subscriptions;
    unsigned turn; /* of the servers */
    uint64_t dial_ns, pause_ms;
};

void rd_nats_client_init(struct rd_nats_client *client);

/* ---- The loop's thread ---- */

int rd_nats_client_start(struct rd_nats_client *client, struct rd_error *err);

/* Copies `login`, which may be NULL for none, and takes over `subjects`: strings end to end. */
void rd_nats_client_configure(struct rd_nats_client *client, const struct rd_nats_login *login,
                              struct rd_buffer *subjects);

/* Returns whether nats.c has stopped, so that no handler runs any more. */
bool rd_nats_client_stop(struct rd_nats_client *client);

/* ---- Any thread ---- */

struct rd_nats_client_info rd_nats_client_info(struct rd_nats_client *client);

/* A message with `len` bytes at *body to fill; NULL if too much is waiting already. */
struct rd_nats_outgoing *rd_nats_outgoing_new(struct rd_nats_client *client, const char *subject,
                                              size_t len, void **body);

/* It goes once there is a connection, and never twice. */
void rd_nats_client_send(struct rd_nats_client *client, struct rd_nats_outgoing *outgoing);

#endif
