/*
 * One connection that speaks NNG's wire protocol.
 *
 * It has at most one read and one write outstanding, whose callbacks run on NNG's threads and never
 * wait. A read's callback cuts what has come into messages and starts the next read before it hands
 * them over, so that another thread can take what follows. A write starts on the sender's thread if
 * the connection is idle, and else as the last one ends.
 *
 * Any thread may close it. Nothing begins after that, and once all that had begun has returned, the
 * loop takes it apart, which NNG does not let a callback do.
 */
#include "daemon/broker/net/connection.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "daemon/broker/base/lock.h"

#define MAX_THREADS 4
#define BUFFER_BYTES (16u << 10)     /* for reads; the rest of a longer body is read in place */
#define TLS_BUFFER_BYTES (32u << 10) /* for reads, and about as much goes in one write */

STAILQ_HEAD(messages, rd_incoming);

/* ---- Closing ---- */

static void close_locked(struct rd_connection *connection)
{
    if (connection->closed)
        return;
    connection->closed = true;
    if (connection->stream)
        nng_stream_close(connection->stream); /* which fails the outstanding read and write */
    if (!connection->busy)
        rd_post(connection->set->loop, &connection->on_closed);
}

void rd_connection_close(struct rd_connection *connection)
{
    RD_LOCK_SCOPE(&connection->lock);
    close_locked(connection);
}

/* The last step of whatever counts as `busy`. */
static void leave_and_unlock(struct rd_connection *connection)
{
    if (--connection->busy == 0 && connection->closed)
        rd_post(connection->set->loop, &connection->on_closed);
    pthread_mutex_unlock(&connection->lock);
}

static void on_closed(struct rd_task *task)
{
    struct rd_connection *connection = RD_OWNER(task, struct rd_connection, on_closed);
    struct rd_outgoing *unsent;

    /* Whoever posted this may not have unlocked yet. */
    pthread_mutex_lock(&connection->lock);
    pthread_mutex_unlock(&connection->lock);

    LIST_REMOVE(connection, link);
    rd_handshake_end(&connection->set->handshakes, &connection->handshake);
    nng_aio_free(connection->read_aio);
    nng_aio_free(connection->write_aio);
    nng_stream_free(connection->stream);
    rd_tls_server_free(connection->tls);
    rd_buffer_free(&connection->ciphertext);
    free(connection->buffer);
    while ((unsent = STAILQ_FIRST(&connection->queue))) {
        STAILQ_REMOVE_HEAD(&connection->queue, link);
        if (unsent != &connection->greeting)
            connection->protocol->sent(connection, unsent);
    }
    connection->protocol->closed(connection, connection->body);
}

/* ---- Writing, with the lock ---- */

static void consume(struct rd_outgoing *outgoing, size_t len)
{
    nng_iov *first = outgoing->parts;

    while (outgoing->count && len >= first->iov_len) {
        len -= first->iov_len;
        memmove(first, first + 1, --outgoing->count * sizeof *first);
    }
    if (outgoing->count)
        *first = (nng_iov){(uint8_t *)first->iov_buf + len, first->iov_len - len};
}

/* Returns the ciphertext to write next, which is made from `outgoing` once the last has gone. */
static nng_iov next_ciphertext(struct rd_connection *connection, struct rd_outgoing *outgoing)
{
    struct rd_buffer *text = &connection->ciphertext;

    if (connection->ciphertext_at < text->len)
        return (nng_iov){text->data + connection->ciphertext_at,
                         text->len - connection->ciphertext_at};
    for (size_t total = 0;
         outgoing && outgoing->count && total < TLS_BUFFER_BYTES && connection->tls->established;) {
        ssize_t len =
            rd_tls_write(connection->tls, outgoing->parts->iov_buf, outgoing->parts->iov_len);

        if (len < 0) {
            close_locked(connection);
            break;
        }
        consume(outgoing, (size_t)len);
        total += (size_t)len;
    }
    rd_tls_take_output(connection->tls, text);
    connection->ciphertext_at = 0;
    return (nng_iov){text->data, text->len};
}

static void start_write(struct rd_connection *connection)
{
    struct rd_outgoing *outgoing;

    if (connection->writing || connection->closed)
        return;
    outgoing = STAILQ_FIRST(&connection->queue);
    if (connection->tls) {
        nng_iov text = next_ciphertext(connection, outgoing);

        if (!text.iov_len || connection->closed)
            return;
        nng_aio_set_iov(connection->write_aio, 1, &text);
    } else if (outgoing) {
        nng_aio_set_iov(connection->write_aio, outgoing->count, outgoing->parts);
    } else {
        return;
    }
    connection->writing = true;
    connection->busy++;
    nng_stream_send(connection->stream, connection->write_aio);
}

static void on_written(void *arg)
{
    struct rd_connection *connection = arg;
    struct rd_outgoing *outgoing;

    pthread_mutex_lock(&connection->lock);
    outgoing = STAILQ_FIRST(&connection->queue);
    if (nng_aio_result(connection->write_aio))
        close_locked(connection);
    else if (connection->tls)
        connection->ciphertext_at += nng_aio_count(connection->write_aio);
    else
        consume(outgoing, nng_aio_count(connection->write_aio));

    /* Before the next write, so that a peer is never more than one message ahead of `sent`. */
    if (outgoing && !outgoing->count && connection->ciphertext_at == connection->ciphertext.len) {
        STAILQ_REMOVE_HEAD(&connection->queue, link);
        pthread_mutex_unlock(&connection->lock);
        if (outgoing != &connection->greeting)
            connection->protocol->sent(connection, outgoing);
        pthread_mutex_lock(&connection->lock);
    }
    connection->writing = false;
    start_write(connection);
    leave_and_unlock(connection);
}

bool rd_connection_send(struct rd_connection *connection, struct rd_outgoing *outgoing)
{
    RD_LOCK_SCOPE(&connection->lock);
    if (connection->closed)
        return false;
    STAILQ_INSERT_TAIL(&connection->queue, outgoing, link);
    start_write(connection);
    return true;
}

static void greet_locked(struct rd_connection *connection)
{
    const uint8_t greeting[] = RD_SP_GREETING((uint8_t)connection->protocol->own_role);

    memcpy(connection->greeting_bytes, greeting, sizeof greeting);
    connection->greeting =
        (struct rd_outgoing){.parts = {{connection->greeting_bytes, sizeof greeting}}, .count = 1};
    STAILQ_INSERT_TAIL(&connection->queue, &connection->greeting, link);
    start_write(connection);
}

void rd_connection_greet(struct rd_connection *connection)
{
    RD_LOCK_SCOPE(&connection->lock);
    greet_locked(connection);
}

/* ---- Reading, with the lock ---- */

static size_t buffer_bytes(const struct rd_connection *connection)
{
    return connection->tls ? TLS_BUFFER_BYTES : BUFFER_BYTES;
}

static void start_read(struct rd_connection *connection)
{
    nng_iov room = {connection->buffer, buffer_bytes(connection)};

    connection->reads_in_place = !connection->tls && connection->left >= room.iov_len;
    if (connection->reads_in_place)
        room = (nng_iov){connection->into, connection->left};
    if (connection->body && !connection->body_wait.read_at)
        connection->body_wait = rd_stopwatch_start();
    connection->busy++;
    nng_aio_set_iov(connection->read_aio, 1, &room);
    nng_stream_recv(connection->stream, connection->read_aio);
}

static void expect_head(struct rd_connection *connection)
{
    connection->reading = RD_READING_HEAD;
    connection->into = connection->head + connection->head_skip;
    connection->left = RD_SP_HEAD_BYTES - connection->head_skip;
    connection->body = NULL;
    connection->body_wait = (struct rd_stopwatch){0};
}

static void end_greeting(struct rd_connection *connection)
{
    if (!rd_sp_is_greeting(connection->head, connection->protocol->peer_role)) {
        /* Our own greeting tells the peer what it has reached. */
        if (!connection->protocol->greets_first)
            greet_locked(connection);
        start_write(connection);
        close_locked(connection);
        return;
    }
    rd_handshake_end(&connection->set->handshakes, &connection->handshake);
    expect_head(connection);
    connection->sent_more_than_greeting =
        connection->tls ? rd_tls_has_plaintext(connection->tls) : connection->unread.len > 0;
    connection->paused = true;
    connection->busy++;
    rd_post(connection->set->loop, &connection->on_greeted);
}

static void end_head(struct rd_connection *connection)
{
    bool is_head = connection->head_skip || connection->head[0] == 1;

    switch (is_head ? connection->protocol->reserve(connection, rd_sp_read_head(connection->head),
                                                    &connection->body)
                    : RD_DENIED) {
    case RD_RESERVED:
        connection->reading = RD_READING_BODY;
        connection->into = connection->body->data;
        connection->left = connection->body->len;
        break;
    case RD_DEFERRED:
        connection->paused = true;
        break;
    case RD_DENIED:
        close_locked(connection);
    }
}

/* Moves input to where it is awaited. Returns false if there is none. */
static bool fill(struct rd_connection *connection)
{
    ssize_t len = connection->tls ? rd_tls_read(connection->tls, connection->into, connection->left)
                                  : (ssize_t)rd_unread_take(&connection->unread, connection->into,
                                                            connection->left);

    if (len < 0) {
        start_write(connection); /* an alert says why, if the socket takes it at once */
        close_locked(connection);
        return true;
    }
    connection->into += len;
    connection->left -= (size_t)len;
    return len > 0;
}

/* Uses all input and reads on, unless the connection pauses or closes first. */
static void parse(struct rd_connection *connection, struct messages *whole)
{
    while (!connection->closed && !connection->paused) {
        if (connection->left) {
            if (fill(connection))
                continue;
            start_read(connection);
            break;
        }
        if (connection->reading == RD_READING_GREETING) {
            end_greeting(connection);
        } else if (connection->reading == RD_READING_HEAD) {
            end_head(connection);
        } else {
            STAILQ_INSERT_TAIL(whole, connection->body, link);
            expect_head(connection);
        }
    }
    if (connection->tls)
        start_write(connection); /* the handshake's answers */
}

static void on_read(void *arg)
{
    struct messages whole = STAILQ_HEAD_INITIALIZER(whole);
    struct rd_connection *connection = arg;
    struct rd_incoming *message;
    size_t len;

    pthread_mutex_lock(&connection->lock);
    len = nng_aio_count(connection->read_aio);
    if (nng_aio_result(connection->read_aio)) {
        close_locked(connection);
    } else if (connection->reads_in_place) {
        connection->into += len;
        connection->left -= len;
    } else if (len) {
        connection->unread = (struct rd_unread){connection->buffer, len};
    }
    parse(connection, &whole);
    pthread_mutex_unlock(&connection->lock);

    while ((message = STAILQ_FIRST(&whole))) {
        STAILQ_REMOVE_HEAD(&whole, link);
        connection->protocol->received(connection, message);
    }
    pthread_mutex_lock(&connection->lock);
    leave_and_unlock(connection);
}

/* As a read of no bytes, which moves the parsing of what is buffered to NNG's threads. */
void rd_connection_resume(struct rd_connection *connection)
{
    RD_LOCK_SCOPE(&connection->lock);
    if (connection->paused && !connection->closed && nng_aio_begin(connection->read_aio)) {
        connection->paused = false;
        connection->busy++;
        nng_aio_finish(connection->read_aio, 0);
    }
}

/* ---- Opening ---- */

static void on_greeted(struct rd_task *task)
{
    struct rd_connection *connection = RD_OWNER(task, struct rd_connection, on_greeted);

    if (connection->protocol->greeted(connection))
        rd_connection_resume(connection);
    else
        rd_connection_close(connection);
    pthread_mutex_lock(&connection->lock);
    leave_and_unlock(connection);
}

/* Takes over the socket. One at a time, as NNG mixes up descriptors that queue here. */
static nng_stream *adopt(struct rd_connections *set, int socket)
{
    if (nng_stream_listener_set_int(set->adopter, NNG_OPT_SOCKET_FD, socket)) {
        close(socket);
        return NULL;
    }
    nng_stream_listener_accept(set->adopter, set->adoption);
    nng_aio_wait(set->adoption);
    return nng_aio_result(set->adoption) ? NULL : nng_aio_get_output(set->adoption, 0);
}

/* Such a one needs no bound, and must not be evicted merely because NNG's threads are behind. */
static bool has_sent_greeting(const struct rd_connection *connection)
{
    uint8_t greeting[RD_SP_GREETING_BYTES];

    return !connection->tls &&
           recv(connection->socket, greeting, sizeof greeting, MSG_PEEK) == sizeof greeting;
}

static bool prepare(struct rd_connection *connection, enum rd_transport transport)
{
    struct rd_connections *set = connection->set;

    return connection->stream &&
           rd_identity_of_socket(&connection->who, connection->socket, transport) &&
           (transport != RD_VIA_TLS ||
            (connection->tls =
                 rd_tls_server_new(set->credentials, &connection->unread, &connection->who))) &&
           (connection->unread.data = connection->buffer = malloc(buffer_bytes(connection))) &&
           !nng_aio_alloc(&connection->read_aio, on_read, connection) &&
           !nng_aio_alloc(&connection->write_aio, on_written, connection) &&
           (has_sent_greeting(connection) ||
            rd_handshake_begin(&set->handshakes, &connection->handshake, connection->socket,
                               &connection->who));
}

void rd_connection_open(struct rd_connection *connection, struct rd_connections *set,
                        const struct rd_protocol *protocol, const struct rd_listener *listener,
                        int socket)
{
    *connection = (struct rd_connection){
        .head_skip = listener->transport != RD_VIA_IPC,
        .set = set,
        .protocol = protocol,
        .socket = socket,
        .stream = adopt(set, socket),
        .on_greeted.run = on_greeted,
        .on_closed.run = on_closed,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .into = connection->head,
        .left = RD_SP_GREETING_BYTES,
        .queue = STAILQ_HEAD_INITIALIZER(connection->queue),
    };
    LIST_INSERT_HEAD(&set->list, connection, link);
    RD_LOCK_SCOPE(&connection->lock);
    if (prepare(connection, listener->transport)) {
        if (protocol->greets_first)
            greet_locked(connection);
        start_read(connection);
    } else {
        close_locked(connection);
    }
}

/* ---- All connections ---- */

int rd_connections_open(struct rd_connections *set, struct rd_error *err)
{
    int error;

    /* NNG's cost is hand-offs between its threads. It makes at least two for callbacks. */
    nng_init_set_parameter(NNG_INIT_NUM_TASK_THREADS, MIN(get_nprocs(), MAX_THREADS));
    nng_init_set_parameter(NNG_INIT_NUM_EXPIRE_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_POLLER_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_RESOLVER_THREADS, 1);
    rd_handshakes_init(&set->handshakes);
    if ((error = nng_aio_alloc(&set->adoption, NULL, NULL)) ||
        (error = nng_stream_listener_alloc(&set->adopter, "socket://")) ||
        (error = nng_stream_listener_listen(set->adopter)))
        return rd_fail(err, RINGD_E_SYSTEM, "cannot start NNG: %s", nng_strerror(error));
    return 0;
}

void rd_connections_configure(struct rd_connections *set, const struct rd_limits *limits,
                              struct rd_credentials *credentials)
{
    struct rd_connection *each;

    rd_handshakes_set_limits(&set->handshakes, limits);
    set->message_ms = limits->message_ms;
    if (!credentials)
        return;
    if (set->credentials && !rd_credentials_trust_alike(set->credentials, credentials))
        LIST_FOREACH (each, &set->list, link)
            if (each->who.transport == RD_VIA_TLS)
                rd_connection_close(each);
    rd_credentials_unref(set->credentials);
    set->credentials = rd_credentials_ref(credentials);
}

/* With no read outstanding, nothing else would notice. */
static bool has_hung_up(const struct rd_connection *connection)
{
    return poll(&(struct pollfd){.fd = connection->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

void rd_connections_expire(struct rd_connections *set)
{
    struct rd_connection *each;

    rd_handshakes_expire(&set->handshakes);
    LIST_FOREACH (each, &set->list, link) {
        RD_LOCK_SCOPE(&each->lock);
        if ((each->body_wait.read_at &&
             !rd_stopwatch_within(&each->body_wait, set->message_ms * RD_MS)) ||
            (each->paused && has_hung_up(each)))
            close_locked(each);
    }
}

/* No nng_fini(): the streams are freed after this. */
void rd_connections_close(struct rd_connections *set)
{
    struct rd_connection *each;

    LIST_FOREACH (each, &set->list, link) {
        rd_connection_close(each);
        if (each->write_aio) {
            nng_aio_wait(each->read_aio);
            nng_aio_wait(each->write_aio);
        }
    }
    nng_aio_free(set->adoption);
    nng_stream_listener_free(set->adopter);
    rd_credentials_unref(set->credentials);
    set->credentials = NULL;
}
