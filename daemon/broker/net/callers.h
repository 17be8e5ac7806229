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

/* HTTP and gRPC clients share the budget and the counts, by which a stop waits for them too. */
struct rd_callers {
    struct rd_connections *connections;
    struct rd_call_batches *batches;
    struct rd_peers *peers;
    uint32_t max_message_bytes;
    struct rd_request_budget budget;
    atomic_bool refusing; /* every frame is answered `unavailable` */

    atomic_uint running; /* accepted messages that have no reply yet */
    atomic_uint unsent;  /* replies that wait for their connection */
    atomic_uint count;   /* connections that have greeted */
};

/*
 * rd_peer_receive(), and the refusal of what comes after a stop, unless `refusal` holds one
 * already. Returns whether the message is accepted, and so counts as `running`.
 */
bool rd_callers_receive(struct rd_callers *callers, struct rd_peer *peer, size_t len,
                        struct rd_error *refusal);

/* For a listener whose context is a struct rd_callers. */
rd_accept_fn rd_callers_accept;

#endif
