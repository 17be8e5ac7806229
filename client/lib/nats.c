/*
 * The wire of a link over NATS. One thread waits for replies, and another sends the batches that
 * could fill the socket's buffer. Nothing tells of a daemon that dies with a batch, so silence ends
 * the link as a lost connection does: no reply is ever late, and a dead server is left behind.
 */
#include <stdlib.h>

#include "client/lib/api.h"
#include "client/lib/inbox.h"
#include "client/lib/link.h"

/* The last batch has been answered, so this much fits the socket at once. */
#define PROMPT_BYTES 8192u

struct wire {
    struct rd_link link;
    struct rd_inbox inbox;
    pthread_t receiver, sender;
    bool has_receiver, has_sender;
    uint64_t first_look; /* the receiver's */

    /* Under the link's lock. */
    pthread_cond_t work;
    void *parcel; /* a batch for the sender */
    size_t parcel_bytes;
    bool leaving;
};

static struct wire *wire_of(struct rd_link *link)
{
    return (struct wire *)link;
}

static void lose(struct rd_link *link, const struct rd_error *err)
{
    link->lost = true;
    rd_backlog_fail_with(&link->backlog, err);
}

static void *send_parcels(void *arg)
{
    struct wire *wire = arg;
    struct rd_link *link = &wire->link;
    struct rd_error err;

    pthread_mutex_lock(&link->lock);
    while (!wire->leaving) {
        size_t bytes = wire->parcel_bytes;
        void *parcel = wire->parcel;
        int status;

        if (!parcel) {
            pthread_cond_wait(&wire->work, &link->lock);
            continue;
        }
        wire->parcel = NULL;
        pthread_mutex_unlock(&link->lock);
        status = rd_inbox_send(&wire->inbox, link->terms.kernel, parcel, bytes, &err);
        free(parcel);
        pthread_mutex_lock(&link->lock);
        if (status) {
            lose(link, &err);
            rd_link_advance_and_unlock(link);
            pthread_mutex_lock(&link->lock);
        }
    }
    pthread_mutex_unlock(&link->lock);
    return NULL;
}

static int hand_over(struct wire *wire, size_t bytes, struct rd_error *err)
{
    if (bytes > wire->inbox.max_payload)
        return rd_fail(err, RINGD_E_TOO_BIG,
                       "a NATS message has at most %zu bytes (the server's max_payload), and this "
                       "request takes %zu; it never ran",
                       wire->inbox.max_payload, bytes);
    if (!wire->has_sender && rd_start_thread(&wire->sender, send_parcels, wire, err))
        return err->status;
    wire->has_sender = true;
    if (!(wire->parcel = malloc(bytes)))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    wire->parcel_bytes = bytes;
    rd_backlog_pack(&wire->link.backlog, wire->parcel);
    pthread_cond_signal(&wire->work);
    return RINGD_OK;
}

static void wire_send(struct rd_link *link, size_t bytes)
{
    struct wire *wire = wire_of(link);
    char batch[PROMPT_BYTES];
    struct rd_error err;

    if (bytes > sizeof batch || bytes > wire->inbox.max_payload) {
        if (hand_over(wire, bytes, &err))
            rd_backlog_refuse_with(&link->backlog, &err);
        return;
    }
    rd_backlog_pack(&link->backlog, batch);
    if (rd_inbox_send(&wire->inbox, link->terms.kernel, batch, bytes, &err))
        lose(link, &err);
}

/* Whatever leaves during an idle wait is due no sooner than that wait ends. 0: nothing will. */
static uint64_t next_look(const struct rd_link *link)
{
    const struct rd_backlog *backlog = &link->backlog;

    if (backlog->answered != backlog->sent)
        return rd_deadline(backlog->sent_ns, backlog->patience_us);
    return link->lost ? 0 : rd_deadline(rd_now_ns(), backlog->patience_us);
}

/* It takes the lock once for each reply: a second time it would wait for the caller's send. */
static void *receive(void *arg)
{
    struct wire *wire = arg;
    struct rd_link *link = &wire->link;
    struct rd_error err;

    for (uint64_t deadline = wire->first_look; deadline;) {
        natsMsg *message = rd_inbox_receive(&wire->inbox, link->terms.kernel, deadline, &err);

        pthread_mutex_lock(&link->lock);
        if (message)
            rd_link_receive(link, rd_nats.natsMsg_GetData(message),
                            (size_t)rd_nats.natsMsg_GetDataLength(message));
        else if (err.status != RINGD_E_TIMEOUT || next_look(link) <= deadline)
            lose(link, &err);
        deadline = next_look(link);
        rd_link_advance_and_unlock(link);
        rd_nats.natsMsg_Destroy(message);
    }
    return NULL;
}

static int wire_ask(struct rd_link *link, const char *type, json_object *payload, uint64_t deadline,
                    json_object **reply, struct rd_error *err)
{
    return rd_inbox_ask(&wire_of(link)->inbox, type, payload, deadline, reply, err);
}

static void wire_hang_up(struct rd_link *link)
{
    struct wire *wire = wire_of(link);

    pthread_mutex_lock(&link->lock);
    wire->leaving = true;
    pthread_cond_signal(&wire->work);
    pthread_mutex_unlock(&link->lock);
    rd_inbox_hang_up(&wire->inbox);
    if (wire->has_receiver)
        pthread_join(wire->receiver, NULL);
    if (wire->has_sender)
        pthread_join(wire->sender, NULL);
    rd_inbox_close(&wire->inbox);
    pthread_cond_destroy(&wire->work);
    free(wire->parcel);
}

static int prepare(struct wire *wire, struct rd_opening *opening, struct rd_error *err)
{
    struct rd_backlog *backlog = &wire->link.backlog;

    pthread_cond_init(&wire->work, NULL);
    if (rd_inbox_open(&wire->inbox, opening->target, opening->deadline, err) ||
        rd_link_open(&wire->link, opening, err))
        return err->status;
    if (backlog->batch_bytes > wire->inbox.max_payload)
        backlog->batch_bytes = wire->inbox.max_payload;
    if (backlog->batch_reply_bytes > wire->inbox.max_payload)
        backlog->batch_reply_bytes = wire->inbox.max_payload;
    backlog->patience_us = (uint64_t)opening->target->timeout_us;
    wire->first_look = next_look(&wire->link);
    if (rd_start_thread(&wire->receiver, receive, wire, err)) {
        opening->transport = NULL;
        return err->status;
    }
    wire->has_receiver = true;
    return RINGD_OK;
}

int rd_open_nats(struct rd_opening *opening, struct rd_error *err)
{
    static const struct rd_wire ops = {wire_ask, wire_send, wire_hang_up};
    struct rd_link *link = rd_link_new(sizeof(struct wire), "nats", &ops, err);
    int status = link ? prepare(wire_of(link), opening, err) : err->status;

    if (link && status)
        rd_link_close(&link->base, false);
    return status;
}
