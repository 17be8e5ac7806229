/* What a queue is made of: queue.c opens and closes one, and messages.c moves its messages. */
#ifndef RD_QUEUE_H
#define RD_QUEUE_H

#include "client/lib/api.h"
#include "client/lib/kept.h"
#include "client/lib/wait.h"

/* What a reply needs to know of its request. */
struct rd_ticket {
    uint64_t id;
    uint64_t submitted_ns; /* if the queue is profiling */
    uint32_t type;
    uint32_t
        call; /* which ringd_call() sent it, and may have given up; 0 if ringd_poll() wants it */
};

struct ringd_queue {
    struct rd_transport *transport;
    struct rd_standby *standby; /* unless NULL, requests go there; see standby.h */
    struct rd_ticket *tickets;  /* by number, modulo the transport's slots */
    unsigned generation;
    uint32_t next_flags, usual_flags; /* RD_REQUEST_* */
    uint32_t in_transport;            /* requests whose replies it has not given us */
    size_t outstanding;               /* requests whose replies we owe to ringd_poll() */
    bool has_reservation;
    uint32_t reserved_bytes;
    void *reserved;   /* the latest reservation */
    uint32_t calls;   /* numbers them */
    int last_status;  /* of the latest reply taken */
    uint64_t used_ns; /* by the coarse clock: when it last began to send, with nothing in flight */
    ringd_reply reply;
    struct rd_kept kept;
    struct rd_waiter waiter;
    struct rd_terms terms;
    struct rd_error cause;    /* of `reply`, where the transport gave none */
    struct rd_error fallback; /* why there is no lane */

    /* For opening the next transport. */
    struct rd_target *target;
    ringd_queue_options options;
};

static inline int rd_queue_check(const ringd_queue *queue)
{
    if (!queue) {
        rd_fail(rd_last_error(), RINGD_E_INVALID, "the queue is NULL");
        return RINGD_E_INVALID;
    }
    return queue->generation == rd_fork_generation ? RINGD_OK : rd_fail_plainly(RINGD_E_FORKED);
}

/* Takes over the opening's transport, even on failure. The one before must have no requests. */
int rd_queue_adopt(ringd_queue *queue, const struct rd_opening *opening, struct rd_error *err);

static inline struct rd_ticket *rd_queue_ticket(const ringd_queue *queue, uint32_t seq)
{
    return &queue->tickets[seq & (queue->transport->slots - 1)];
}

/* Submits what the transport has reserved. */
static inline void rd_queue_send(ringd_queue *queue, const struct rd_lane_request *request,
                                 uint32_t len, const struct rd_ticket *ticket)
{
    *rd_queue_ticket(queue, queue->transport->ops->submit(queue->transport, request, len)) =
        *ticket;
    queue->in_transport++;
}

/* Whether what the waiter watches has anything to tell. */
static inline bool rd_queue_expects(const ringd_queue *queue)
{
    return queue->in_transport || queue->waiter.transport != queue->transport;
}

/* Keeps ringd_fd() truthful. Call after anything that sent, took or waited. */
static inline void rd_queue_announce(ringd_queue *queue)
{
    if (rd_waiter_has_fd(&queue->waiter))
        rd_waiter_announce(&queue->waiter, rd_kept_any(&queue->kept), rd_queue_expects(queue));
}

#endif
