/* The connections of the call and admin listeners, to which the daemon is NNG's REP. */
#ifndef RD_CALLERS_H
#define RD_CALLERS_H

#include <stdatomic.h>

#include "daemon/broker/net/connection.h"
#include "daemon/broker/net/request_budget.h"

struct rd_callers {
    struct rd_connections *connections;
    uint32_t max_message_bytes;
    struct rd_request_budget budget;
    atomic_bool refusing; /* every frame is answered `unavailable` */

    atomic_uint running; /* accepted messages that have no reply yet */
    atomic_uint unsent;  /* replies that wait for their connection */
    unsigned count;      /* connections that have greeted; the loop's */
};

/* For a listener whose context is a struct rd_callers. */
rd_accept_fn rd_callers_accept, rd_callers_accept_admin;

#endif
