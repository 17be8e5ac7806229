/* How a publisher learns that the durable kernels which subscribe have its events. Any thread. */
#ifndef RD_BROKER_EVENTS_DELIVERY_H
#define RD_BROKER_EVENTS_DELIVERY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

struct rd_delivery {
    atomic_size_t holders; /* the publisher while it waits, and each event once for each kernel */
    atomic_int failure;    /* why an event did not run, or may not have; else 0 */
    void (*on_settled)(void *arg); /* when only one holder is left */
    void *arg;
};

/* NULL stands for events that nobody waits for. */
static inline void rd_delivery_hold(struct rd_delivery *delivery)
{
    if (delivery)
        atomic_fetch_add(&delivery->holders, 1);
}

static inline void rd_delivery_release(struct rd_delivery *delivery, int failure)
{
    if (!delivery)
        return;

    void (*on_settled)(void *) = delivery->on_settled;
    void *arg = delivery->arg;

    if (failure)
        atomic_store(&delivery->failure, failure);
    switch (atomic_fetch_sub(&delivery->holders, 1)) {
    case 1:
        free(delivery);
        break;
    case 2:
        on_settled(arg);
        break;
    default:
        break;
    }
}

static inline bool rd_delivery_is_settled(struct rd_delivery *delivery)
{
    return atomic_load(&delivery->holders) == 1;
}

#endif
