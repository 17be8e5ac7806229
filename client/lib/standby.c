/* Holding a queue's requests while it connects again. */
#include "client/lib/standby.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "client/lib/redial.h"

/* As in a transport, bytes are bounded apart from messages. */
#define HELD_BYTES (2u << 20)

struct held {
    STAILQ_ENTRY(held) link;
    uint64_t number;
    struct rd_lane_request request;
    struct rd_ticket ticket;
    uint32_t len;
    alignas(16) char data[];
};

struct rd_standby {
    struct rd_transport base; /* what the waiter watches while the real one owes nothing more */
    ringd_queue *queue;
    struct rd_redial redial;
    uint64_t give_up_ns; /* from then on, one failed attempt is enough; 0 until the first */

    STAILQ_HEAD(, held) held;
    struct held *reserved;
    uint32_t reserved_bytes, count;
    size_t bytes;

    /* Requests by number: those held so far, those before the latest attempt, those refused. */
    uint64_t added, covered, refused;
    struct rd_error refusal;
    struct rd_error setback;   /* the latest attempt's failure */
    struct rd_ticket answered; /* of the request that last failed here */
};

static bool wants_transport(const struct rd_standby *standby)
{
    return standby->count && standby->refused < standby->added;
}

static void standby_arm(struct rd_transport *transport)
{
    struct rd_standby *standby = (struct rd_standby *)transport;
    const struct held *first = STAILQ_FIRST(&standby->held);
    const ringd_queue *queue = standby->queue;
    uint64_t alarm = RD_NEVER;

    if (queue->in_transport || !queue->transport->ended ||
        (first && first->number < standby->refused))
        alarm = 0;
    else if (first && first->request.deadline_ns)
        alarm = first->request.deadline_ns;
    rd_redial_arm(&standby->redial, alarm, wants_transport(standby));
}

/* Arming does all there is to do. */
static void standby_wake(struct rd_transport *transport)
{
    (void)transport;
}

static int stand_by(ringd_queue *queue, struct rd_error *err)
{
    static const struct rd_transport_ops ops = {.arm = standby_arm, .wake = standby_wake};
    struct rd_standby *standby = calloc(1, sizeof *standby);

    if (!standby) {
        rd_fail(err, RINGD_E_SYSTEM, "out of memory");
        return RINGD_E_SYSTEM;
    }
    if (rd_redial_init(&standby->redial, err)) {
        free(standby);
        return RINGD_E_SYSTEM;
    }
    standby->base = (struct rd_transport){.ops = &ops, .fd = standby->redial.fd};
    standby->queue = queue;
    STAILQ_INIT(&standby->held);
    rd_fail(&standby->setback, RINGD_E_UNAVAILABLE, "the daemon has not answered yet");
    queue->standby = standby;
    return RINGD_OK;
}

static void remove_first(struct rd_standby *standby)
{
    struct held *first = STAILQ_FIRST(&standby->held);

    STAILQ_REMOVE_HEAD(&standby->held, link);
    standby->count--;
    standby->bytes -= first->len;
    free(first);
}

void rd_standby_close(ringd_queue *queue, bool inherited)
{
    struct rd_standby *standby = queue->standby;

    while (standby->count)
        remove_first(standby);
    rd_redial_close(&standby->redial, inherited);
    free(standby->reserved);
    free(standby);
    queue->standby = NULL;
}

int rd_standby_reserve(ringd_queue *queue, uint32_t len, void **data)
{
    struct rd_standby *standby;

    if (!queue->standby && stand_by(queue, rd_last_error()))
        return RINGD_E_SYSTEM;
    standby = queue->standby;
    if (queue->in_transport + standby->count >= queue->terms.capacity ||
        standby->bytes >= HELD_BYTES)
        return rd_fail_plainly(RINGD_E_FULL);

    /* A reservation that is large enough stays, as a call may be about to copy from it. */
    if (!standby->reserved || len > standby->reserved_bytes) {
        free(standby->reserved);
        standby->reserved = malloc(sizeof *standby->reserved + len);
        standby->reserved_bytes = len;
    }
    if (!standby->reserved)
        return rd_fail(rd_last_error(), RINGD_E_SYSTEM, "out of memory");
    *data = standby->reserved->data;
    return RINGD_OK;
}

/* Fails with why the request will not be sent, if that is known by now. */
static int check(const struct rd_standby *standby, const struct held *held, struct rd_error *err)
{
    const ringd_queue *queue = standby->queue;
    uint64_t deadline = held->request.deadline_ns;

    /* A new transport has not seen the failure. */
    if (held->request.flags & RD_REQUEST_CHAIN && !queue->in_transport && queue->last_status)
        return rd_fail(err, RINGD_E_CANCELLED, "%s", rd_status_text(RINGD_E_CANCELLED));
    if (held->number < standby->refused) {
        *err = standby->refusal;
        return err->status;
    }
    if (deadline && deadline <= rd_now_ns())
        return rd_fail(err, held->ticket.call ? RINGD_E_UNAVAILABLE : RINGD_E_EXPIRED,
                       "the request's time ran out, and it never ran: %s", standby->setback.text);
    if (!rd_terms_allow(&queue->terms, held->request.type, held->len))
        return rd_terms_refuse(&queue->terms, held->request.type, held->len, err);
    return RINGD_OK;
}

/* Returns whether it passed the last one on. */
static bool pass_on(struct rd_standby *standby)
{
    ringd_queue *queue = standby->queue;
    struct rd_transport *transport = queue->transport;
    struct rd_error ignored;
    bool any = false;
    void *room;

    for (struct held *first; (first = STAILQ_FIRST(&standby->held)); any = true) {
        if (check(standby, first, &ignored) ||
            transport->ops->reserve(transport, first->len, &room))
            return false;
        memcpy(room, first->data, first->len);
        rd_queue_send(queue, &first->request, first->len, &first->ticket);
        remove_first(standby);
    }
    return any;
}

/* Starts or feeds a transport, and steps aside once that has everything. */
static void press_on(struct rd_standby *standby)
{
    ringd_queue *queue = standby->queue;

    if (!queue->transport->ended && pass_on(standby) && !queue->has_reservation) {
        rd_waiter_watch(&queue->waiter, queue->transport);
        rd_standby_close(queue, false);
        return;
    }
    if (queue->transport->ended || (standby->count && !queue->in_transport))
        rd_waiter_watch(&queue->waiter, &standby->base);
    else
        rd_waiter_watch(&queue->waiter, queue->transport);
    if (queue->transport->ended && wants_transport(standby) &&
        rd_redial_begin(&standby->redial, queue->target, queue->terms.kernel, &queue->options)) {
        standby->covered = standby->added;
        if (!standby->give_up_ns)
            standby->give_up_ns = rd_target_deadline(queue->target);
    }
}

void rd_standby_submit(ringd_queue *queue, const struct rd_lane_request *request, uint32_t len,
                       const struct rd_ticket *ticket)
{
    struct rd_standby *standby = queue->standby;
    struct held *held = standby->reserved;

    held->number = standby->added++;
    held->request = *request;
    held->ticket = *ticket;
    held->len = len;
    STAILQ_INSERT_TAIL(&standby->held, held, link);
    standby->reserved = NULL;
    standby->count++;
    standby->bytes += len;
    press_on(standby);
}

static bool may_pass(int status)
{
    return status == RINGD_E_UNAVAILABLE || status == RINGD_E_DISCONNECTED ||
           status == RINGD_E_TIMEOUT || status == RINGD_E_BUSY || status == RINGD_E_LIMIT ||
           status == RINGD_E_SYSTEM;
}

/* A failure says nothing to requests that came after its attempt began. They get another. */
static void note_setback(struct rd_standby *standby, const struct rd_error *err)
{
    standby->setback = *err;
    if (may_pass(err->status)) {
        if (err->status != RINGD_E_TIMEOUT && rd_now_ns() < standby->give_up_ns)
            return;
        rd_fail(&standby->refusal, RINGD_E_UNAVAILABLE, "the request never ran: %s", err->text);
    } else {
        standby->refusal = *err;
        standby->give_up_ns = 0;
    }
    standby->refused = standby->covered;
}

static void conclude_attempt(struct rd_standby *standby)
{
    struct rd_opening opening;
    struct rd_error err;
    int status = rd_redial_conclude(&standby->redial, &opening, &err);

    if (!status && !(status = rd_queue_adopt(standby->queue, &opening, &err)))
        standby->give_up_ns = 0;
    if (status && status != RINGD_E_AGAIN)
        note_setback(standby, &err);
}

const struct rd_ticket *rd_standby_advance(ringd_queue *queue, struct rd_lane_reply *reply)
{
    struct rd_standby *standby = queue->standby;
    const struct held *first = STAILQ_FIRST(&standby->held);

    if (!queue->in_transport) {
        conclude_attempt(standby);
        if (first && check(standby, first, &queue->cause)) {
            *reply =
                (struct rd_lane_reply){.status = queue->cause.status, .data = queue->cause.text};
            standby->answered = first->ticket;
            remove_first(standby);
            return &standby->answered;
        }
    }
    press_on(standby);
    return NULL;
}

const char *rd_standby_excuse(const ringd_queue *queue)
{
    return queue->standby && queue->standby->count ? queue->standby->setback.text : NULL;
}
