/*
 * Attempts to open a queue's transport again: one at a time, ever further apart, and never
 * blocking. For a lane, the request is sent and the answer read once it is there, so no thread is
 * needed. An attempt that may end in another transport, which has threads anyway, runs on one.
 */
#ifndef RD_CONNECTOR_H
#define RD_CONNECTOR_H

#include "client/lib/transport/transport.h"

struct rd_connector {
    int fd; /* an epoll set: readable when an attempt is over, or as rd_connector_arm() says */
    int timer;
    struct rd_connect_attempt *attempt; /* NULL between attempts */
    uint64_t next_ns, pause_ns;
    bool lane_denied; /* the latest attempt found a daemon but no lane, so the next may fall back */
};

int rd_connector_init(struct rd_connector *connector, struct rd_error *err);
void rd_connector_close(struct rd_connector *connector, bool inherited);

/* Returns whether it began an attempt: not while one is under way, nor too soon after. */
bool rd_connector_begin(struct rd_connector *connector, struct rd_endpoint *endpoint,
                        const char *kernel, const ringd_queue_options *options);

/* The outcome of an attempt that is over, else RINGD_E_AGAIN. Success fills `setup`. */
int rd_connector_finish(struct rd_connector *connector, struct rd_queue_setup *setup,
                        struct rd_error *err);

/* Has `fd` be readable at `alarm`, and if `eager` also when an attempt can begin. */
void rd_connector_arm(struct rd_connector *connector, uint64_t alarm, bool eager);

#endif
