/* Topics mirrored through NATS: what is published here goes out, and the other daemons' comes in.
 */
#ifndef RD_NATS_TOPICS_H
#define RD_NATS_TOPICS_H

#include "daemon/broker/nats/nats_config.h"

/* The loop's thread. Mirrors the topics of `config`, which it holds; NULL is none. */
void rd_nats_topics_set(struct rd_nats_config *config);

void rd_nats_on_event(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                      void *arg);

#endif
