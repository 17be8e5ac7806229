/*
 * A stream is one RPC, and a call is one of its messages with the response to that. A call is, in
 * turn:
 *
 * - arriving. It has room in the budget from when its length is known, or else the RPC fails: were
 *   it to wait, so would the other streams' messages, which hold the room that it waits for;
 * - queued, until its stream runs no other and the connection's window has room. So a stream's
 * calls run in order, and a client that sends too much is slowed, and not refused;
 * - running, on this thread and perhaps then on the loop's;
 * - answered, until nghttp2 has taken its response.
 *
 * nghttp2's callbacks only take note. Calls start and are answered in rd_grpc_session_work().
 */
#include "daemon/broker/net/grpc/session.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/net/grpc/methods.h"
#include "proto/base/text.h"

#define PREFIX_BYTES 5           /* of a message: whether it is compressed, and its length */
#define WINDOW_BYTES (4 << 20)   /* HTTP/2's. Input is never held for it, so it costs nothing */
#define HEADER_OVERHEAD_BYTES 32 /* as HTTP/2 counts a header's size */

struct call {
    struct rd_api_request request;
    struct rd_grpc_session *session;
    const struct rd_grpc_method *method;
    struct stream *stream; /* NULL once that has closed */
    size_t moved;          /* of its message while that arrives, and then of `response` */
    bool is_compressed;
    struct rd_buffer response;
    TAILQ_ENTRY(call) link; /* among the queued, the done, or its stream's answered */
};

TAILQ_HEAD(calls, call);

struct stream {
    int32_t id;
    const struct rd_grpc_method *method;
    uint64_t deadline_ns; /* or 0 */
    size_t header_bytes;
    bool is_grpc;
    struct rd_error *failure; /* or NULL. The RPC's outcome, once `answered` have gone */

    uint8_t prefix[PREFIX_BYTES];
    size_t prefix_len;
    struct call *arriving; /* a unary RPC's stays here until its stream ends */
    uint64_t arrival;      /* its number while more must come, else 0 */
    bool input_ended, has_response;
    unsigned queued;
    struct call *running;
    struct calls answered;
    TAILQ_ENTRY(stream) link;
};

struct rd_grpc_session {
    struct rd_client *client;
    nghttp2_session *http2; /* NULL once it has ended */
    bool broken;
    TAILQ_HEAD(, stream) streams;
    uint64_t arrivals;
    struct calls queued;
    size_t queued_count, queued_bytes, running;

    pthread_t thread;
    int wakeup;
    pthread_mutex_t lock; /* guards `done` */
    struct calls done;
};

static void free_call(struct call *call)
{
    if (!call)
        return;
    rd_api_free(&call->request);
    rd_buffer_free(&call->response);
    free(call);
}

static void dequeue(struct call *call)
{
    struct rd_grpc_session *session = call->session;

    TAILQ_REMOVE(&session->queued, call, link);
    session->queued_count--;
    session->queued_bytes -= call->request.room;
    call->stream->queued--;
}

/* ---- Responses ---- */

static nghttp2_nv header_of(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

/* As grpc-message wants it. `out` has room for three times the text. */
static const char *percent_encode(char *out, const char *text)
{
    char *at = out;

    for (const uint8_t *each = (const uint8_t *)text; *each; each++)
        at += sprintf(at, *each < ' ' || *each > '~' || *each == '%' ? "%%%02X" : "%c", *each);
    *at = '\0';
    return out;
}

/* Ends the RPC with its status: after its messages, or if it has none as the whole response. */
static int submit_status(struct rd_grpc_session *session, const struct stream *stream)
{
    char code[4] = "0", message[3 * sizeof stream->failure->text];
    nghttp2_nv headers[4] = {header_of(":status", stream->is_grpc ? "200" : "415"),
                             header_of("content-type", "application/grpc")};
    size_t count = 3;

    if (stream->failure) {
        snprintf(code, sizeof code, "%u", rd_api_codes_of(stream->failure->status).grpc);
        headers[count++] =
            header_of("grpc-message", percent_encode(message, stream->failure->text));
    }
    headers[2] = header_of("grpc-status", code);
    return stream->has_response
               ? nghttp2_submit_trailer(session->http2, stream->id, headers + 2, count - 2)
               : nghttp2_submit_response(session->http2, stream->id, headers, count, NULL);
}

static bool has_more_to_answer(const struct stream *stream)
{
    return stream->running || stream->queued || !(stream->input_ended || stream->failure);
}

static ssize_t on_data_wanted(nghttp2_session *http2, int32_t id, uint8_t *out, size_t room,
                              uint32_t *flags, nghttp2_data_source *source, void *session)
{
    struct stream *stream = source->ptr;
    struct call *call = TAILQ_FIRST(&stream->answered);
    size_t len = call ? MIN(room, call->response.len - call->moved) : 0;

    (void)http2;
    (void)id;
    if (call) {
        memcpy(out, call->response.data + call->moved, len);
        if ((call->moved += len) == call->response.len) {
            TAILQ_REMOVE(&stream->answered, call, link);
            free_call(call);
        }
    }
    if (!TAILQ_EMPTY(&stream->answered) || has_more_to_answer(stream))
        return len ? (ssize_t)len : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return submit_status(session, stream) ? NGHTTP2_ERR_CALLBACK_FAILURE : (ssize_t)len;
}

/* Has nghttp2 send whatever the stream now has. */
static void flush_stream(struct rd_grpc_session *session, struct stream *stream)
{
    nghttp2_nv headers[] = {header_of(":status", "200"),
                            header_of("content-type", "application/grpc")};

    if (stream->has_response)
        nghttp2_session_resume_data(session->http2, stream->id);
    else if (!TAILQ_EMPTY(&stream->answered))
        session->broken |=
            nghttp2_submit_response(session->http2, stream->id, headers, 2,
                                    &(nghttp2_data_provider){{.ptr = stream}, on_data_wanted}) != 0;
    else if (!has_more_to_answer(stream))
        session->broken |= submit_status(session, stream) != 0;
    else
        return;
    stream->has_response = true;
}

/* Reads no more of the stream. Its calls that have come whole are still answered. */
static void fail_stream(struct rd_grpc_session *session, struct stream *stream,
                        const struct rd_error *err)
{
    if (!stream->failure && (stream->failure = malloc(sizeof *err)))
        *stream->failure = *err;
    session->broken |= !stream->failure;
    free_call(stream->arriving);
    stream->arriving = NULL;
    stream->arrival = 0;
}

static void refuse(struct rd_grpc_session *session, struct stream *stream, const char *why)
{
    struct rd_error err;

    rd_fail(&err, RINGD_E_BAD_FRAME, "%s", why);
    fail_stream(session, stream, &err);
}

/* ---- Running calls ---- */

/* Any thread. The lock also keeps the session alive until it has been woken. */
static void on_done(struct rd_api_request *request)
{
    struct call *call = RD_OWNER(request, struct call, request);
    struct rd_grpc_session *session = call->session;

    RD_LOCK_SCOPE(&session->lock);
    if (TAILQ_EMPTY(&session->done) && !pthread_equal(pthread_self(), session->thread))
        eventfd_write(session->wakeup, 1);
    TAILQ_INSERT_TAIL(&session->done, call, link);
}

static void start(struct call *call)
{
    struct stream *stream = call->stream;
    uint64_t now = stream->deadline_ns ? rd_now_ns() : 0;

    dequeue(call);
    stream->running = call;
    call->session->running++;
    if (call->is_compressed)
        rd_api_inflate(&call->request, call->request.room);
    rd_grpc_start(call->method, &call->request,
                  now ? (stream->deadline_ns > now ? stream->deadline_ns - now : 0) / RD_US + 1
                      : 0);
}

static void answer(struct call *call)
{
    struct rd_grpc_session *session = call->session;
    struct rd_buffer *response = &call->response;
    struct stream *stream = call->stream;
    int status;

    rd_buffer_append(response, "\0\0\0\0", PREFIX_BYTES);
    status = rd_grpc_finish(call->method, &call->request, response);
    session->broken |= !rd_api_answer(&call->request, response->len);
    session->running--;
    if (stream && !status) {
        memcpy(response->data + 1, &(uint32_t){htonl((uint32_t)response->len - PREFIX_BYTES)}, 4);
        call->moved = 0;
        TAILQ_INSERT_TAIL(&stream->answered, call, link);
    } else {
        if (stream)
            fail_stream(session, stream, &call->request.error);
        free_call(call);
    }
    if (stream) {
        stream->running = NULL;
        flush_stream(session, stream);
    }
}

static struct call *take_done(struct rd_grpc_session *session)
{
    struct call *call;

    RD_LOCK_SCOPE(&session->lock);
    if ((call = TAILQ_FIRST(&session->done)))
        TAILQ_REMOVE(&session->done, call, link);
    return call;
}

static struct call *next_to_start(const struct rd_grpc_session *session)
{
    struct call *call = TAILQ_FIRST(&session->queued);

    while (call && call->stream->running)
        call = TAILQ_NEXT(call, link);
    return call && rd_peer_has_room(session->client->peer, 0, 0) ? call : NULL;
}

/* What the client cannot send while it is not read is not late. */
static void publish_oldest_arrival(struct rd_grpc_session *session)
{
    uint64_t oldest = 0;
    struct stream *each;

    TAILQ_FOREACH (each, &session->streams, link)
        if (each->arrival && (!oldest || each->arrival < oldest))
            oldest = each->arrival;
    session->client->arriving = rd_grpc_session_is_full(session) ? 0 : oldest;
}

void rd_grpc_session_work(struct rd_grpc_session *session)
{
    for (struct call *call;;) {
        if ((call = take_done(session)))
            answer(call);
        else if ((call = next_to_start(session)))
            start(call);
        else
            break;
    }
    publish_oldest_arrival(session);
}

/* With nothing running, only input can help: it is what lets unread responses go. */
bool rd_grpc_session_is_full(const struct rd_grpc_session *session)
{
    return session->running && session->queued_count &&
           !rd_peer_has_room(session->client->peer, session->queued_count, session->queued_bytes);
}

bool rd_grpc_session_is_running(const struct rd_grpc_session *session)
{
    return session->running;
}

/* ---- Messages ---- */

static void enqueue(struct rd_grpc_session *session, struct stream *stream)
{
    TAILQ_INSERT_TAIL(&session->queued, stream->arriving, link);
    session->queued_count++;
    session->queued_bytes += stream->arriving->request.room;
    stream->queued++;
    stream->arriving = NULL;
    stream->prefix_len = stream->arrival = 0;
}

static void begin_message(struct rd_grpc_session *session, struct stream *stream)
{
    struct call *call = stream->arriving = malloc(sizeof *call);
    uint32_t len;

    if (!call) {
        session->broken = true;
        return;
    }
    *call = (struct call){.request = {.client = session->client, .done = on_done},
                          .session = session,
                          .method = stream->method,
                          .stream = stream};
    memcpy(&len, stream->prefix + 1, sizeof len);
    call->is_compressed = stream->prefix[0];
    if (rd_api_reserve(&call->request, ntohl(len), false))
        fail_stream(session, stream, &call->request.error);
}

static int on_data(nghttp2_session *http2, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t len, void *arg)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(http2, id);
    struct rd_grpc_session *session = arg;
    struct rd_unread unread = {data, len};

    (void)flags;
    while (stream && stream->method && !stream->failure && !session->broken && unread.len) {
        struct call *call = stream->arriving;

        if (!stream->arrival)
            stream->arrival = ++session->arrivals;
        if (!call) {
            stream->prefix_len += rd_unread_take(&unread, stream->prefix + stream->prefix_len,
                                                 PREFIX_BYTES - stream->prefix_len);
            if (stream->prefix_len == PREFIX_BYTES)
                begin_message(session, stream);
        } else if (call->moved < call->request.room) {
            call->moved += rd_unread_take(&unread, call->request.body + call->moved,
                                          call->request.room - call->moved);
        } else {
            refuse(session, stream, "this method takes one message, and more follows it");
        }
        if ((call = stream->arriving) && call->moved == call->request.room &&
            stream->method->kind == RD_GRPC_STREAM)
            enqueue(session, stream);
    }
    return 0;
}

static void end_input(struct rd_grpc_session *session, struct stream *stream)
{
    const struct call *call = stream->arriving;

    stream->input_ended = true;
    if (stream->failure)
        return;
    if (call && call->moved == call->request.room)
        enqueue(session, stream);
    else if (stream->prefix_len || stream->method->kind != RD_GRPC_STREAM)
        refuse(session, stream, "the request ends before its message is whole");
}

/* ---- Streams ---- */

static int on_begin_headers(nghttp2_session *http2, const nghttp2_frame *frame, void *arg)
{
    struct rd_grpc_session *session = arg;
    struct stream *stream;

    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    if (!(stream = malloc(sizeof *stream)))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    *stream = (struct stream){.id = frame->hd.stream_id,
                              .arrival = ++session->arrivals,
                              .answered = TAILQ_HEAD_INITIALIZER(stream->answered)};
    TAILQ_INSERT_TAIL(&session->streams, stream, link);
    return nghttp2_session_set_stream_user_data(http2, stream->id, stream);
}

/* Of up to eight digits and a unit. 0 if it is malformed, or beyond any clock. */
static uint64_t deadline_of(const char *timeout)
{
    static const char units[] = "numSMH";
    static const uint64_t unit_ns[] = {1,         RD_US,          RD_MS,
                                       RD_SECOND, 60 * RD_SECOND, 3600 * RD_SECOND};
    char *end;
    uint64_t count = strtoull(timeout, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;

    return unit && count < INT64_MAX / unit_ns[unit - units]
               ? rd_now_ns() + count * unit_ns[unit - units]
               : 0;
}

/* nghttp2 has checked both, and ended them with NULs. */
static int on_header(nghttp2_session *http2, const nghttp2_frame *frame, const uint8_t *name_bytes,
                     size_t name_len, const uint8_t *value_bytes, size_t value_len, uint8_t flags,
                     void *session)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    const char *name = (const char *)name_bytes, *value = (const char *)value_bytes;
    struct rd_error err;
    char path[128];

    (void)flags;
    if (!stream)
        return 0;
    if ((stream->header_bytes += name_len + value_len + HEADER_OVERHEAD_BYTES) >
        RD_CLIENT_HEADER_BYTES)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; /* which resets the stream */
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    err.status = 0;
    if (strcmp(name, ":path") == 0)
        stream->method = rd_grpc_method(rd_printable(path, sizeof path, value, value_len), &err);
    else if (strcmp(name, "content-type") == 0)
        stream->is_grpc =
            rd_skip_prefix(&value, "application/grpc") && (!*value || strchr("+;", *value));
    else if (strcmp(name, "grpc-timeout") == 0)
        stream->deadline_ns = deadline_of(value);
    else if (strcmp(name, "grpc-encoding") == 0)
        rd_check_encoding(value, &(bool){false}, &err);
    else if (strcmp(name, "origin") == 0 || strcmp(name, "sec-fetch-site") == 0)
        rd_refuse_web_page(&err);
    if (err.status)
        fail_stream(session, stream, &err);
    return 0;
}

static int on_frame(nghttp2_session *http2, const nghttp2_frame *frame, void *arg)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(http2, frame->hd.stream_id);
    struct rd_grpc_session *session = arg;

    /* The first is the client's SETTINGS, which ends its handshake. */
    if (!rd_client_admit(session->client))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (!stream->is_grpc || (!stream->method && !stream->failure))
        refuse(session, stream, "a request needs a path, and the content-type application/grpc");
    if (session->broken)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (!stream->failure && stream->method->kind == RD_GRPC_STREAM && !stream->prefix_len)
        stream->arrival = 0;
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        end_input(session, stream);
    flush_stream(session, stream);
    return 0;
}

static void free_stream(struct rd_grpc_session *session, struct stream *stream)
{
    struct call *call, *next;

    for (call = TAILQ_FIRST(&session->queued); stream->queued; call = next) {
        next = TAILQ_NEXT(call, link);
        if (call->stream == stream) {
            dequeue(call);
            free_call(call);
        }
    }
    for (call = TAILQ_FIRST(&stream->answered); call; call = next) {
        next = TAILQ_NEXT(call, link);
        free_call(call);
    }
    if (stream->running)
        stream->running->stream = NULL;
    TAILQ_REMOVE(&session->streams, stream, link);
    free_call(stream->arriving);
    free(stream->failure);
    free(stream);
}

static int on_stream_closed(nghttp2_session *http2, int32_t id, uint32_t code, void *session)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(http2, id);

    (void)code;
    if (stream)
        free_stream(session, stream);
    return 0;
}

/* ---- The session ---- */

static bool start_http2(struct rd_grpc_session *session)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, session->client->clients->max_streams},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, RD_CLIENT_HEADER_BYTES},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_BYTES},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    nghttp2_session_callbacks *callbacks;
    int error;

    if (nghttp2_session_callbacks_new(&callbacks))
        return false;
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    error = nghttp2_session_server_new(&session->http2, callbacks, session);
    nghttp2_session_callbacks_del(callbacks);
    return !error &&
           !nghttp2_submit_settings(session->http2, 0, settings,
                                    sizeof settings / sizeof *settings) &&
           !nghttp2_session_set_local_window_size(session->http2, 0, 0, WINDOW_BYTES);
}

struct rd_grpc_session *rd_grpc_session_new(struct rd_client *client, int wakeup)
{
    struct rd_grpc_session *session = malloc(sizeof *session);

    if (!session)
        return NULL;
    *session = (struct rd_grpc_session){
        .client = client,
        .streams = TAILQ_HEAD_INITIALIZER(session->streams),
        .queued = TAILQ_HEAD_INITIALIZER(session->queued),
        .thread = pthread_self(),
        .wakeup = wakeup,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .done = TAILQ_HEAD_INITIALIZER(session->done),
    };
    if (start_http2(session))
        return session;
    rd_grpc_session_end(session);
    rd_grpc_session_free(session);
    return NULL;
}

bool rd_grpc_session_receive(struct rd_grpc_session *session, const uint8_t *data, size_t len)
{
    return nghttp2_session_mem_recv(session->http2, data, len) >= 0;
}

ssize_t rd_grpc_session_send(struct rd_grpc_session *session, const uint8_t **data)
{
    ssize_t len = session->broken ? -1 : nghttp2_session_mem_send(session->http2, data);

    return len || nghttp2_session_want_read(session->http2) ? len : -1;
}

bool rd_grpc_session_has_work(const struct rd_grpc_session *session)
{
    return next_to_start(session);
}

void rd_grpc_session_end(struct rd_grpc_session *session)
{
    nghttp2_session_del(session->http2);
    session->http2 = NULL;
    for (struct stream *each = TAILQ_FIRST(&session->streams), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        free_stream(session, each);
    }
}

void rd_grpc_session_free(struct rd_grpc_session *session)
{
    free(session);
}
