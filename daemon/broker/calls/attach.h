/*
 * attach.sock, where local callers get their lanes, since NNG cannot pass a descriptor. Each packet
 * is one frame. The loop's thread only.
 */
#ifndef RD_ATTACH_H
#define RD_ATTACH_H

#include "proto/base/paths.h"

/* Listens at `path`, which is ours to replace. Callers wait until rd_attach_start. */
int rd_attach_open(const struct rd_socket_path *path, struct rd_error *err);
void rd_attach_start(void);

/* From now on every frame is answered `unavailable`. */
void rd_attach_refuse(void);

/* Removes the socket, and hangs up on those who have no lane. Safe if it was never opened. */
void rd_attach_close(void);

#endif
