/* Holding a queue's requests while it connects again. */
#include "client/lib/reconnect.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "client/lib/connector.h"

struct held_request {
    STAILQ_ENTRY(held_request) link;
    uint64_t number;
    struct rd_lane_request request;
    struct rd_request_info info;
    uint32_t len;
    alignas(16) char data[];
};

struct rd_reconnect {
    struct rd_queue_transport base; /* the waiter's, while no real transport owes a reply */
    ringd_queue *queue;
    struct rd_connector connector;
    uint64_t give_up_ns; /* after it, one failed attempt fails a request; 0 before any attempt */

    STAILQ_HEAD(, held_request) held;
    struct held_request *reserved;
    uint32_t reserved_bytes, count;
    size_t bytes;

    /* Counts of requests: all so far, those that the latest attempt is for, and those refused. */
    uint64_t added, covered, refused;
    struct rd_error refusal;
    struct rd_error last_failure;    /* of an attempt */
    struct rd_request_info answered; /* of the request that last failed here */
};

static bool wants_transport(const struct rd_reconnect *reconnect)
{
    return reconnect->count && reconnect->refused < reconnect->added;
}

static void reconnect_arm(struct rd_queue_transport *transport)
{
    struct rd_reconnect *reconnect = (struct rd_reconnect *)transport;
    const struct held_request *first = STAILQ_FIRST(&reconnect->held);
    const ringd_queue *queue = reconnect->queue;
    uint64_t alarm = RD_NEVER;

    if (queue->in_transport || !queue->transport->ended ||
        (first && first->number < reconnect->refused))
        alarm = 0;
    else if (first && first->request.deadline_ns)
        alarm = first->request.deadline_ns;
    rd_connector_arm(&reconnect->connector, alarm, wants_transport(reconnect));
}

/* Arming does all there is to do. */
static void reconnect_wake(struct rd_queue_transport *transport)
{
    (void)transport;
}

static int start_reconnecting(ringd_queue *queue, struct rd_error *err)
{
    static const struct rd_transport_ops ops = {.arm = reconnect_arm, .wake = reconnect_wake};
    struct rd_reconnect *reconnect = rd_allocate(sizeof *reconnect, err);

    if (!reconnect)
        return RINGD_E_SYSTEM;
    if (rd_connector_init(&reconnect->connector, err)) {
        free(reconnect);
        return RINGD_E_SYSTEM;
    }
    reconnect->base = (struct rd_queue_transport){.ops = &ops, .fd = reconnect->connector.fd};
    reconnect->queue = queue;
    STAILQ_INIT(&reconnect->held);
    rd_fail(&reconnect->last_failure, RINGD_E_UNAVAILABLE, "the daemon has not answered yet");
    queue->reconnect = reconnect;
    return RINGD_OK;
}

static void remove_first(struct rd_reconnect *reconnect)
{
    struct held_request *first = STAILQ_FIRST(&reconnect->held);

    STAILQ_REMOVE_HEAD(&reconnect->held, link);
    reconnect->count--;
    reconnect->bytes -= first->len;
    free(first);
}

void rd_reconnect_close(ringd_queue *queue, bool inherited)
{
    struct rd_reconnect *reconnect = queue->reconnect;

    while (reconnect->count)
        remove_first(reconnect);
    rd_connector_close(&reconnect->connector, inherited);
    free(reconnect->reserved);
    free(reconnect);
    queue->reconnect = NULL;
}

int rd_reconnect_reserve(ringd_queue *queue, uint32_t len, void **data)
{
    struct rd_reconnect *reconnect;

    if (!queue->reconnect && start_reconnecting(queue, rd_last_error()))
        return RINGD_E_SYSTEM;
    reconnect = queue->reconnect;
    if (queue->in_transport + reconnect->count >= queue->limits.capacity ||
        reconnect->bytes >= RD_HELD_BYTES)
        return rd_fail_plainly(RINGD_E_FULL);

    /* A reservation that is large enough stays, as a call may be about to copy from it. */
    if (!reconnect->reserved || len > reconnect->reserved_bytes) {
        free(reconnect->reserved);
        reconnect->reserved = malloc(sizeof *reconnect->reserved + len);
        reconnect->reserved_bytes = len;
    }
    if (!reconnect->reserved)
        return rd_fail(rd_last_error(), RINGD_E_SYSTEM, "out of memory");
    *data = reconnect->reserved->data;
    return RINGD_OK;
}

/* Fails with why the request will not be sent, if that is known by now. */
static int check(const struct rd_reconnect *reconnect, const struct held_request *held,
                 struct rd_error *err)
{
    const ringd_queue *queue = reconnect->queue;
    uint64_t deadline = held->request.deadline_ns;

    /* A new transport knows nothing of the failure before, so the chain is cancelled here. */
    if (held->request.flags & RD_REQUEST_CHAIN && !queue->in_transport && queue->last_status)
        return rd_fail(err, RINGD_E_CANCELLED, "%s", rd_status_text(RINGD_E_CANCELLED));
    if (held->number < reconnect->refused) {
        *err = reconnect->refusal;
        return err->status;
    }
    if (deadline && deadline <= rd_now_ns())
        return rd_fail(err, held->info.call ? RINGD_E_UNAVAILABLE : RINGD_E_EXPIRED,
                       "the request's time ran out, and it never ran: %s",
                       reconnect->last_failure.text);
    if (!rd_queue_limits_allow(&queue->limits, held->request.type, held->len))
        return rd_queue_limits_refuse(&queue->limits, held->request.type, held->len, err);
    return RINGD_OK;
}

/* Moves held requests to the transport. Returns whether it moved the last. */
static bool send_held(struct rd_reconnect *reconnect)
{
    ringd_queue *queue = reconnect->queue;
    struct rd_queue_transport *transport = queue->transport;
    struct rd_error ignored;
    bool any = false;
    void *room;

    for (struct held_request *first; (first = STAILQ_FIRST(&reconnect->held)); any = true) {
        if (check(reconnect, first, &ignored) ||
            transport->ops->reserve(transport, first->len, &room))
            return false;
        memcpy(room, first->data, first->len);
        rd_queue_send(queue, &first->request, first->len, &first->info);
        remove_first(reconnect);
    }
    return any;
}

/* Begins an attempt or sends what is held, and frees this state once nothing is. */
static void make_progress(struct rd_reconnect *reconnect)
{
    ringd_queue *queue = reconnect->queue;

    if (!queue->transport->ended && send_held(reconnect) && !queue->has_reservation) {
        rd_waiter_watch(&queue->waiter, queue->transport);
        rd_reconnect_close(queue, false);
        return;
    }
    if (queue->transport->ended || (reconnect->count && !queue->in_transport))
        rd_waiter_watch(&queue->waiter, &reconnect->base);
    else
        rd_waiter_watch(&queue->waiter, queue->transport);
    if (!queue->transport->ended || !wants_transport(reconnect))
        return;
    /* Before the attempt, so that one that uses all of its own time has used all of this. */
    if (!reconnect->give_up_ns)
        reconnect->give_up_ns = rd_endpoint_deadline(queue->endpoint);
    if (rd_connector_begin(&reconnect->connector, queue->endpoint, queue->limits.kernel,
                           &queue->options))
        reconnect->covered = reconnect->added;
}

void rd_reconnect_submit(ringd_queue *queue, const struct rd_lane_request *request, uint32_t len,
                         const struct rd_request_info *info)
{
    struct rd_reconnect *reconnect = queue->reconnect;
    struct held_request *held = reconnect->reserved;

    held->number = reconnect->added++;
    held->request = *request;
    held->info = *info;
    held->len = len;
    STAILQ_INSERT_TAIL(&reconnect->held, held, link);
    reconnect->reserved = NULL;
    reconnect->count++;
    reconnect->bytes += len;
    make_progress(reconnect);
}

/* The address and files were valid once: a host's name may go while its daemon restarts. */
static bool is_transient(int status)
{
    return status == RINGD_E_UNAVAILABLE || status == RINGD_E_DISCONNECTED ||
           status == RINGD_E_TIMEOUT || status == RINGD_E_BUSY || status == RINGD_E_LIMIT ||
           status == RINGD_E_SYSTEM || status == RINGD_E_INVALID;
}

/* An attempt's failure counts only for requests held before it began. The rest get another. */
static void note_failure(struct rd_reconnect *reconnect, const struct rd_error *err)
{
    reconnect->last_failure = *err;
    if (is_transient(err->status)) {
        if (rd_now_ns() < reconnect->give_up_ns)
            return;
        rd_fail(&reconnect->refusal, RINGD_E_UNAVAILABLE, "the request never ran: %s", err->text);
    } else {
        reconnect->refusal = *err;
        reconnect->give_up_ns = 0;
    }
    reconnect->refused = reconnect->covered;
}

static void finish_attempt(struct rd_reconnect *reconnect)
{
    struct rd_queue_setup setup;
    struct rd_error err;
    int status = rd_connector_finish(&reconnect->connector, &setup, &err);

    if (!status && !(status = rd_queue_adopt(reconnect->queue, &setup, &err))) {
        reconnect->give_up_ns = 0;
        /* The daemon's answer may have waited long for the caller, and the daemon died since. */
        setup.transport->ops->probe(setup.transport);
    } else if (status != RINGD_E_AGAIN) {
        note_failure(reconnect, &err);
    }
}

const struct rd_request_info *rd_reconnect_advance(ringd_queue *queue, struct rd_lane_reply *reply)
{
    struct rd_reconnect *reconnect = queue->reconnect;
    const struct held_request *first = STAILQ_FIRST(&reconnect->held);

    if (!queue->in_transport) {
        finish_attempt(reconnect);
        if (first && check(reconnect, first, &queue->cause)) {
            *reply =
                (struct rd_lane_reply){.status = queue->cause.status, .data = queue->cause.text};
            reconnect->answered = first->info;
            remove_first(reconnect);
            return &reconnect->answered;
        }
    }
    make_progress(reconnect);
    return NULL;
}

const char *rd_reconnect_held_reason(const ringd_queue *queue)
{
    return queue->reconnect && queue->reconnect->count ? queue->reconnect->last_failure.text : NULL;
}
