/*
 * Calls that come through NATS: each message is a batch, and all are one peer's. Any thread, but
 * opening and closing are the loop's.
 */
#ifndef RD_BROKER_NET_NATS_CALLS_H
#define RD_BROKER_NET_NATS_CALLS_H

#include "daemon/broker/calls/batch.h"
#include "daemon/broker/calls/peers.h"
#include "daemon/broker/net/nats/client.h"
#include "proto/nats/nats.h"

/* Starts zeroed but for the first four. */
struct rd_nats_calls {
    struct rd_nats_client *client;
    struct rd_call_batches *batches;
    struct rd_peers *peers;

    /* Handlers share it while they work, so that closing waits for those that only refuse, too. */
    pthread_rwlock_t open_lock;
    struct rd_peer *peer;
    atomic_bool refusing; /* the owner sets it: every frame is answered `unavailable` */
    atomic_uint running;  /* accepted messages that have no reply yet */
};

/* The loop's thread. Closing may follow only once nothing is running, and refuses the rest. */
int rd_nats_calls_open(struct rd_nats_calls *calls, struct rd_error *err);
void rd_nats_calls_close(struct rd_nats_calls *calls);

/* A handler for nats.c. `arg` is the struct rd_nats_calls. */
void rd_nats_on_call(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                     void *arg);

#endif
