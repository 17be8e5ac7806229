/*
 * The requests of a queue that has no lane, from submission until their replies are taken, and
 * their packing into batches of frames. The daemon keeps order only within one batch, so several
 * are in flight only if no unanswered request needs an order. batching.c's lock guards every call.
 *
 * Requests are numbered as they are submitted, and
 *
 *   taken <= answered <= sent <= submitted
 */
#ifndef RD_PENDING_H
#define RD_PENDING_H

#include "client/lib/transport/transport.h"

#define RD_MAX_IN_FLIGHT 4 /* as many lanes as the broker lends to one connection */

/* A batch that has been sent. Batches come back in any order, and are answered in the order sent.
 */
struct rd_sent_batch {
    uint32_t first, end; /* the numbers of its first request, and of the one after its last */
    uint64_t sent_ns;
    bool awaited; /* else its requests have their outcomes, and may be waiting for older batches */
};

struct rd_pending_requests {
    const struct rd_queue_limits *limits;
    struct rd_pending_entry *entries;
    uint32_t slots;
    uint32_t taken, answered, sent, submitted;
    size_t unsent_bytes, untaken_bytes;
    uint32_t ordered; /* unanswered requests that keep batches from overlapping */

    struct rd_sent_batch in_flight[RD_MAX_IN_FLIGHT]; /* by id: a count modulo max_in_flight */
    uint32_t finished, started;                       /* counts of batches */
    uint32_t max_in_flight; /* 1, unless the channel can match replies to batches */

    /* The channel's limits may lower these. One frame goes whatever its size. */
    size_t batch_bytes, batch_reply_bytes;
    uint64_t reply_timeout_us; /* no request starts later than this after it was sent */

    uint32_t planned; /* frames in the batch that is due */
    uint64_t sent_ns; /* when the latest batch left */
    int last_status;  /* of the request before `answered` */
};

int rd_pending_init(struct rd_pending_requests *pending, const struct rd_queue_limits *limits,
                    struct rd_error *err);
void rd_pending_free(struct rd_pending_requests *pending);

bool rd_pending_has_room(const struct rd_pending_requests *pending);

/* Takes `data`, which came from malloc(), and returns the request's number. */
uint32_t rd_pending_add(struct rd_pending_requests *pending, const struct rd_lane_request *request,
                        void *data, uint32_t len);

/*
 * The bytes of the batch that is due, or 0. Requests that must not run, or cannot without a
 * connection, are answered here instead. Follow it with one of the next two.
 */
size_t rd_pending_plan(struct rd_pending_requests *pending, bool connected);

/* Writes that batch, which is then in flight, and returns its id. */
uint32_t rd_pending_pack(struct rd_pending_requests *pending, void *batch);

/* Answers its first request without sending it. Only with no batch in flight. */
void rd_pending_refuse(struct rd_pending_requests *pending, int status);

/*
 * Each ends a batch, if one of that id is awaited: with the daemon's replies, or with one error for
 * all. The first returns the status of the batch's last request.
 */
int rd_pending_unpack(struct rd_pending_requests *pending, uint32_t id, const void *replies,
                      size_t len);
void rd_pending_fail(struct rd_pending_requests *pending, uint32_t id, const struct rd_error *err);

/* As a transport's take(), but reply->data is the caller's to free(). */
bool rd_pending_take(struct rd_pending_requests *pending, struct rd_lane_reply *reply);

#endif
