/*
 * Reconnecting: a queue holds its new requests here from the end of one transport until the next
 * has taken them. This state exists only for that long, and moves only within the queue's calls.
 *
 * Whatever the old transport had is answered by it, and never sent again. Held requests follow in
 * order: one is answered here only when none is left in a transport.
 */
#ifndef RD_RECONNECT_H
#define RD_RECONNECT_H

#include "client/lib/queue.h"

/* As a transport's reserve(), and sets the last error. Starts reconnecting if need be. */
int rd_reconnect_reserve(ringd_queue *queue, uint32_t len, void **data);

/* Holds the first `len` reserved bytes, or passes them on. The last reply stays valid. */
void rd_reconnect_submit(ringd_queue *queue, const struct rd_lane_request *request, uint32_t len,
                         const struct rd_request_info *info);

/*
 * Call when the transport has no reply, and the last one is done with. Replaces the transport and
 * passes requests on, as far as it can. Returns the info of one that has failed here, or NULL.
 */
const struct rd_request_info *rd_reconnect_advance(ringd_queue *queue, struct rd_lane_reply *reply);

/* Why the newest request is still held; NULL if it is not. */
const char *rd_reconnect_held_reason(const ringd_queue *queue);

void rd_reconnect_close(ringd_queue *queue, bool inherited);

#endif
