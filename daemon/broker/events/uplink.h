/*
 * The broker's end of the uplink: the ring through which kernels' events and dead letters leave the
 * device (daemon/abi/inbox_layout.h). It hands them to the hub. The loop's thread only.
 */
#ifndef RD_EVENT_RING_H
#define RD_EVENT_RING_H

#include "proto/base/error.h"

int rd_event_ring_open(struct rd_error *err);
void rd_event_ring_close(void);

/* What an engine inherits as RD_EVENT_RING_FD and RD_EVENT_RING_BELL_FD. */
int rd_event_ring_fd(void);
int rd_event_ring_bell_fd(void);

/* Takes all that is there. Before a version goes, as only it can tell what its records mean. */
void rd_event_ring_drain(void);

/* Once an engine is gone: takes every record that it left whole, and empties the ring. */
void rd_event_ring_reset(void);

#endif
