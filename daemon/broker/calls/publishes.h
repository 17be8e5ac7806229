/*
 * A batch's `publish` frames. One is answered at once, unless a durable kernel subscribes to its
 * topic. Then it is *awaited*, and so are those that follow it, until the kernels have run all
 * their events and have that on the disk. The batch's thread.
 */
#ifndef RD_BROKER_CALLS_PUBLISHES_H
#define RD_BROKER_CALLS_PUBLISHES_H

#include "daemon/broker/calls/batch.h"

/* Takes the batch's frame, or fails and does nothing. */
int rd_publishes_add(struct rd_call_batch *batch, struct rd_error *err);

static inline bool rd_publishes_are_awaited(const struct rd_call_batch *batch)
{
    return batch->delivery;
}

/* Answers the awaited frames if their outcome is known, or as unknown if it is to `give_up`. */
bool rd_publishes_answer(struct rd_call_batch *batch, bool give_up);

/* Answers a resend of an event that a kernel has run. Returns the status of what it appends. */
int rd_publishes_recall(const struct rd_request_header *request, const struct rd_receipt *receipt,
                        struct rd_buffer *out);

#endif
