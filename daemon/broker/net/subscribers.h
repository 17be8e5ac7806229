/*
 * The connections of the events listeners, to which the daemon is NNG's PUB. Any thread, but
 * opening and closing are the loop's.
 */
#ifndef RD_BROKER_NET_SUBSCRIBERS_H
#define RD_BROKER_NET_SUBSCRIBERS_H

#include "daemon/broker/events/outbox.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/net/connection.h"
#include "daemon/broker/net/listener.h"

struct rd_subscribers {
    struct rd_connections *connections;
    struct rd_topics *topics;
    struct rd_event_sink sink;
    pthread_mutex_t lock; /* guards the rest, and every subscriber; comes before a connection's */
    pthread_cond_t wrote;
    struct rd_outbox outbox;
    uint64_t refused;
};

/* For a listener whose context is a struct rd_subscribers. Its topics must outlast the loop. */
rd_accept_fn rd_subscribers_accept;

/* The loop's thread. Closing gives the last events a moment to leave. */
void rd_subscribers_open(struct rd_subscribers *subscribers, struct rd_connections *connections,
                         struct rd_topics *topics);
void rd_subscribers_close(struct rd_subscribers *subscribers);

/* Any thread, as are the rest. How many bytes of events may wait. */
void rd_subscribers_set_room(struct rd_subscribers *subscribers, size_t bytes);

struct rd_subscribers_counters rd_subscribers_counters(struct rd_subscribers *subscribers);

#endif
