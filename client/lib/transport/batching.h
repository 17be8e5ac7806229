/* The transport of a queue that has no lane: batches of frames over a channel of its own. */
#ifndef RD_BATCHING_H
#define RD_BATCHING_H

#include "client/lib/transport/channel.h"
#include "client/lib/transport/transport.h"

/* Learns the kernel's limits, and fills in setup->transport. Owns `channel`, even on failure. */
int rd_batching_open(struct rd_channel *channel, struct rd_queue_setup *setup,
                     struct rd_error *err);

#endif
