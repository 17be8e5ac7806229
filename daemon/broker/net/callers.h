/*
 * The connections of the call and admin listeners, to which the daemon is NNG's REP. Any thread,
 * but opening and closing are the loop's.
 */
#ifndef RD_BROKER_NET_CALLERS_H
#define RD_BROKER_NET_CALLERS_H

#include <stdatomic.h>

#include "daemon/broker/calls/batch.h"
#include "daemon/broker/calls/peers.h"
#include "daemon/broker/net/connection.h"
#include "daemon/broker/net/listener.h"
#include "daemon/broker/net/request_budget.h"

struct rd_callers {
    struct rd_connections *connections;
    struct rd_call_batches *batches;
    struct rd_peers *peers;
    uint32_t max_message_bytes;
    struct rd_request_budget budget;
    atomic_bool refusing; /* every frame is answered `unavailable` */

    atomic_uint running; /* accepted messages that have no reply yet */
    atomic_uint unsent;  /* replies that wait for their connection */
    unsigned count;      /* connections that have greeted; the loop's */
};

/* For a listener whose context is a struct rd_callers. */
rd_accept_fn rd_callers_accept;

#endif
