/* Calls that come through NATS: each message is an exchange, and all are one peer's. */
#ifndef RD_NATS_CALLS_H
#define RD_NATS_CALLS_H

#include "proto/nats/nats.h"

/* The loop's thread. Closing may follow only once nothing is running, and refuses the rest. */
int rd_nats_calls_open(struct rd_error *err);
void rd_nats_calls_close(void);

/* Any thread. From now on every frame that arrives is answered `unavailable`. */
void rd_nats_calls_refuse(void);

/* Any thread. Accepted messages that have no reply yet. */
unsigned rd_nats_calls_running(void);

void rd_nats_on_call(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                     void *arg);

#endif
