/*
 * Sending requests and taking replies. This is the hot path: on a lane whose replies come
 * promptly, nothing here makes a system call, allocates, locks, or reads the exact clock, unless
 * the caller sets a time limit or asks for profiling.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/copy.h"
#include "client/lib/reconnect.h"
#include "proto/wire/liveness.h"

/* Shorter than any restart of a daemon, and long enough that a busy caller never reaches it. */
#define PROBE_AFTER_NS (5 * RD_MS)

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
    if (rd_queue_limits_allow(&queue->limits, (*request)->type, len))
        return RINGD_OK;
    return rd_queue_limits_refuse(&queue->limits, (*request)->type, len, rd_last_error());
}

/*
 * Call just before sending. A request sent to a daemon that was killed would fail with its outcome
 * unknown, even if a new daemon is ready. On a socket only a system call can tell, so that is made
 * when there has been no sign of life for a while. A send with nothing in flight counts as one:
 * unless it is answered, the next send will find it in flight.
 */
static inline void check_daemon_lives(ringd_queue *queue)
{
    if (queue->transport->liveness) {
        if (rd_has_died(queue->transport->liveness))
            queue->transport->ops->probe(queue->transport);
        return;
    }

    uint64_t now = rd_coarse_now_ns();

    if (now - queue->alive_ns >= PROBE_AFTER_NS)
        queue->transport->ops->probe(queue->transport);
    else if (queue->in_transport)
        return;
    queue->alive_ns = now;
}

/* Sends what is reserved. `now` is 0 if the clock has not been read. */
static inline void send_reserved(ringd_queue *queue, const ringd_request *request, size_t len,
                                 uint32_t call, uint64_t now, uint64_t deadline)
{
    struct rd_lane_request header = {
        .type = request->type, .flags = queue->next_flags, .key = request->key};
    struct rd_request_info info = {.id = request->id, .type = request->type, .call = call};

    if (!now && (request->timeout_us || queue->limits.profiling))
        now = rd_now_ns();
    if (request->timeout_us && rd_deadline(now, request->timeout_us) < deadline)
        deadline = rd_deadline(now, request->timeout_us);
    if (deadline != RD_NEVER)
        header.deadline_ns = deadline;
    info.submitted_ns = now;

    queue->next_flags = queue->usual_flags;
    queue->has_reservation = false;
    if (queue->reconnect)
        rd_reconnect_submit(queue, &header, (uint32_t)len, &info);
    else
        rd_queue_send(queue, &header, (uint32_t)len, &info);
}

/* The text for a status that came without one, as all do on a lane. */
static const char *explain(ringd_queue *queue, uint32_t type, int status)
{
    const char *kernel = queue->limits.kernel, *message = queue->limits.messages[type].name;

    rd_statuses_explain(&queue->limits.statuses, status, &queue->cause);
    rd_error_prefix(&queue->cause, "%s.%s: ", kernel, message);
    return queue->cause.text;
}

/* Moves the transport's next reply into queue->reply, and returns its request's info; or NULL. */
static inline const struct rd_request_info *take(ringd_queue *queue)
{
    ringd_reply *reply = &queue->reply;
    const struct rd_request_info *info;
    struct rd_lane_reply taken;

    if (queue->transport->ops->take(queue->transport, &taken)) {
        info = rd_queue_info(queue, taken.seq);
        queue->in_transport--;
    } else if (!queue->reconnect || !(info = rd_reconnect_advance(queue, &taken))) {
        return NULL;
    }
    queue->last_status = taken.status;
    queue->waiter.quiet_since = 0;

    *reply = (ringd_reply){.status = taken.status, .type = info->type, .id = info->id};
    if (taken.status) {
        reply->error = taken.data ? taken.data : explain(queue, info->type, taken.status);
    } else {
        reply->data = taken.data;
        reply->len = taken.len;
    }
    if (taken.epoch) {
        reply->epoch = taken.epoch;
        reply->writes = taken.writes;
    }
    if (queue->limits.profiling && taken.started_ns) {
        if (taken.started_ns > info->submitted_ns)
            reply->queue_ns = taken.started_ns - info->submitted_ns;
        reply->run_ns = taken.run_ns;
    }
    return info;
}

/* Waits for any reply, and keeps it if ringd_poll() wants it. RINGD_E_AGAIN if none came. */
static inline int await_reply(ringd_queue *queue, struct rd_wait *wait,
                              const struct rd_request_info **info)
{
    if (queue->outstanding && !rd_ready_replies_prepare(&queue->ready)) {
        rd_fail(rd_last_error(), RINGD_E_SYSTEM, "out of memory for replies not yet polled");
        return RINGD_E_SYSTEM;
    }
    while (!(*info = take(queue)))
        if (!rd_waiter_pause(&queue->waiter, wait))
            return RINGD_E_AGAIN;
    if (!(*info)->call)
        rd_ready_replies_add(&queue->ready, &queue->reply);
    return RINGD_OK;
}

static inline int try_reserve(ringd_queue *queue, size_t len, void **data)
{
    if (!queue->reconnect) {
        int status = queue->transport->ops->reserve(queue->transport, (uint32_t)len, data);

        if (!queue->transport->ended)
            return status ? rd_fail_plainly(status) : RINGD_OK;
    }
    return rd_reconnect_reserve(queue, (uint32_t)len, data);
}

static int wait_for_room(ringd_queue *queue, size_t len, void **data, struct rd_wait *wait)
{
    const struct rd_request_info *info;
    int status;

    do {
        status = await_reply(queue, wait, &info);
        if (!status)
            status = try_reserve(queue, len, data);
    } while (status == RINGD_E_FULL);
    rd_queue_update_fd(queue);
    return status == RINGD_E_AGAIN ? rd_fail_plainly(RINGD_E_FULL) : status;
}

int ringd_reserve(ringd_queue *queue, size_t len, void **data, int64_t wait_us)
{
    int status;

    if ((status = rd_queue_check(queue)) || (status = rd_check_wait(wait_us)))
        return status;
    if (!data)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "there is nowhere to put the address");
    *data = NULL;
    queue->has_reservation = false;
    if (len > queue->limits.max_bytes)
        return rd_fail(rd_last_error(), RINGD_E_TOO_BIG,
                       "a request to '%s' has at most %u bytes, so %zu cannot be reserved",
                       queue->limits.kernel, queue->limits.max_bytes, len);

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
    int status = rd_reconnect_reserve(queue, (uint32_t)len, &room);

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
    check_daemon_lives(queue);
    if (queue->transport->ended && !queue->reconnect && (status = move_reservation(queue, len)))
        return status;

    send_reserved(queue, request, len, 0, 0, RD_NEVER);
    queue->outstanding++;
    rd_queue_update_fd(queue);
    return RINGD_OK;
}

/* Takes the next reply that is wanted, dropping those of calls that gave up. */
static inline bool take_wanted(ringd_queue *queue, int64_t wait_us)
{
    struct rd_wait wait = {.wait_us = wait_us};

    for (;;) {
        const struct rd_request_info *info = take(queue);

        if (info && !info->call)
            return true;
        if (!info && !(queue->outstanding && rd_waiter_pause(&queue->waiter, &wait)))
            return false;
    }
}

int ringd_poll(ringd_queue *queue, const ringd_reply **reply, int64_t wait_us)
{
    int status;

    if ((status = rd_queue_check(queue)) || (status = rd_check_wait(wait_us)))
        return status;
    if (!reply)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "there is nowhere to put the reply");

    if (rd_ready_replies_any(&queue->ready)) {
        rd_ready_replies_take(&queue->ready, &queue->reply);
    } else if (!take_wanted(queue, wait_us)) {
        if (rd_waiter_has_fd(&queue->waiter))
            rd_waiter_clear_fd(&queue->waiter, rd_queue_expects(queue));
        rd_queue_update_fd(queue);
        *reply = NULL;
        return rd_fail_plainly(RINGD_E_AGAIN);
    }
    queue->outstanding--;
    rd_queue_update_fd(queue);
    *reply = &queue->reply;
    return RINGD_OK;
}

/* Waiting for room releases the previous reply, and `data` may point into that. */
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
    const char *kernel = queue->limits.kernel, *message = queue->limits.messages[type].name;
    const char *reason = rd_reconnect_held_reason(queue);

    if (reason)
        return rd_fail(rd_last_error(), RINGD_E_UNAVAILABLE,
                       "%s.%s could not be sent within %" PRId64 " us, and never ran: %s", kernel,
                       message, wait_us, reason);
    return rd_fail(rd_last_error(), RINGD_E_TIMEOUT,
                   "no reply from %s.%s within %" PRId64 " us; the outcome is unknown", kernel,
                   message, wait_us);
}

/* RINGD_OK means that its reply, of whatever status, is in queue->reply. */
static inline int send_and_wait(ringd_queue *queue, const ringd_request *request, const void *data,
                                size_t len, struct rd_wait *wait)
{
    const struct rd_request_info *info = NULL;
    int status = copy_in(queue, data, len, wait);

    if (status)
        return status;
    if (!++queue->calls)
        queue->calls = 1;
    send_reserved(queue, request, len, queue->calls, wait->began_ns,
                  rd_deadline(wait->began_ns, (uint64_t)wait->wait_us));
    do
        status = await_reply(queue, wait, &info);
    while (!status && info->call != queue->calls);
    return status == RINGD_E_AGAIN ? fail_unanswered(queue, request->type, wait->wait_us) : status;
}

/* Whether a call's transport ended before it ran, with no other request for it to overtake. */
static bool may_send_again(const ringd_queue *queue)
{
    return queue->reply.status == RINGD_E_UNAVAILABLE && queue->transport->ended &&
           !queue->reconnect && !queue->outstanding && !queue->limits.stop_on_error;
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
    if ((status = rd_queue_check(queue)) || (status = rd_check_wait(wait_us)) ||
        (status = check_request(queue, &request, &spare, len)))
        return status;
    if (len && !data)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "the request's data is NULL");

    if (rd_is_finite((uint64_t)wait_us))
        wait.began_ns = rd_now_ns();
    data_lasts = !lies_in(data, queue->reply.data, queue->reply.len) &&
                 !(queue->has_reservation && lies_in(data, queue->reserved, queue->reserved_bytes));
    queue->has_reservation = false;
    check_daemon_lives(queue);
    status = send_and_wait(queue, request, data, len, &wait);
    if (!status && queue->reply.status && data_lasts && may_send_again(queue))
        status = send_and_wait(queue, request, data, len, &wait);
    rd_queue_update_fd(queue);
    if (status)
        return status;

    *reply = &queue->reply;
    if (queue->reply.status)
        return rd_fail(rd_last_error(), queue->reply.status, "%s", queue->reply.error);
    return RINGD_OK;
}
