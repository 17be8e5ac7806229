/*
 * attach.sock, where local callers get their lanes, since NNG cannot pass a descriptor. Each packet
 * is one frame. The loop's thread only.
 */
#ifndef RD_BROKER_NET_ATTACH_H
#define RD_BROKER_NET_ATTACH_H

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/manage/transfer.h"
#include "daemon/broker/net/listener.h"
#include "proto/base/paths.h"
#include "proto/wire/liveness.h"

#define RD_ATTACH_PACKET_BYTES (128u << 10)

/* Starts zeroed but for the first three. */
struct rd_attach_server {
    struct rd_admin *admin;
    struct rd_lane_table *lane_table;
    struct rd_transfers *transfers;

    struct rd_listener listener;
    struct rd_liveness liveness; /* goes with each lane */
    LIST_HEAD(, rd_attach_connection) connections;
    bool refusing; /* the owner sets it: every frame is answered `unavailable` */
    char received[RD_ATTACH_PACKET_BYTES];
};

/* Listens at `path`. Callers wait until the listener is started. */
int rd_attach_open(struct rd_attach_server *attach, const struct rd_socket_path *path,
                   struct rd_error *err);

/* Removes the socket, and hangs up on those who have no lane. Safe if it was never opened. */
void rd_attach_close(struct rd_attach_server *attach);

#endif
