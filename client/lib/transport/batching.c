/*
 * A queue's transport over a channel. Requests wait in pending.c, and leave in batches, as a rule
 * one in flight at a time. Whoever finds the next batch due sends it: the caller as it submits, or
 * the receiver thread as a reply arrives. So a lone call leaves at once, and pipelined ones gather
 * for as long as they would have waited anyway.
 *
 * Neither may block in a send. What the connection does not take at once is left to a sender
 * thread, which is started when that first happens.
 */
#include "client/lib/transport/batching.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "client/lib/base/api.h"
#include "client/lib/transport/pending.h"
#include "proto/base/process.h"

static_assert(alignof(max_align_t) >= 16, "payloads come from malloc");

struct packed_batch {
    STAILQ_ENTRY(packed_batch) link;
    struct rd_outgoing_message message;
    uint8_t data[];
};

struct batching {
    struct rd_queue_transport base;
    struct rd_channel *channel;
    struct rd_queue_limits limits;
    pthread_t receiver, sender;

    /* Only the caller's thread touches these. */
    void *reserved, *reply;
    uint32_t reserved_bytes;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t has_unsent;
    struct rd_pending_requests pending;
    STAILQ_HEAD(, packed_batch) unsent; /* the sender's; the first stays until it has left */
    bool lost; /* nothing more is sent, and the transport ends once all are answered */
    bool armed, has_sender, closing;
};

static struct batching *batching_of(struct rd_queue_transport *transport)
{
    return (struct batching *)transport;
}

/* ---- Batches in flight, with the lock ---- */

static void accept_replies(struct batching *self, const struct rd_incoming_message *message)
{
    int status = rd_pending_unpack(&self->pending, message->id, message->data, message->len);

    /* A daemon that is stopping says so before it hangs up. */
    self->lost |= status == RINGD_E_UNAVAILABLE;
}

static void fail_batch(struct batching *self, uint32_t id, const struct rd_error *err)
{
    /* A batch that was too big never touched the connection. */
    self->lost |= err->status != RINGD_E_TOO_BIG;
    rd_pending_fail(&self->pending, id, err);
}

/* ---- Sending ---- */

static void *run_sender(void *arg);

static void send_planned(struct batching *self, size_t bytes)
{
    struct rd_pending_requests *pending = &self->pending;
    struct packed_batch *batch = malloc(sizeof *batch + RD_HEADROOM + bytes);
    int status = RINGD_E_TIMEOUT;
    struct rd_error err;
    uint32_t id;

    if (!batch) {
        /* A refusal cannot pass batches in flight, so then the transport ends instead. */
        if (pending->finished == pending->started)
            rd_pending_refuse(pending, RINGD_E_SYSTEM);
        else
            self->lost = true;
        return;
    }
    id = rd_pending_pack(pending, batch->data + RD_HEADROOM);
    batch->message = (struct rd_outgoing_message){batch->data, RD_HEADROOM + bytes, .id = id};

    if (STAILQ_EMPTY(&self->unsent))
        status = self->channel->ops->send(self->channel, &batch->message, 0, &err);
    if (status == RINGD_E_TIMEOUT &&
        (self->has_sender || !rd_start_thread(&self->sender, run_sender, self, &err))) {
        self->has_sender = true;
        STAILQ_INSERT_TAIL(&self->unsent, batch, link);
        pthread_cond_signal(&self->has_unsent);
        return;
    }
    free(batch);
    if (status)
        fail_batch(self, id, &err);
}

/* Sends what is due, unlocks, and wakes a caller that has a reply to take. */
static void advance_and_unlock(struct batching *self)
{
    bool wake;

    for (size_t bytes; (bytes = rd_pending_plan(&self->pending, !self->lost));)
        send_planned(self, bytes);
    wake = self->armed && self->pending.taken != self->pending.answered;
    if (wake)
        self->armed = false;
    pthread_mutex_unlock(&self->lock);
    if (wake)
        eventfd_write(self->base.fd, 1);
}

static void *run_sender(void *arg)
{
    struct batching *self = arg;

    for (;;) {
        struct packed_batch *batch;
        struct rd_error err;
        int status;

        pthread_mutex_lock(&self->lock);
        while (!(batch = STAILQ_FIRST(&self->unsent)) && !self->closing)
            pthread_cond_wait(&self->has_unsent, &self->lock);
        pthread_mutex_unlock(&self->lock);
        if (!batch)
            return NULL;
        status = self->channel->ops->send(self->channel, &batch->message, RD_NEVER, &err);

        pthread_mutex_lock(&self->lock);
        STAILQ_REMOVE_HEAD(&self->unsent, link);
        if (status)
            fail_batch(self, batch->message.id, &err);
        advance_and_unlock(self);
        free(batch);
    }
}

/* ---- Receiving ---- */

/*
 * How long the receiver waits, or 0 if no reply is to come. With nothing in flight it waits a whole
 * timeout, since a batch that leaves meanwhile is not overdue before then.
 */
static uint64_t receive_deadline(const struct batching *self)
{
    const struct rd_pending_requests *pending = &self->pending;

    if (pending->answered != pending->sent)
        return rd_deadline(pending->sent_ns, pending->reply_timeout_us);
    return self->lost ? 0 : rd_deadline(rd_now_ns(), pending->reply_timeout_us);
}

/* An overdue reply ends the transport as a lost connection does, so that none ever comes late. */
static void *run_receiver(void *arg)
{
    struct batching *self = arg;
    uint64_t deadline = rd_deadline(rd_now_ns(), self->channel->reply_timeout_us);

    while (deadline) {
        struct rd_incoming_message message;
        struct rd_error err;
        int status = self->channel->ops->receive(self->channel, &message, deadline, &err);

        /* Locked once for each reply: a second time, it would wait for the caller's next send. */
        pthread_mutex_lock(&self->lock);
        if (!status)
            accept_replies(self, &message);
        else if (status != RINGD_E_TIMEOUT || receive_deadline(self) <= deadline)
            for (uint32_t id = 0; id < RD_MAX_IN_FLIGHT; id++)
                fail_batch(self, id, &err);
        deadline = receive_deadline(self);
        advance_and_unlock(self);
    }
    return NULL;
}

/* ---- The transport, on the caller's thread ---- */

/* With the lock. */
static void notice_end(struct batching *self)
{
    if (self->lost && self->pending.answered == self->pending.submitted)
        self->base.ended = RINGD_E_DISCONNECTED;
}

static int batching_reserve(struct rd_queue_transport *transport, uint32_t len, void **data)
{
    struct batching *self = batching_of(transport);
    bool has_room;

    pthread_mutex_lock(&self->lock);
    notice_end(self);
    has_room = rd_pending_has_room(&self->pending);
    pthread_mutex_unlock(&self->lock);
    if (transport->ended)
        return transport->ended;
    if (!has_room)
        return RINGD_E_FULL;

    /* A reservation that is large enough stays, as a call may be about to copy from it. */
    if (!self->reserved || len > self->reserved_bytes) {
        free(self->reserved);
        self->reserved = malloc(len ? len : 1);
        self->reserved_bytes = len;
    }
    *data = self->reserved;
    return *data ? RINGD_OK : RINGD_E_SYSTEM;
}

static uint32_t batching_submit(struct rd_queue_transport *transport,
                                const struct rd_lane_request *request, uint32_t len)
{
    struct batching *self = batching_of(transport);
    uint32_t seq;

    pthread_mutex_lock(&self->lock);
    seq = rd_pending_add(&self->pending, request, self->reserved, len);
    advance_and_unlock(self);
    self->reserved = NULL;
    return seq;
}

static bool batching_take(struct rd_queue_transport *transport, struct rd_lane_reply *reply)
{
    struct batching *self = batching_of(transport);
    bool taken;

    pthread_mutex_lock(&self->lock);
    taken = rd_pending_take(&self->pending, reply);
    notice_end(self);
    advance_and_unlock(self);
    free(self->reply);
    self->reply = taken ? (void *)reply->data : NULL;
    return taken;
}

static void batching_arm(struct rd_queue_transport *transport)
{
    struct batching *self = batching_of(transport);

    pthread_mutex_lock(&self->lock);
    self->armed = true;
    advance_and_unlock(self);
}

static void batching_wake(struct rd_queue_transport *transport)
{
    eventfd_t count;

    eventfd_read(transport->fd, &count);
}

/* The receiver would notice too, but it may not have run yet. */
static void batching_probe(struct rd_queue_transport *transport)
{
    struct batching *self = batching_of(transport);

    if (!self->channel->ops->is_closed(self->channel))
        return;
    pthread_mutex_lock(&self->lock);
    self->lost = true;
    notice_end(self);
    advance_and_unlock(self);
}

static void destroy(struct batching *self)
{
    rd_channel_close(self->channel, false);
    rd_pending_free(&self->pending);
    pthread_cond_destroy(&self->has_unsent);
    pthread_mutex_destroy(&self->lock);
    if (self->base.fd >= 0)
        close(self->base.fd);
    free(self->reserved);
    free(self->reply);
    free(self);
}

static void batching_close(struct rd_queue_transport *transport, bool inherited)
{
    struct batching *self = batching_of(transport);

    if (inherited) {
        rd_channel_close(self->channel, true);
        close(transport->fd);
        return;
    }
    pthread_mutex_lock(&self->lock);
    self->lost = self->closing = true;
    pthread_cond_signal(&self->has_unsent);
    pthread_mutex_unlock(&self->lock);
    self->channel->ops->hang_up(self->channel);
    pthread_join(self->receiver, NULL);
    if (self->has_sender)
        pthread_join(self->sender, NULL);
    destroy(self);
}

static const struct rd_transport_ops batching_ops = {
    .reserve = batching_reserve,
    .submit = batching_submit,
    .take = batching_take,
    .arm = batching_arm,
    .wake = batching_wake,
    .probe = batching_probe,
    .close = batching_close,
};

/* ---- Opening ---- */

static int check_engine(struct rd_channel *channel, const struct rd_queue_setup *setup,
                        struct rd_error *err)
{
    json_object *reply;
    int status;

    if (!(setup->endpoint->flags & RINGD_REQUIRE_GPU))
        return RINGD_OK;
    if (!(status = rd_channel_ask(channel, "ping", NULL, setup->deadline, &reply, err)))
        status = rd_endpoint_allow_engine(setup->endpoint, reply, err);
    json_object_put(reply);
    return status;
}

static int learn_limits(struct rd_channel *channel, struct rd_queue_setup *setup,
                        struct rd_error *err)
{
    json_object *request = json_object_new_object(), *reply;
    struct rd_error ignored;
    int status;

    rd_json_set_string(request, "kernel", setup->kernel);
    if (!(status = rd_channel_ask(channel, "describe", request, setup->deadline, &reply, err)))
        status = rd_queue_limits_read(&setup->limits, reply, &setup->options, err);
    json_object_put(reply);
    /* So that `ringctl top` can show it. Nothing depends on the answer. */
    if (!status && setup->fallback.status) {
        rd_json_set_string(request, "reason", setup->fallback.text);
        rd_channel_ask(channel, "fallback", request, setup->deadline, &reply, &ignored);
        json_object_put(reply);
    }
    json_object_put(request);
    return status;
}

static int start(struct batching *self, struct rd_queue_setup *setup, struct rd_error *err)
{
    struct rd_channel *channel = self->channel;
    struct rd_pending_requests *pending = &self->pending;

    if (self->base.fd < 0)
        return rd_fail_errno(err, "cannot make a queue");
    if (check_engine(channel, setup, err) || learn_limits(channel, setup, err))
        return err->status;
    self->limits = setup->limits;
    channel->kernel = self->limits.kernel;
    if (rd_pending_init(pending, &self->limits, err))
        return err->status;
    if (pending->batch_bytes > channel->max_bytes)
        pending->batch_bytes = channel->max_bytes;
    if (pending->batch_reply_bytes > channel->max_bytes)
        pending->batch_reply_bytes = channel->max_bytes;
    pending->max_in_flight = channel->matches_ids ? RD_MAX_IN_FLIGHT : 1;
    pending->reply_timeout_us = channel->reply_timeout_us;
    self->base.slots = pending->slots;
    return rd_start_thread(&self->receiver, run_receiver, self, err);
}

int rd_batching_open(struct rd_channel *channel, struct rd_queue_setup *setup, struct rd_error *err)
{
    struct batching *self = rd_allocate(sizeof *self, err);

    if (!self) {
        rd_channel_close(channel, false);
        return err->status;
    }
    self->base = (struct rd_queue_transport){&batching_ops, channel->name,
                                             .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    self->channel = channel;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_unsent, NULL);
    STAILQ_INIT(&self->unsent);
    if (start(self, setup, err)) {
        destroy(self);
        return err->status;
    }
    setup->transport = &self->base;
    return RINGD_OK;
}
