/* What a queue is made of: queue.c opens and closes one, and messages.c moves its messages. */
#ifndef RD_QUEUE_H
#define RD_QUEUE_H

#include "client/lib/base/api.h"
#include "client/lib/ready_replies.h"
#include "client/lib/wait.h"

/* What a reply needs to know of its request. */
struct rd_request_info {
    uint64_t id;
    uint64_t submitted_ns; /* if the queue is profiling */
    uint32_t type;
    uint32_t call; /* the number of the ringd_call() that sent it; 0 if ringd_poll() wants it */
};

struct ringd_queue {
    unsigned generation;
    struct rd_queue_transport *transport;
    struct rd_reconnect *reconnect;   /* unless NULL, requests go there; see reconnect.h */
    struct rd_request_info *infos;    /* by number, modulo the transport's slots */
    uint32_t next_flags, usual_flags; /* RD_REQUEST_* */
    uint32_t in_transport;            /* requests whose replies it has not given us */
    size_t outstanding;               /* requests whose replies we owe to ringd_poll() */
    bool has_reservation;
    uint32_t reserved_bytes;
    void *reserved;    /* the latest reservation */
    uint32_t calls;    /* how many ringd_call()s there have been */
    int last_status;   /* of the latest reply taken */
    uint64_t alive_ns; /* by the coarse clock; see check_daemon_lives() in messages.c */
    ringd_reply reply;
    struct rd_ready_replies ready;
    struct rd_queue_waiter waiter;
    struct rd_queue_limits limits;
    struct rd_error cause;    /* of `reply`, where the transport gave none */
    struct rd_error fallback; /* why there is no lane */

    /* For opening the next transport. */
    struct rd_endpoint *endpoint;
    ringd_queue_options options;
};

static inline int rd_queue_check(const ringd_queue *queue)
{
    return rd_check_handle(queue, "queue");
}

/* Takes over the setup's transport, even on failure. The one before must have no requests. */
int rd_queue_adopt(ringd_queue *queue, const struct rd_queue_setup *setup, struct rd_error *err);

static inline struct rd_request_info *rd_queue_info(const ringd_queue *queue, uint32_t seq)
{
    return &queue->infos[seq & (queue->transport->slots - 1)];
}

/* Submits what the transport has reserved. */
static inline void rd_queue_send(ringd_queue *queue, const struct rd_lane_request *request,
                                 uint32_t len, const struct rd_request_info *info)
{
    *rd_queue_info(queue, queue->transport->ops->submit(queue->transport, request, len)) = *info;
    queue->in_transport++;
}

/* Whether a reply or a reconnection is under way, so that the descriptor must be armed. */
static inline bool rd_queue_expects(const ringd_queue *queue)
{
    return queue->in_transport || queue->waiter.transport != queue->transport;
}

/* Keeps ringd_fd() readable exactly when there is something to poll. Call after any change. */
static inline void rd_queue_update_fd(ringd_queue *queue)
{
    if (rd_waiter_has_fd(&queue->waiter))
        rd_waiter_update_fd(&queue->waiter,
                            rd_ready_replies_any(&queue->ready) || queue->transport->needs_take,
                            rd_queue_expects(queue));
}

#endif
