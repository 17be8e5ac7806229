/* The messages that the broker answers itself, as kernel `ringd`. The loop's thread only. */
#ifndef RD_BROKER_ADMIN_CONTROL_H
#define RD_BROKER_ADMIN_CONTROL_H

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/base/completion.h"
#include "daemon/broker/calls/peers.h"
#include "proto/base/json.h"
#include "proto/wire/frame.h"

/*
 * The frame need not outlive the call. Unless the peer is the admin's, the answer comes before it
 * returns.
 */
void rd_control_ask(struct rd_admin *admin, struct rd_peer *peer,
                    const struct rd_request_header *header, const void *payload,
                    struct rd_completion *completion);

#endif
