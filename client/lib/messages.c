/*
 * Sending requests and taking replies. This is the hot path: on a lane whose replies come
 * promptly, nothing here makes a system call, allocates, locks, or reads the exact clock unasked.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/copy.h"
#include "client/lib/standby.h"

/* After this long unused, a queue looks whether its daemon lives before it trusts it again. */
#define IDLE_NS RD_SECOND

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

/* A daemon that was killed left no mark in the lane, and what is sent there stays in doubt. */
static inline void look_after_idling(ringd_queue *queue)
{
    uint64_t now;

    if (queue->in_transport)
        return;
    now = rd_coarse_now_ns();
    if (now - queue->used_ns >= IDLE_NS)
        queue->transport->ops->wake(queue->transport);
    queue->used_ns = now;
}

/* Sends what is reserved. `now` is 0 if the clock has not been read. */
static inline void send_reserved(ringd_queue *queue, const ringd_request *request, size_t len,
                                 uint32_t call, uint64_t now, uint64_t deadline)
{
    struct rd_lane_request header = {
        .type = request->type, .flags = queue->next_flags, .key = request->key};
    struct rd_ticket ticket = {.id = request->id, .type = request->type, .call = call};

    if (!now && (request->timeout_us || queue->terms.profiling))
        now = rd_now_ns();
    if (request->timeout_us && rd_deadline(now, request->timeout_us) < deadline)
        deadline = rd_deadline(now, request->timeout_us);
    if (deadline != RD_NEVER)
        header.deadline_ns = deadline;
    ticket.submitted_ns = now;

    queue->next_flags = queue->usual_flags;
    queue->has_reservation = false;
    if (queue->standby)
        rd_standby_submit(queue, &header, (uint32_t)len, &ticket);
    else
        rd_queue_send(queue, &header, (uint32_t)len, &ticket);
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

    if (queue->transport->ops->take(queue->transport, &taken)) {
        ticket = rd_queue_ticket(queue, taken.seq);
        queue->in_transport--;
    } else if (!queue->standby || !(ticket = rd_standby_advance(queue, &taken))) {
        return NULL;
    }
    queue->last_status = taken.status;
    queue->waiter.quiet_since = 0;

    *reply = (ringd_reply){.status = taken.status, .type = ticket->type, .id = ticket->id};
    if (taken.status) {
        reply->error = taken.data ? taken.data : explain(queue, ticket->type, taken.status);
    } else {
        reply->data = taken.data;
        reply->len = taken.len;
    }
    if (taken.epoch) {
        reply->epoch = taken.epoch;
        reply->writes = taken.writes;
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
    if (queue->outstanding && !rd_kept_prepare(&queue->kept)) {
        rd_fail(rd_last_error(), RINGD_E_SYSTEM, "out of memory for replies not yet polled");
        return RINGD_E_SYSTEM;
    }
    while (!(*ticket = take(queue)))
        if (!rd_waiter_pause(&queue->waiter, wait))
            return RINGD_E_AGAIN;
    if (!(*ticket)->call)
        rd_kept_add(&queue->kept, &queue->reply);
    return RINGD_OK;
}

static inline int try_reserve(ringd_queue *queue, size_t len, void **data)
{
    if (!queue->standby) {
        int status = queue->transport->ops->reserve(queue->transport, (uint32_t)len, data);

        if (!queue->transport->ended)
            return status ? rd_fail_plainly(status) : RINGD_OK;
    }
    return rd_standby_reserve(queue, (uint32_t)len, data);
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

    look_after_idling(queue);
    status = try_reserve(queue, len, data);
    if (status == RINGD_E_FULL && wait_us)
        status = wait_for_room(queue, len, data, &(struct rd_wait){.wait_us = wait_us});
    queue->has_reservation = !status;
    queue->reserved_bytes = (uint32_t)len;
    queue->reserved = *data;
    return status;
}

/* The transport ended while the caller was writing into it. */
static int move_reservation(ringd_queue *queue, size_t len)
{
    void *room;
    int status = rd_standby_reserve(queue, (uint32_t)len, &room);

    if (!status)
        memcpy(room, queue->reserved, len);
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
    if (queue->transport->ended && !queue->standby && (status = move_reservation(queue, len)))
        return status;

    send_reserved(queue, request, len, 0, 0, RD_NEVER);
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

        if (ticket && !ticket->call)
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
            rd_waiter_hush(&queue->waiter, rd_queue_expects(queue));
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

static inline bool lies_in(const void *data, const void *start, size_t len)
{
    return (uintptr_t)data - (uintptr_t)start < len;
}

static inline int copy_in(ringd_queue *queue, const void *data, size_t len, struct rd_wait *wait)
{
    void *room = NULL;
    int status = try_reserve(queue, len, &room);

    if (status == RINGD_E_FULL)
        return copy_in_when_room(queue, data, len, wait);
    if (status || !room || !len)
        return status;
    /* The bytes may be a reservation that this call has just taken back. */
    if (len >= RD_UNCACHED_BYTES && queue->transport->to_gpu && !lies_in(data, room, len) &&
        !lies_in(room, data, len))
        rd_copy_past_cache(room, data, len);
    else
        memmove(room, data, len);
    return RINGD_OK;
}

static int fail_unanswered(const ringd_queue *queue, uint32_t type, int64_t wait_us)
{
    const char *kernel = queue->terms.kernel, *message = queue->terms.messages[type].name;
    const char *excuse = rd_standby_excuse(queue);

    if (excuse)
        return rd_fail(rd_last_error(), RINGD_E_UNAVAILABLE,
                       "%s.%s could not be sent within %" PRId64 " us, and never ran: %s", kernel,
                       message, wait_us, excuse);
    return rd_fail(rd_last_error(), RINGD_E_TIMEOUT,
                   "no reply from %s.%s within %" PRId64 " us; the outcome is unknown", kernel,
                   message, wait_us);
}

/* RINGD_OK means that its reply, of whatever status, is in queue->reply. */
static inline int send_and_wait(ringd_queue *queue, const ringd_request *request, const void *data,
                                size_t len, struct rd_wait *wait)
{
    const struct rd_ticket *ticket = NULL;
    int status = copy_in(queue, data, len, wait);

    if (status)
        return status;
    if (!++queue->calls)
        queue->calls = 1;
    send_reserved(queue, request, len, queue->calls, wait->began_ns,
                  rd_deadline(wait->began_ns, (uint64_t)wait->wait_us));
    do
        status = absorb(queue, wait, &ticket);
    while (!status && ticket->call != queue->calls);
    return status == RINGD_E_AGAIN ? fail_unanswered(queue, request->type, wait->wait_us) : status;
}

/* Whether a call's transport ended before it ran, with no other request for it to overtake. */
static bool deserves_next_transport(const ringd_queue *queue)
{
    return queue->reply.status == RINGD_E_UNAVAILABLE && queue->transport->ended &&
           !queue->standby && !queue->outstanding && !queue->terms.stop_on_error;
}

int ringd_call(ringd_queue *queue, const ringd_request *request, const void *data, size_t len,
               const ringd_reply **reply, int64_t wait_us)
{
    struct rd_wait wait = {.wait_us = wait_us};
    ringd_request spare;
    bool data_lasts;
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
    data_lasts = !lies_in(data, queue->reply.data, queue->reply.len) &&
                 !(queue->has_reservation && lies_in(data, queue->reserved, queue->reserved_bytes));
    queue->has_reservation = false;
    look_after_idling(queue);
    status = send_and_wait(queue, request, data, len, &wait);
    if (!status && queue->reply.status && data_lasts && deserves_next_transport(queue))
        status = send_and_wait(queue, request, data, len, &wait);
    rd_queue_announce(queue);
    if (status)
        return status;

    *reply = &queue->reply;
    if (queue->reply.status)
        return rd_fail(rd_last_error(), queue->reply.status, "%s", queue->reply.error);
    return RINGD_OK;
}
