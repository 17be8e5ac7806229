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
    bool wanted; /* by ringd_poll(); else it is a ringd_call()'s, which may have given up */
};

struct ringd_queue {
    struct rd_transport *transport;
    struct rd_ticket *tickets; /* by number, modulo the transport's slots */
    unsigned generation;
    uint32_t next_flags, usual_flags; /* RD_REQUEST_* */
    uint32_t in_transport;            /* requests whose replies it has not given us */
    size_t outstanding;               /* requests whose replies we owe to ringd_poll() */
    bool has_reservation;
    uint32_t reserved_bytes;
    ringd_reply reply;
    struct rd_kept kept;
    struct rd_waiter waiter;
    struct rd_terms terms;
    struct rd_error cause;    /* of `reply`, where the transport gave none */
    struct rd_error fallback; /* why there is no lane */
};

static inline int rd_queue_check(const ringd_queue *queue)
{
    if (!queue) {
        rd_fail(rd_last_error(), RINGD_E_INVALID, "the queue is NULL");
        return RINGD_E_INVALID;
    }
    return queue->generation == rd_fork_generation ? RINGD_OK : rd_fail_plainly(RINGD_E_FORKED);
}

/* Keeps ringd_fd() truthful. Call after anything that sent, took or waited. */
static inline void rd_queue_announce(ringd_queue *queue)
{
    if (rd_waiter_has_fd(&queue->waiter))
        rd_waiter_announce(&queue->waiter, rd_kept_any(&queue->kept), queue->in_transport);
}

#endif
