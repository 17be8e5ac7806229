/* The transport to a local daemon: a lane, which is memory shared with its engine. */
#ifndef RD_LANE_TRANSPORT_H
#define RD_LANE_TRANSPORT_H

#include "client/lib/transport/transport.h"

/* Fills in setup->transport. */
int rd_lane_transport_open(struct rd_queue_setup *setup, struct rd_error *err);

/*
 * The same in two steps, for a caller that must not wait. `socket` is a connection to attach.sock,
 * which becomes the transport's once both succeed. Take the second when it is readable.
 */
int rd_request_lane(const struct rd_queue_setup *setup, int socket, struct rd_error *err);
int rd_receive_lane(struct rd_queue_setup *setup, int socket, struct rd_error *err);

#endif
