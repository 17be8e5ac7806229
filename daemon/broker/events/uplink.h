/*
 * The broker's end of the uplink: the ring through which kernels' events and dead letters leave the
 * device (daemon/dispatch/post.h). It hands them to the hub. The loop's thread only.
 */
#ifndef RD_UPLINK_H
#define RD_UPLINK_H

#include "proto/error.h"

int rd_uplink_open(struct rd_error *err);
void rd_uplink_close(void);

/* What an engine inherits as RD_UPLINK_FD and RD_UPLINK_BELL_FD. */
int rd_uplink_fd(void);
int rd_uplink_bell_fd(void);

/* Takes all that is there. Before a version goes, as only it can tell what its records mean. */
void rd_uplink_drain(void);

/* Once an engine is gone: takes every record that it left whole, and empties the ring. */
void rd_uplink_reset(void);

#endif
