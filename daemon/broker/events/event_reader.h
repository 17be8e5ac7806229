/*
 * Reads the event ring, through which kernels' events and dead letters leave the device
 * (daemon/abi/inbox_layout.h), and emits them on their topics. The loop's thread only.
 */
#ifndef RD_BROKER_EVENTS_EVENT_READER_H
#define RD_BROKER_EVENTS_EVENT_READER_H

#include "daemon/broker/base/loop.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/version.h"
#include "proto/base/error.h"

#define RD_READER_EVENTS 1024u

struct rd_event_ring_reader {
    struct rd_registry *registry;
    struct rd_topics *topics;

    struct rd_event_ring *ring;
    int memfd, wakeup; /* what an engine inherits */
    uv_poll_t watch;
    uint32_t cursor, lost;
    struct rd_buffer packed;

    /* Events of one route in a row. */
    struct {
        const struct rd_route_plan *route;
        struct rd_buffer bytes;
        size_t count;
        struct rd_event event[RD_READER_EVENTS];
    } batch;
};

int rd_event_ring_reader_open(struct rd_event_ring_reader *reader, struct rd_loop *loop,
                              struct rd_registry *registry, struct rd_topics *topics,
                              struct rd_error *err);
void rd_event_ring_reader_close(struct rd_event_ring_reader *reader);

/* Takes all that is there. Before a version goes, as only it can tell what its records mean. */
void rd_event_ring_reader_drain(struct rd_event_ring_reader *reader);

/* Once an engine is gone: takes every record that it left whole, and empties the ring. */
void rd_event_ring_reader_reset(struct rd_event_ring_reader *reader);

#endif
