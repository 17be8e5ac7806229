/*
 * From a NATS message to its reply. It starts on its subscription's thread and usually ends there;
 * one that had to wait ends on the loop, which leaves the sending to the courier.
 */
#include "daemon/broker/nats/nats_calls.h"

#include <pthread.h>
#include <stdlib.h>

#include "daemon/broker/calls/exchange.h"
#include "daemon/broker/nats/courier.h"
#include "proto/base/text.h"

struct call {
    natsMsg *request;
    bool accepted;
    struct rd_identity sender;
    struct rd_exchange exchange;
};

/* Handlers share it while they work, so that closing waits for those that only refuse, too. */
static pthread_rwlock_t open_lock = PTHREAD_RWLOCK_INITIALIZER;
static struct rd_peer *peer;

static atomic_bool refusing;
static atomic_uint running;

/* Set while a subscription's thread is in its handler. */
static _Thread_local natsConnection *in_hand;

static size_t size_of(const natsMsg *message)
{
    return (size_t)rd_nats.natsMsg_GetDataLength(message);
}

static void send_reply(const natsMsg *request, const struct rd_buffer *replies)
{
    const char *inbox = rd_nats.natsMsg_GetReply(request);
    struct rd_inbox_header *letter;
    void *body;

    if (replies->failed || !replies->len)
        return;
    if (in_hand && rd_nats.natsConnection_Publish(in_hand, inbox, replies->data,
                                                  (int)replies->len) != NATS_CONNECTION_CLOSED)
        return;
    if ((letter = rd_letter_new(inbox, replies->len, &body))) {
        memcpy(body, replies->data, replies->len);
        rd_courier_post(letter);
    }
}

/* Keeps the replies that fit, in order, and has an error in the place of each other. */
static void cut_to_fit(struct rd_buffer *replies, size_t frames, size_t limit)
{
    struct rd_buffer kept = {0};
    struct rd_error err;

    for (struct rd_batch batch = rd_batch_of(replies->data, replies->len); !batch.done;) {
        const uint8_t *start = batch.next;
        struct rd_reply_header header;
        const void *payload;
        size_t len;

        if (rd_batch_next_reply(&batch, &header, &payload, &err))
            break;
        len = RD_HEADER_BYTES + (size_t)header.len;
        frames -= frames > 0;
        if (kept.len + len + frames * RD_NATS_ERROR_BYTES <= limit) {
            rd_buffer_append(&kept, start, len);
            continue;
        }
        rd_fail(&err, RINGD_E_TOO_BIG,
                "a NATS message has at most %zu bytes (the server's max_payload), and has no room "
                "for this reply of %zu; the request %s",
                limit, len, header.status < 0 ? "failed" : "ran");
        rd_frame_append_error(&kept, &header, header.status ? header.status : err.status, err.text);
    }
    rd_buffer_free(replies);
    *replies = kept;
}

static void finish(struct rd_exchange *exchange)
{
    struct call *call = RD_OWNER(exchange, struct call, exchange);
    struct rd_buffer *replies = &exchange->replies;
    size_t limit = rd_courier_max_payload();

    if (replies->len > limit && !replies->failed)
        cut_to_fit(replies, exchange->frames_read, limit);
    rd_peer_reply(exchange->peer, size_of(call->request), replies->len);
    send_reply(call->request, replies);
    rd_peer_sent(exchange->peer, replies->len);
    rd_buffer_free(replies);
    rd_nats.natsMsg_Destroy(call->request);
    running -= call->accepted;
    free(call);
}

/*
 * NATS grants subjects, and picks daemons by them, so a message may call only the kernel that its
 * subject names. Returns how many frames it has.
 */
static size_t check_frames(const natsMsg *message, struct rd_error *refusal)
{
    const char *subject = rd_nats.natsMsg_GetSubject(message);
    const char *kernel = subject + strlen(RD_NATS_CALLS);
    size_t len = strcspn(kernel, "."), frames = 0;
    struct rd_request_header header;
    struct rd_error ignored;
    const void *payload;

    for (struct rd_batch batch = rd_batch_of(rd_nats.natsMsg_GetData(message), size_of(message));
         !batch.done; frames++)
        if (!rd_batch_next_request(&batch, &header, &payload, &ignored) &&
            (strncmp(header.kernel, kernel, len) || header.kernel[len]) &&
            strcmp(header.kernel, RD_BROKER_KERNEL))
            rd_fail(refusal, RINGD_E_DENIED,
                    "a message on %s cannot call '%s', so none of its frames ran", subject,
                    header.kernel);
    return frames;
}

static void refuse_whole(natsMsg *message, const struct rd_error *err)
{
    struct rd_buffer reply = {0};

    rd_frame_append_error(&reply, &(struct rd_reply_header){0}, err->status, err->text);
    send_reply(message, &reply);
    rd_buffer_free(&reply);
    rd_nats.natsMsg_Destroy(message);
}

/* Clients keep the start of their reply subjects, and vary the last of three or more parts. */
static void identify(struct rd_identity *sender, const char *inbox)
{
    const char *last = strrchr(inbox, '.');

    sender->transport = RD_VIA_NATS;
    rd_printable(sender->name, sizeof sender->name, inbox,
                 last != strchr(inbox, '.') ? (size_t)(last - inbox) : strlen(inbox));
}

/* A reply goes out with the daemon's rights, so it must not pass for an event or a command. */
static bool has_inbox(const natsMsg *message)
{
    const char *inbox = rd_nats.natsMsg_GetReply(message);

    return inbox && *inbox != '$' && strncmp(inbox, RD_NATS_EVENTS, strlen(RD_NATS_EVENTS)) &&
           strncmp(inbox, RD_NATS_CALLS, strlen(RD_NATS_CALLS));
}

static void serve(natsMsg *message)
{
    size_t most = rd_courier_max_payload() / RD_NATS_ERROR_BYTES;
    struct rd_error err = {0};
    struct call *call = NULL;

    if (check_frames(message, &err) > most)
        rd_fail(&err, RINGD_E_LIMIT,
                "the server's max_payload leaves room to answer %zu frames, so none of these ran",
                most);
    else if (!(call = calloc(1, sizeof *call)))
        rd_fail(&err, RINGD_E_LIMIT, "the daemon is out of memory; the request never ran");
    if (!call) {
        refuse_whole(message, &err);
        return;
    }
    call->request = message;
    identify(&call->sender, rd_nats.natsMsg_GetReply(message));
    call->exchange.peer = peer;
    call->exchange.sender = &call->sender;
    call->exchange.finished = finish;
    rd_peer_receive(peer, size_of(message), &call->exchange.refusal);
    if (err.status)
        call->exchange.refusal = err;

    /* Count, then look: a stop announces, then reads the count. */
    running++;
    if (refusing)
        rd_fail_stopping(&call->exchange.refusal);
    call->accepted = !call->exchange.refusal.status;
    running -= !call->accepted;
    rd_exchange_start(&call->exchange, rd_nats.natsMsg_GetData(message), size_of(message));
}

void rd_nats_on_call(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                     void *arg)
{
    (void)subscription;
    (void)arg;
    pthread_rwlock_rdlock(&open_lock);
    in_hand = connection;
    if (peer && has_inbox(message))
        serve(message);
    else
        rd_nats.natsMsg_Destroy(message);
    in_hand = NULL;
    pthread_rwlock_unlock(&open_lock);
}

int rd_nats_calls_open(struct rd_error *err)
{
    peer = rd_peer_open(&(struct rd_identity){.transport = RD_VIA_NATS}, false);
    return peer ? 0 : rd_fail(err, RINGD_E_LIMIT, "limits.connections leaves no place for NATS");
}

void rd_nats_calls_close(void)
{
    pthread_rwlock_wrlock(&open_lock);
    if (peer)
        rd_peer_close(peer);
    peer = NULL;
    pthread_rwlock_unlock(&open_lock);
}

void rd_nats_calls_refuse(void)
{
    refusing = true;
}

unsigned rd_nats_calls_running(void)
{
    return running;
}
