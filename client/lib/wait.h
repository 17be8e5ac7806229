/* How a queue passes the time until a reply comes: by spinning, sleeping, or an event loop. */
#ifndef RD_WAIT_H
#define RD_WAIT_H

#include "client/lib/transport/transport.h"

/* One queue's way of waiting. */
struct rd_queue_waiter {
    struct rd_queue_transport *transport;
    int64_t chosen_spin_us;
    int64_t spin_us;      /* on this transport; 0: sleep at once */
    uint64_t quiet_since; /* by the coarse clock; the queue zeroes it with every reply */

    /* ringd_fd(): an epoll set, so that it stays the same whatever it has to watch. */
    int epoll;    /* -1 until asked for */
    int ready_fd; /* an eventfd in the set, readable while the queue has ready replies */
    bool signalled;
    bool watching; /* the set holds the transport's descriptor */
};

/* One call's wait. Start it with `wait_us` alone: the clock is read only if it comes to that. */
struct rd_wait {
    int64_t wait_us;
    uint64_t began_ns;
    unsigned spins;
    bool done_spinning;
};

void rd_waiter_init(struct rd_queue_waiter *waiter, int64_t spin_us);
void rd_waiter_close(struct rd_queue_waiter *waiter);

/* Waits on `transport` from now on. Call it before closing the one before. */
void rd_waiter_watch(struct rd_queue_waiter *waiter, struct rd_queue_transport *transport);

/* Call after each look that found no reply. Returns false once it is time to stop looking. */
bool rd_waiter_pause(struct rd_queue_waiter *waiter, struct rd_wait *wait);

/* The descriptor, made on first use, or a status. */
int rd_waiter_fd(struct rd_queue_waiter *waiter, struct rd_error *err);

static inline bool rd_waiter_has_fd(const struct rd_queue_waiter *waiter)
{
    return waiter->epoll >= 0;
}

/* Has the descriptor be readable if replies are `ready`, or once one that is `expected` comes. */
void rd_waiter_update_fd(struct rd_queue_waiter *waiter, bool ready, bool expected);

/* Stops the descriptor being readable for replies that have been taken. Update it afterwards. */
void rd_waiter_clear_fd(struct rd_queue_waiter *waiter, bool expected);

#endif
