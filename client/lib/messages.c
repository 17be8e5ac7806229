/*
 * Sending requests and taking replies. This is the hot path: on a lane whose replies come
 * promptly, nothing here makes a system call, allocates, locks, or reads the clock unasked.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/deadline.h"
#include "client/lib/queue.h"

static int check_wait(int64_t wait_us)
{
    if (wait_us >= RINGD_FOREVER)
        return RINGD_OK;
    return rd_fail(rd_last_error(), RINGD_E_INVALID, "wait_us is negative, but not RINGD_FOREVER");
}

/* Points *request at a struct of our size, using `spare` if need be, and checks it. */
static inline int check_request(const ringd_queue *queue, const ringd_request **request,
                                ringd_request *spare, size_t len)
{
    static const ringd_request defaults = RINGD_INIT(ringd_request);

    if (!*request) {
        *request = &defaults;
    } else if ((*request)->size != sizeof **request) {
        int status = rd_read_sized(spare, sizeof *spare, *request, "ringd_request");

        if (status)
            return status;
        *request = spare;
    }
    if (rd_terms_allow(&queue->terms, (*request)->type, len))
        return RINGD_OK;
    return rd_terms_refuse(&queue->terms, (*request)->type, len, rd_last_error());
}

/* What a request that was never sent is told by a transport that has ended. */
static int fail_as_ended(const ringd_queue *queue)
{
    int status = queue->transport->ended;

    if (status == RINGD_E_DISCONNECTED)
        status = RINGD_E_UNAVAILABLE;
    return rd_fail(rd_last_error(), status, "the queue to '%s' has ended (%s); open another",
                   queue->terms.kernel, rd_status_text(status));
}

static struct rd_ticket *ticket_of(const ringd_queue *queue, uint32_t seq)
{
    return &queue->tickets[seq & (queue->transport->slots - 1)];
}

/* Sends what is reserved. `now` is 0 if the clock has not been read. */
static inline struct rd_ticket *send_reserved(ringd_queue *queue, const ringd_request *request,
                                              size_t len, uint64_t now, uint64_t deadline)
{
    struct rd_lane_request header = {
        .type = request->type, .flags = queue->next_flags, .key = request->key};
    struct rd_ticket *ticket;

    if (!now && (request->timeout_us || queue->terms.profiling))
        now = rd_now_ns();
    if (request->timeout_us && rd_deadline(now, request->timeout_us) < deadline)
        deadline = rd_deadline(now, request->timeout_us);
    if (deadline != RD_NEVER)
        header.deadline_ns = deadline;

    ticket =
        ticket_of(queue, queue->transport->ops->submit(queue->transport, &header, (uint32_t)len));
    *ticket = (struct rd_ticket){.id = request->id, .submitted_ns = now, .type = request->type};
    queue->next_flags = queue->usual_flags;
    queue->has_reservation = false;
    queue->in_transport++;
    return ticket;
}

/* A lane carries only the number. */
static const char *explain(ringd_queue *queue, uint32_t type, int status)
{
    const char *kernel = queue->terms.kernel, *message = queue->terms.messages[type].name;

    rd_statuses_explain(&queue->terms.statuses, status, &queue->cause);
    rd_error_prefix(&queue->cause, "%s.%s: ", kernel, message);
    return queue->cause.text;
}

/* Moves the transport's next reply into queue->reply, and returns its ticket; or NULL. */
static inline const struct rd_ticket *take(ringd_queue *queue)
{
    ringd_reply *reply = &queue->reply;
    const struct rd_ticket *ticket;
    struct rd_lane_reply taken;

    if (!queue->transport->ops->take(queue->transport, &taken))
        return NULL;
    ticket = ticket_of(queue, taken.seq);
    queue->in_transport--;
    queue->waiter.quiet_since = 0;

    *reply = (ringd_reply){.status = taken.status, .type = ticket->type, .id = ticket->id};
    if (taken.status) {
        reply->error = taken.data ? taken.data : explain(queue, ticket->type, taken.status);
    } else {
        reply->data = taken.data;
        reply->len = taken.len;
    }
    if (queue->terms.profiling && taken.started_ns) {
        if (taken.started_ns > ticket->submitted_ns)
            reply->queue_ns = taken.started_ns - ticket->submitted_ns;
        reply->run_ns = taken.run_ns;
    }
    return ticket;
}

/* Waits for any reply, and keeps it if ringd_poll() wants it. RINGD_E_AGAIN if none came. */
static inline int absorb(ringd_queue *queue, struct rd_wait *wait, const struct rd_ticket **ticket)
{
    if (queue->outstanding && !rd_kept_prepare(&queue->kept))
        return rd_fail(rd_last_error(), RINGD_E_SYSTEM, "out of memory for replies not yet polled");
    while (!(*ticket = take(queue)))
        if (!rd_waiter_pause(&queue->waiter, wait))
            return RINGD_E_AGAIN;
    if ((*ticket)->wanted)
        rd_kept_add(&queue->kept, &queue->reply);
    return RINGD_OK;
}

static inline int try_reserve(ringd_queue *queue, size_t len, void **data)
{
    int status;

    if (queue->transport->ended)
        return fail_as_ended(queue);
    status = queue->transport->ops->reserve(queue->transport, (uint32_t)len, data);
    return status ? rd_fail_plainly(status) : RINGD_OK;
}

static int wait_for_room(ringd_queue *queue, size_t len, void **data, struct rd_wait *wait)
{
    const struct rd_ticket *ticket;
    int status;

    do {
        status = absorb(queue, wait, &ticket);
        if (!status)
            status = try_reserve(queue, len, data);
    } while (status == RINGD_E_FULL);
    rd_queue_announce(queue);
    return status == RINGD_E_AGAIN ? rd_fail_plainly(RINGD_E_FULL) : status;
}

int ringd_reserve(ringd_queue *queue, size_t len, void **data, int64_t wait_us)
{
    int status;

    if ((status = rd_queue_check(queue)) || (status = check_wait(wait_us)))
        return status;
    if (!data)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "there is nowhere to put the address");
    *data = NULL;
    queue->has_reservation = false;
    if (len > queue->terms.max_bytes)
        return rd_fail(rd_last_error(), RINGD_E_TOO_BIG,
                       "a request to '%s' has at most %u bytes, so %zu cannot be reserved",
                       queue->terms.kernel, queue->terms.max_bytes, len);

    status = try_reserve(queue, len, data);
    if (status == RINGD_E_FULL && wait_us)
        status = wait_for_room(queue, len, data, &(struct rd_wait){.wait_us = wait_us});
    queue->has_reservation = !status;
    queue->reserved_bytes = (uint32_t)len;
    return status;
}

int ringd_submit(ringd_queue *queue, const ringd_request *request, size_t len)
{
    ringd_request spare;
    int status;

    if ((status = rd_queue_check(queue)))
        return status;
    if (!queue->has_reservation)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "call ringd_reserve() before each submit");
    if (len > queue->reserved_bytes)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "%zu bytes were submitted, of %u reserved",
                       len, queue->reserved_bytes);
    if ((status = check_request(queue, &request, &spare, len)))
        return status;
    if (queue->transport->ended)
        return fail_as_ended(queue);

    send_reserved(queue, request, len, 0, RD_NEVER)->wanted = true;
    queue->outstanding++;
    rd_queue_announce(queue);
    return RINGD_OK;
}

/* Takes the next reply that is wanted, dropping those of calls that gave up. */
static inline bool take_wanted(ringd_queue *queue, int64_t wait_us)
{
    struct rd_wait wait = {.wait_us = wait_us};

    for (;;) {
        const struct rd_ticket *ticket = take(queue);

        if (ticket && ticket->wanted)
            return true;
        if (!ticket && !(queue->outstanding && rd_waiter_pause(&queue->waiter, &wait)))
            return false;
    }
}

int ringd_poll(ringd_queue *queue, const ringd_reply **reply, int64_t wait_us)
{
    int status;

    if ((status = rd_queue_check(queue)) || (status = check_wait(wait_us)))
        return status;
    if (!reply)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "there is nowhere to put the reply");

    if (rd_kept_any(&queue->kept)) {
        rd_kept_take(&queue->kept, &queue->reply);
    } else if (!take_wanted(queue, wait_us)) {
        if (rd_waiter_has_fd(&queue->waiter))
            rd_waiter_hush(&queue->waiter, queue->in_transport);
        rd_queue_announce(queue);
        *reply = NULL;
        return rd_fail_plainly(RINGD_E_AGAIN);
    }
    queue->outstanding--;
    rd_queue_announce(queue);
    *reply = &queue->reply;
    return RINGD_OK;
}

/* Waiting for room ends the previous reply, which is where `data` may well lie. */
static int copy_in_when_room(ringd_queue *queue, const void *data, size_t len, struct rd_wait *wait)
{
    void *copy = malloc(len + 1), *room = NULL;
    int status;

    if (!copy)
        return rd_fail(rd_last_error(), RINGD_E_SYSTEM, "out of memory");
    if (len)
        memcpy(copy, data, len);
    status = wait_for_room(queue, len, &room, wait);
    if (!status && room)
        memcpy(room, copy, len);
    free(copy);
    return status;
}

static inline int copy_in(ringd_queue *queue, const void *data, size_t len, struct rd_wait *wait)
{
    void *room = NULL;
    int status = try_reserve(queue, len, &room);

    if (status == RINGD_E_FULL)
        return copy_in_when_room(queue, data, len, wait);
    /* The bytes may be a reservation that this call has just taken back. */
    if (!status && room && len)
        memmove(room, data, len);
    return status;
}

int ringd_call(ringd_queue *queue, const ringd_request *request, const void *data, size_t len,
               const ringd_reply **reply, int64_t wait_us)
{
    struct rd_wait wait = {.wait_us = wait_us};
    const struct rd_ticket *ours, *ticket = NULL;
    ringd_request spare;
    int status;

    if (!reply)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "there is nowhere to put the reply");
    *reply = NULL;
    if ((status = rd_queue_check(queue)) || (status = check_wait(wait_us)) ||
        (status = check_request(queue, &request, &spare, len)))
        return status;
    if (len && !data)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "the request's data is NULL");

    if (rd_is_finite((uint64_t)wait_us))
        wait.began_ns = rd_now_ns();
    queue->has_reservation = false;
    if ((status = copy_in(queue, data, len, &wait)))
        return status;
    ours = send_reserved(queue, request, len, wait.began_ns,
                         rd_deadline(wait.began_ns, (uint64_t)wait_us));

    while (!status && ticket != ours)
        status = absorb(queue, &wait, &ticket);
    rd_queue_announce(queue);
    if (status == RINGD_E_AGAIN)
        return rd_fail(rd_last_error(), RINGD_E_TIMEOUT,
                       "no reply from %s.%s within %" PRId64 " us; the outcome is unknown",
                       queue->terms.kernel, queue->terms.messages[request->type].name, wait_us);
    if (status)
        return status;

    *reply = &queue->reply;
    if (queue->reply.status)
        return rd_fail(rd_last_error(), queue->reply.status, "%s", queue->reply.error);
    return RINGD_OK;
}
