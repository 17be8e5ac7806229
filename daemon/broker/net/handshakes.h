/*
 * Accepted connections that have not yet shown who they are or what they want. They are bounded in
 * number and in time, so that silent ones cannot take every descriptor. One that is over a bound is
 * shut down, which its owner sees as a hang-up. Any thread.
 */
#ifndef RD_BROKER_NET_HANDSHAKES_H
#define RD_BROKER_NET_HANDSHAKES_H

#include <pthread.h>
#include <sys/queue.h>

#include "daemon/broker/auth/identity.h"
#include "daemon/broker/auth/quota.h"
#include "daemon/broker/base/settings.h"
#include "proto/base/stopwatch.h"

/* Starts zeroed. */
struct rd_handshake {
    int socket;
    struct rd_stopwatch age;
    struct rd_account *account; /* held while it is listed, and else NULL */
    TAILQ_ENTRY(rd_handshake) link;
};

struct rd_handshakes {
    struct rd_quotas *quotas; /* set by the owner */
    pthread_mutex_t lock;
    TAILQ_HEAD(, rd_handshake) list; /* oldest first */
    uint32_t max_count, max_ms;
};

void rd_handshakes_init(struct rd_handshakes *handshakes);
void rd_handshakes_set_limits(struct rd_handshakes *handshakes, const struct rd_limits *limits);

/* If there is no room, the user that has most loses its oldest. False for lack of memory. */
bool rd_handshake_begin(struct rd_handshakes *handshakes, struct rd_handshake *handshake,
                        int socket, const struct rd_identity *who);

/* At the latest before its socket is closed. It may be repeated. */
void rd_handshake_end(struct rd_handshakes *handshakes, struct rd_handshake *handshake);

/* Call it often compared with `max_ms`: a long gap counts as a suspension. */
void rd_handshakes_expire(struct rd_handshakes *handshakes);

#endif
