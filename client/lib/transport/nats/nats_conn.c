/* The channel to one NATS server, subscribed to at most one subject. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>

#include "client/lib/base/api.h"
#include "client/lib/transport/channel.h"
#include "proto/nats/nats.h"
#include "proto/wire/frame.h"

/* For one server, so that the next is tried even where there is no deadline. */
#define MAX_CONNECT_MS 5000

struct nats_conn {
    struct rd_channel base;
    natsConnection *connection;
    natsSubscription *subscription;
    natsMsg *reply;                       /* the latest received, */
    struct rd_buffer events;              /* or on a subscriber's channel its topic and frames */
    char reply_to[48 + RD_NATS_NAME_MAX]; /* the subject of its replies */
    char daemon[RD_NATS_NAME_MAX + 1];    /* empty: whichever serves the kernel */
};

static struct nats_conn *conn_of(struct rd_channel *channel)
{
    return (struct nats_conn *)channel;
}

/*
 * OpenSSL writes without MSG_NOSIGNAL, and a server can insist on TLS whatever the address says. So
 * SIGPIPE is blocked around all that may write, and the threads that nats.c starts meanwhile keep
 * it so. Returns whether there is a block to lift.
 */
static bool block_sigpipe(sigset_t *sigpipe)
{
    sigset_t before;

    sigemptyset(sigpipe);
    sigaddset(sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, sigpipe, &before);
    return !sigismember(&before, SIGPIPE);
}

#define WITHOUT_SIGPIPE(call)                                    \
    do {                                                         \
        sigset_t sigpipe;                                        \
        bool blocked = block_sigpipe(&sigpipe);                  \
        call;                                                    \
        if (blocked) {                                           \
            sigtimedwait(&sigpipe, NULL, &(struct timespec){0}); \
            pthread_sigmask(SIG_UNBLOCK, &sigpipe, NULL);        \
        }                                                        \
    } while (0)

static bool conn_is_closed(struct rd_channel *channel)
{
    return rd_nats.natsConnection_IsClosed(conn_of(channel)->connection);
}

static void conn_hang_up(struct rd_channel *channel)
{
    WITHOUT_SIGPIPE(rd_nats.natsConnection_Close(conn_of(channel)->connection));
}

static void conn_close(struct rd_channel *channel, bool inherited)
{
    struct nats_conn *conn = conn_of(channel);

    if (inherited)
        return;
    conn_hang_up(channel);
    rd_nats.natsMsg_Destroy(conn->reply);
    rd_nats.natsSubscription_Destroy(conn->subscription);
    rd_nats.natsConnection_Destroy(conn->connection);
    rd_buffer_free(&conn->events);
    free(conn);
}

/* ---- Sending ---- */

static int fail_as_lost(struct rd_error *err)
{
    return rd_fail(err, RINGD_E_DISCONNECTED,
                   "the connection to NATS was lost; the outcome is unknown");
}

/* Waits until the server has all that was sent. RINGD_E_DENIED if it has refused any subject. */
static int flush(struct nats_conn *conn, uint64_t deadline, struct rd_error *err)
{
    const char *refusal;
    natsStatus result;

    WITHOUT_SIGPIPE(result = rd_nats_flush(conn->connection, rd_ms_until(deadline)));
    if (result == NATS_TIMEOUT)
        return rd_fail(err, RINGD_E_TIMEOUT, "NATS did not answer in time; the outcome is unknown");
    if (result)
        return fail_as_lost(err);
    refusal = rd_nats_refusal(conn->connection);
    return refusal ? rd_fail(err, RINGD_E_DENIED, "NATS says: %s", refusal) : RINGD_OK;
}

/* Waits while the server does not read. `reply_to` may be NULL. */
static int publish(struct nats_conn *conn, const char *subject, const char *reply_to,
                   const void *frames, size_t len, struct rd_error *err)
{
    natsConnection *to = conn->connection;
    natsStatus result;

    WITHOUT_SIGPIPE(result = reply_to
                                 ? rd_nats.natsConnection_PublishRequest(to, subject, reply_to,
                                                                         frames, (int)len)
                                 : rd_nats.natsConnection_Publish(to, subject, frames, (int)len));
    return result ? fail_as_lost(err) : RINGD_OK;
}

static int subscribe(struct nats_conn *conn, const char *subject, struct rd_error *err)
{
    natsStatus result;

    WITHOUT_SIGPIPE(result = rd_nats.natsConnection_SubscribeSync(&conn->subscription,
                                                                  conn->connection, subject));
    return result ? rd_fail(err, RINGD_E_UNAVAILABLE, "cannot subscribe in NATS: %s",
                            rd_nats.natsStatus_GetText(result))
                  : RINGD_OK;
}

static int send_request(struct rd_channel *channel, struct rd_outgoing_message *message,
                        uint64_t deadline, struct rd_error *err)
{
    struct nats_conn *conn = conn_of(channel);
    size_t len = message->len - RD_HEADROOM;
    char subject[RD_NATS_SUBJECT_BYTES];

    if (!rd_name_is_valid(channel->kernel, strlen(channel->kernel), RD_KERNEL_NAME_MAX))
        return rd_fail(err, RINGD_E_UNKNOWN_KERNEL, "no kernel can have the id '%s'",
                       channel->kernel);
    if (len > channel->max_bytes)
        return rd_fail(err, RINGD_E_TOO_BIG,
                       "a NATS message has at most %zu bytes (the server's max_payload), and this "
                       "request takes %zu; it never ran",
                       channel->max_bytes, len);
    if (!deadline && len > RD_PROMPT_BYTES)
        return rd_fail_without_text(err, RINGD_E_TIMEOUT);
    if (conn_is_closed(channel))
        return rd_fail(err, RINGD_E_UNAVAILABLE,
                       "the connection to NATS was lost; the request never ran");
    /* Only now, as a publisher may have no right to subscribe. */
    if (!conn->subscription && subscribe(conn, conn->reply_to, err))
        return err->status;
    rd_nats_subject(subject, channel->kernel, conn->daemon);
    return publish(conn, subject, conn->reply_to, message->data + RD_HEADROOM, len, err);
}

/* ---- Publishing ---- */

/*
 * A publisher goes through no daemon. It numbers its events under an epoch of its own, and sends
 * them as a daemon sends those that it mirrors, so the server's permissions decide who may. In a
 * batch, each event is its topic, a NUL and its frame.
 */
static void add_event(struct rd_buffer *batch, struct rd_topic_table *topics, const char *topic,
                      const void *data, size_t len, bool raw)
{
    struct rd_topic *count = rd_topic_table_use(topics, topic);
    void *header;

    if (count && !count->epoch && getrandom(&count->epoch, sizeof count->epoch, 0) > 0)
        count->epoch = count->epoch >> 16 | 1;
    batch->failed |= !count;
    rd_buffer_append(batch, topic, strlen(topic) + 1);
    if ((header = rd_buffer_extend(batch, RD_HEADER_BYTES)) && count)
        rd_frame_write_event(
            header, &(struct rd_event_header){(uint32_t)len, ++count->seq, count->epoch, raw});
    rd_buffer_append(batch, data, len);
}

static int send_event(struct nats_conn *conn, const char *topic, const uint8_t *frame, size_t len,
                      struct rd_error *err)
{
    char subject[RD_NATS_SUBJECT_BYTES];

    if (len > conn->base.max_bytes)
        return rd_fail(err, RINGD_E_TOO_BIG,
                       "a NATS message has at most %zu bytes (the server's max_payload), so an "
                       "event that takes %zu was not published",
                       conn->base.max_bytes, len);
    snprintf(subject, sizeof subject, RD_NATS_EVENTS "%s", topic);
    return publish(conn, subject, NULL, frame, len, err);
}

static int publish_events(struct rd_channel *channel, struct rd_buffer *batch, uint64_t deadline,
                          struct rd_error *err)
{
    struct nats_conn *conn = conn_of(channel);
    const uint8_t *at = batch->data, *end = at + batch->len;
    struct rd_error later;
    int status = RINGD_OK;

    while (at < end) {
        const char *topic = (const char *)at;
        const uint8_t *frame = at + strlen(topic) + 1;
        struct rd_batch rest = rd_batch_of(frame, (size_t)(end - frame));
        struct rd_event_header header;
        const void *data;

        if (rd_batch_next_event(&rest, &header, &data, err))
            return err->status;
        at = frame + RD_HEADER_BYTES + header.len;
        if (send_event(conn, topic, frame, (size_t)(at - frame), &later) && !status) {
            *err = later;
            status = later.status;
        }
    }
    if (!flush(conn, deadline, err))
        return status;
    /* A connection remembers the server's refusal, so the next batch needs a new one. */
    conn_hang_up(channel);
    return err->status;
}

/* ---- Receiving ---- */

/* Replaces conn->reply. */
static natsStatus next_message(struct nats_conn *conn, uint64_t deadline)
{
    natsStatus result;

    rd_nats.natsMsg_Destroy(conn->reply);
    conn->reply = NULL;
    do
        result = rd_nats.natsSubscription_NextMsg(&conn->reply, conn->subscription,
                                                  rd_ms_until(deadline));
    while (result == NATS_TIMEOUT && rd_now_ns() < deadline);
    return result;
}

static int fail_as_unserved(const struct nats_conn *conn, struct rd_error *err)
{
    bool any_kernel = !strcmp(conn->base.kernel, RD_BROKER_KERNEL);
    char subject[RD_NATS_SUBJECT_BYTES];

    rd_nats_subject(subject, conn->base.kernel, conn->daemon);
    return rd_fail(err, RINGD_E_UNAVAILABLE, "NATS has no responders on %s: %s%s", subject,
                   any_kernel ? "no such daemon is connected"
                              : "no such daemon has the kernel loaded, serving and in nats.kernels",
                   any_kernel || *conn->daemon
                       ? ""
                       : "; one with state needs its daemon's name, as nats://HOST:PORT/NAME");
}

static int receive_reply(struct rd_channel *channel, struct rd_incoming_message *message,
                         uint64_t deadline, struct rd_error *err)
{
    struct nats_conn *conn = conn_of(channel);
    natsStatus result = next_message(conn, deadline);
    const char *refusal;

    if (result == NATS_NO_RESPONDERS || (!result && rd_nats.natsMsg_IsNoResponders(conn->reply)))
        return fail_as_unserved(conn, err);
    if (result == NATS_TIMEOUT && (refusal = rd_nats_refusal(conn->connection)))
        return rd_fail(err, RINGD_E_TIMEOUT, "no reply came through NATS, which says: %s", refusal);
    if (result == NATS_TIMEOUT)
        return rd_fail(err, RINGD_E_TIMEOUT,
                       "no reply came through NATS in time; the outcome is unknown");
    if (result)
        return fail_as_lost(err);
    *message =
        (struct rd_incoming_message){.data = rd_nats.natsMsg_GetData(conn->reply),
                                     .len = (size_t)rd_nats.natsMsg_GetDataLength(conn->reply)};
    return RINGD_OK;
}

/* What nats.c drops for a slow reader, or there is no memory for, is a gap like any other. */
static int receive_events(struct rd_channel *channel, struct rd_incoming_message *message,
                          uint64_t deadline, struct rd_error *err)
{
    struct nats_conn *conn = conn_of(channel);
    natsStatus result;

    while (!(result = next_message(conn, deadline)) || result == NATS_SLOW_CONSUMER) {
        const char *topic;
        int len;

        if (result || !(len = rd_nats.natsMsg_GetDataLength(conn->reply)))
            continue;
        topic = rd_nats.natsMsg_GetSubject(conn->reply) + strlen(RD_NATS_EVENTS);
        rd_buffer_clear(&conn->events);
        rd_buffer_append(&conn->events, topic, strlen(topic) + 1);
        rd_buffer_append(&conn->events, rd_nats.natsMsg_GetData(conn->reply), (size_t)len);
        *message = (struct rd_incoming_message){.data = conn->events.data, .len = conn->events.len};
        if (!conn->events.failed)
            return RINGD_OK;
    }
    return fail_as_lost(err);
}

/* ---- Connecting ---- */

/* Tries the servers in turn, from number `first`. */
static int connect_to_any(struct nats_conn *conn, const struct rd_endpoint *endpoint,
                          const struct rd_nats_address *address, uint64_t first, uint64_t deadline,
                          struct rd_error *err)
{
    const struct rd_nats_files files = {endpoint->nats_credentials, endpoint->tls_ca,
                                        endpoint->tls_cert, endpoint->tls_key,
                                        endpoint->tls_server_name};
    struct rd_nats_dialing dialing = {address, .files = &files, .name = "libringd"};
    struct rd_error latest;

    for (unsigned i = 0; i < address->count; i++) {
        int64_t share = (int64_t)rd_ms_until(deadline) / (address->count - i) + 1;

        dialing.server = &address->servers[(first + i) % address->count];
        dialing.timeout_ms = share < MAX_CONNECT_MS ? share : MAX_CONNECT_MS;
        if (!rd_nats_connect(&dialing, &conn->connection, &latest))
            return RINGD_OK;
        /* A server's refusal explains more than another's being down. */
        if (i == 0 || latest.status != RINGD_E_UNAVAILABLE)
            *err = latest;
    }
    return err->status;
}

/*
 * _INBOX.[USER.]PROCESS.CONNECTION. Daemons identify a caller by all but the last part, and the
 * user's name lets a server restrict each user to its own replies.
 */
static void name_replies(struct nats_conn *conn, const char *user, uint64_t process, uint64_t own)
{
    static _Atomic uint64_t first;
    uint64_t none = 0;
    struct rd_error ignored;
    bool plain = !rd_nats_check_name(user, &ignored);

    atomic_compare_exchange_strong(&first, &none, process);
    snprintf(conn->reply_to, sizeof conn->reply_to, "_INBOX.%.*s%s%016" PRIx64 ".%016" PRIx64,
             plain ? RD_NATS_NAME_MAX : 0, user, plain ? "." : "", first, own);
}

/* The threads of nats.c do not survive a fork. */
static int check_not_forked(struct rd_error *err)
{
    static atomic_uint first_user; /* its fork generation, plus 1 */
    unsigned us = rd_fork_generation + 1, first = 0;

    if (atomic_compare_exchange_strong(&first_user, &first, us) || first == us)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_FORKED,
                   "NATS does not work in a process forked after its first use; connect only after "
                   "forking");
}

static int connect_to_url(struct nats_conn *conn, const struct rd_endpoint *endpoint,
                          const char *url, uint64_t deadline, struct rd_error *err)
{
    struct rd_nats_address address = {0};
    uint64_t random[3];
    int status;

    if (rd_nats_parse(&address, url, err) || check_not_forked(err))
        return err->status;
    if (endpoint->flags & RINGD_REQUIRE_GPU && !*address.daemon)
        return rd_fail(err, RINGD_E_UNSUPPORTED,
                       "a GPU is required, but any daemon may answer; name one, as "
                       "nats://HOST:PORT/NAME");
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return rd_fail_errno(err, "cannot make up a NATS subject for replies");
    memcpy(conn->daemon, address.daemon, sizeof conn->daemon);
    name_replies(conn, address.user, random[1], random[2]);
    WITHOUT_SIGPIPE(status =
                        connect_to_any(conn, endpoint, &address, random[0] >> 1, deadline, err));
    return status;
}

struct rd_channel *rd_nats_channel_open(const struct rd_endpoint *endpoint, const char *url,
                                        const struct rd_buffer *prefixes, uint64_t deadline,
                                        struct rd_error *err)
{
    static const struct rd_channel_ops for_requests = {send_request,   receive_reply,  add_event,
                                                       publish_events, conn_is_closed, conn_hang_up,
                                                       conn_close};
    static const struct rd_channel_ops for_events = {
        .receive = receive_events, .hang_up = conn_hang_up, .close = conn_close};
    struct nats_conn *conn = rd_allocate(sizeof *conn, err);
    char subject[RD_NATS_SUBJECT_BYTES];

    if (!conn || connect_to_url(conn, endpoint, url, deadline, err)) {
        free(conn);
        return NULL;
    }
    conn->base = (struct rd_channel){
        prefixes ? &for_events : &for_requests,
        "nats",
        .max_bytes = (size_t)rd_nats.natsConnection_GetMaxPayload(conn->connection),
        .reply_timeout_us = (uint64_t)endpoint->timeout_us,
        .local_fd = -1,
        .established = true};
    if (!prefixes)
        return &conn->base;
    rd_nats_events_subject(subject, (const char *)prefixes->data, prefixes->len);
    if (!subscribe(conn, subject, err) && !flush(conn, deadline, err))
        return &conn->base;
    conn_close(&conn->base, false);
    return NULL;
}
