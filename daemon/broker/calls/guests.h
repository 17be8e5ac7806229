/*
 * Which waiting batches may share another's lane.
 *
 * A kernel has few lanes, and a batch borrows a whole one. Were that all, callers that send one
 * request each could never have more than eight in the kernel, which could run dozens for little
 * more than the cost of one. So a batch on the loop that has submitted its last frame becomes a
 * *host*: it submits the frames of waiting batches, its *guests*, behind its own, and hands them
 * their replies. Nothing waits for guests to come.
 *
 * Frames share a lane only where that changes nothing but their speed. The loop's thread.
 */
#ifndef RD_BROKER_CALLS_GUESTS_H
#define RD_BROKER_CALLS_GUESTS_H

#include "daemon/broker/calls/batch.h"

/* Takes a batch whose frame fits in the host's lane out of the pool's queue, or returns NULL. */
struct rd_call_batch *rd_next_guest(struct rd_call_batch *host);

#endif
