/*
 * The standby: where a queue holds requests from the end of one transport until the next has taken
 * them. It exists only for that long, and works only within the queue's own calls.
 *
 * Whatever the old transport had is answered by it, and never sent again. Held requests follow in
 * order: one is answered here only when none is left in a transport.
 */
#ifndef RD_STANDBY_H
#define RD_STANDBY_H

#include "client/lib/queue.h"

/* As a transport's reserve(), and sets the last error. Makes the standby if there is none. */
int rd_standby_reserve(ringd_queue *queue, uint32_t len, void **data);

/* Holds the first `len` reserved bytes, or passes them on. The last reply stays valid. */
void rd_standby_submit(ringd_queue *queue, const struct rd_lane_request *request, uint32_t len,
                       const struct rd_ticket *ticket);

/*
 * Call when the transport has no reply, and the last one is done with. Replaces the transport and
 * passes requests on, as far as it can. Returns the ticket of one that has failed here, or NULL.
 */
const struct rd_ticket *rd_standby_advance(ringd_queue *queue, struct rd_lane_reply *reply);

/* Why the newest request is still held; NULL if it is not. */
const char *rd_standby_excuse(const ringd_queue *queue);

void rd_standby_close(ringd_queue *queue, bool inherited);

#endif
