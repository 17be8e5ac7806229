/*
 * Topics mirrored through NATS: what is published here goes out, and the other daemons' comes in.
 * Any thread, but opening and closing are the loop's.
 */
#ifndef RD_BROKER_NET_NATS_MIRROR_H
#define RD_BROKER_NET_NATS_MIRROR_H

#include "daemon/broker/events/topics.h"
#include "daemon/broker/net/nats/client.h"

/* Starts zeroed but for its client, its topics and its lock. */
struct rd_nats_mirror {
    struct rd_nats_client *client;
    struct rd_topics *topics;

    /* It changes only while the sink is off and the lock is held, so either side may read it. */
    struct rd_buffer prefixes;
    pthread_mutex_t lock;          /* before the router's */
    struct rd_topic_table origins; /* by epoch and topic */
    struct rd_event_sink sink;
};

/* The loop's thread. Mirrors the topics under these prefixes, which it copies. */
void rd_nats_mirror_set(struct rd_nats_mirror *mirror, const struct rd_buffer *prefixes);

/* A handler for nats.c. `arg` is the struct rd_nats_mirror. */
void rd_nats_on_event(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                      void *arg);

#endif
