/*
 * From a NATS message to its reply. It starts on its subscription's thread and usually ends there;
 * one that had to wait ends on the loop, which leaves the sending to the client thread.
 */
#include "daemon/broker/net/nats/calls.h"

#include <pthread.h>
#include <stdlib.h>

struct call {
    struct rd_nats_calls *calls;
    natsMsg *request;
    bool accepted;
    struct rd_identity sender;
    struct rd_call_batch batch;
};

/* Set while a subscription's thread is in its handler, where a reply can be sent directly. */
static _Thread_local natsConnection *handler_connection;

static size_t size_of(const natsMsg *message)
{
    return (size_t)rd_nats.natsMsg_GetDataLength(message);
}

static void send_reply(struct rd_nats_calls *calls, const natsMsg *request,
                       const struct rd_buffer *replies)
{
    const char *inbox = rd_nats.natsMsg_GetReply(request);
    struct rd_nats_outgoing *outgoing;
    void *body;

    if (replies->failed || !replies->len)
        return;
    if (handler_connection &&
        rd_nats.natsConnection_Publish(handler_connection, inbox, replies->data,
                                       (int)replies->len) != NATS_CONNECTION_CLOSED)
        return;
    if ((outgoing = rd_nats_outgoing_new(calls->client, inbox, replies->len, &body))) {
        memcpy(body, replies->data, replies->len);
        rd_nats_client_send(calls->client, outgoing);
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

static void finish(struct rd_call_batch *batch)
{
    struct call *call = RD_OWNER(batch, struct call, batch);
    struct rd_buffer *replies = &batch->replies;
    size_t limit = call->calls->client->max_payload;

    if (replies->len > limit && !replies->failed)
        cut_to_fit(replies, batch->frames_read, limit);
    rd_peer_reply(batch->peer, size_of(call->request), replies->len);
    send_reply(call->calls, call->request, replies);
    rd_peer_sent(batch->peer, replies->len);
    rd_buffer_free(replies);
    rd_nats.natsMsg_Destroy(call->request);
    call->calls->running -= call->accepted;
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

static void refuse_whole(struct rd_nats_calls *calls, natsMsg *message, const struct rd_error *err)
{
    struct rd_buffer reply = {0};

    rd_frame_append_error(&reply, &(struct rd_reply_header){0}, err->status, err->text);
    send_reply(calls, message, &reply);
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

static void serve(struct rd_nats_calls *calls, natsMsg *message)
{
    size_t most = calls->client->max_payload / RD_NATS_ERROR_BYTES;
    struct rd_error err = {0};
    struct call *call = NULL;

    if (check_frames(message, &err) > most)
        rd_fail(&err, RINGD_E_LIMIT,
                "the server's max_payload leaves room to answer %zu frames, so none of these ran",
                most);
    else if (!(call = malloc(sizeof *call)))
        rd_fail(&err, RINGD_E_LIMIT, "the daemon is out of memory; the request never ran");
    if (!call) {
        refuse_whole(calls, message, &err);
        return;
    }
    *call = (struct call){
        .calls = calls,
        .request = message,
        .batch = {.batches = calls->batches,
                  .peer = calls->peer,
                  .sender = &call->sender,
                  .finished = finish},
    };
    identify(&call->sender, rd_nats.natsMsg_GetReply(message));
    rd_peer_receive(calls->peer, size_of(message), &call->batch.refusal);
    if (err.status)
        call->batch.refusal = err;

    /* Count, then look: a stop announces, then reads the count. */
    calls->running++;
    if (calls->refusing)
        rd_fail_stopping(&call->batch.refusal);
    call->accepted = !call->batch.refusal.status;
    calls->running -= !call->accepted;
    rd_call_batch_start(&call->batch, rd_nats.natsMsg_GetData(message), size_of(message));
}

void rd_nats_on_call(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                     void *arg)
{
    struct rd_nats_calls *calls = arg;

    (void)subscription;
    pthread_rwlock_rdlock(&calls->open_lock);
    handler_connection = connection;
    if (calls->peer && has_inbox(message))
        serve(calls, message);
    else
        rd_nats.natsMsg_Destroy(message);
    handler_connection = NULL;
    pthread_rwlock_unlock(&calls->open_lock);
}

int rd_nats_calls_open(struct rd_nats_calls *calls, struct rd_error *err)
{
    calls->peer =
        rd_peer_open(calls->peers, &(struct rd_identity){.transport = RD_VIA_NATS}, false);
    return calls->peer ? 0
                       : rd_fail(err, RINGD_E_LIMIT, "limits.connections leaves no place for NATS");
}

void rd_nats_calls_close(struct rd_nats_calls *calls)
{
    pthread_rwlock_wrlock(&calls->open_lock);
    if (calls->peer)
        rd_peer_close(calls->peer);
    calls->peer = NULL;
    pthread_rwlock_unlock(&calls->open_lock);
}
