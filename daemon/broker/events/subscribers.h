/* The connections of the events listeners, and the tap that feeds them. */
#ifndef RD_SUBSCRIBERS_H
#define RD_SUBSCRIBERS_H

#include <nng/nng.h>

#include "daemon/broker/events/events_config.h"

/* The loop's thread, while NNG is up. Closing gives the last events a moment to leave. */
void rd_subscribers_open(void);
void rd_subscribers_close(void);

/* Any thread, as are the rest. How many bytes of events may wait. */
void rd_subscribers_set_room(size_t bytes);

/* Takes over a connection that `outlet` has accepted. The outlet must last until the close. */
void rd_subscribers_add(nng_stream *stream, const struct rd_outlet *outlet);

struct rd_subscribers_counters {
    uint64_t subscribers;
    uint64_t buffered_bytes;
    /* From the daemon's start. An event counts once for each subscriber that it was meant for. */
    uint64_t sent;
    uint64_t dropped;
    uint64_t refused; /* connections, for the limit on subscribers */
};

struct rd_subscribers_counters rd_subscribers_counters(void);

#endif
