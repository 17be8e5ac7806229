/* How a queue passes the time until a reply comes: by spinning, sleeping, or an event loop. */
#ifndef RD_WAIT_H
#define RD_WAIT_H

#include "client/lib/transport.h"

/* One queue's way of waiting. */
struct rd_waiter {
    struct rd_transport *transport;
    int64_t chosen_spin_us;
    int64_t spin_us;      /* on this transport; 0: sleep at once */
    uint64_t quiet_since; /* by the coarse clock; the queue zeroes it with every reply */

    /* ringd_fd(): an epoll set, so that it stays the same whatever it has to watch. */
    int epoll; /* -1 until asked for */
    int bell;  /* an eventfd in the set, readable while the queue keeps replies */
    bool ringing;
    bool watching; /* the set holds the transport's descriptor */
};

/* One call's wait. Start it with `wait_us` alone: the clock is read only if it comes to that. */
struct rd_wait {
    int64_t wait_us;
    uint64_t began_ns;
    unsigned spins;
    bool sleepy; /* the time for spinning is over */
};

void rd_waiter_init(struct rd_waiter *waiter, int64_t spin_us);
void rd_waiter_close(struct rd_waiter *waiter);

/* Waits on `transport` from now on. Call it before closing the one before. */
void rd_waiter_watch(struct rd_waiter *waiter, struct rd_transport *transport);

/* Call after each look that found no reply. Returns false once it is time to stop looking. */
bool rd_waiter_pause(struct rd_waiter *waiter, struct rd_wait *wait);

/* The descriptor, made on first use, or a status. */
int rd_waiter_fd(struct rd_waiter *waiter, struct rd_error *err);

static inline bool rd_waiter_has_fd(const struct rd_waiter *waiter)
{
    return waiter->epoll >= 0;
}

/* Has the descriptor be readable if replies are `kept`, or once one that is `expected` comes. */
void rd_waiter_announce(struct rd_waiter *waiter, bool kept, bool expected);

/* Stops the descriptor being readable for replies that have been taken. Announce afterwards. */
void rd_waiter_hush(struct rd_waiter *waiter, bool expected);

#endif
