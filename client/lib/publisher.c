/* Publishers: `publish` frames gathered into one message, on a connection of the publisher's own.
 */
#include <msgpack.h>
#include <stdlib.h>

#include "client/lib/api.h"
#include "client/lib/conn.h"
#include "client/lib/deadline.h"
#include "client/lib/dial.h"
#include "client/lib/herald.h"
#include "client/lib/pipe.h"
#include "proto/text.h"
#include "proto/topic.h"

#define KNOWN_FLAGS (RINGD_PUBLISH_MSGPACK | RINGD_PUBLISH_MORE)
#define BATCH_BYTES (192u << 10) /* it and its replies each fit a socket's buffer */
#define KEPT_BYTES (1u << 20)

/* On a pipe, a request starts with a head and REQ's id. One is in flight, so any id will do. */
static const uint8_t request_start[RD_SP_HEAD_BYTES + 4] = {[RD_SP_HEAD_BYTES] = 0x80};
#define ID_BYTES (sizeof request_start - RD_SP_HEAD_BYTES)

struct ringd_publisher {
    unsigned generation;
    struct rd_target *target;
    int (*send)(ringd_publisher *publisher, uint64_t deadline, struct rd_error *err);
    struct rd_pipe pipe;      /* for a Unix socket, */
    struct rd_herald *herald; /* for NATS, */
    nng_socket socket;        /* and for the rest */
    atomic_bool hung_up;
    struct rd_buffer batch;
    size_t held;
};

static int check_publisher(const ringd_publisher *publisher)
{
    if (!publisher)
        return rd_fail(rd_last_error(), RINGD_E_INVALID, "the publisher is NULL");
    return publisher->generation == rd_fork_generation ? RINGD_OK : rd_fail_plainly(RINGD_E_FORKED);
}

static int fail_unsent(struct rd_error *err)
{
    return rd_fail(err, RINGD_E_UNAVAILABLE, "cannot reach the daemon; nothing was published");
}

static int fail_unanswered(bool late, struct rd_error *err)
{
    return rd_fail(err, late ? RINGD_E_TIMEOUT : RINGD_E_DISCONNECTED,
                   "the daemon %s; whether the events were published is unknown",
                   late ? "did not answer in time" : "hung up");
}

/* Gives the first failure among the replies. */
static int read_replies(const void *message, size_t len, struct rd_error *err)
{
    for (struct rd_batch replies = rd_batch_of(message, len); !replies.done;) {
        struct rd_reply_header header;
        const void *payload;

        if (rd_batch_next_reply(&replies, &header, &payload, err))
            return err->status;
        if (header.status)
            return rd_frame_read_error(&header, payload, err);
    }
    return RINGD_OK;
}

/* An idle connection has nothing to read, unless the daemon has gone since it was last used. */
static int connect_locally(struct rd_pipe *pipe, uint64_t deadline, struct rd_error *err)
{
    if (pipe->greeted && !rd_sleep_on(pipe->fd, 0))
        return RINGD_OK;
    rd_pipe_close(pipe, false);
    return rd_pipe_connect(pipe, deadline, err) ? err->status
                                                : rd_pipe_await_greeting(pipe, deadline, err);
}

static int send_locally(ringd_publisher *publisher, uint64_t deadline, struct rd_error *err)
{
    struct rd_pipe *pipe = &publisher->pipe;
    const void *reply;
    size_t len;
    int status;

    if (connect_locally(pipe, deadline, err))
        return err->status;
    if (!rd_pipe_send(pipe, &publisher->batch, deadline)) {
        rd_pipe_close(pipe, false);
        return fail_unsent(err);
    }
    while ((status = rd_pipe_take(pipe, &reply, &len)) == RINGD_E_AGAIN && rd_time_left(deadline))
        rd_sleep_on(pipe->fd, deadline);
    if (!status && len >= ID_BYTES)
        return read_replies((const uint8_t *)reply + ID_BYTES, len - ID_BYTES, err);
    rd_pipe_close(pipe, false);
    return fail_unanswered(status == RINGD_E_AGAIN, err);
}

static void on_pipe(nng_pipe pipe, nng_pipe_ev event, void *arg)
{
    ringd_publisher *publisher = arg;

    (void)pipe;
    if (event == NNG_PIPE_EV_REM_POST)
        atomic_store(&publisher->hung_up, true);
}

static int connect_remotely(ringd_publisher *publisher, uint64_t deadline, struct rd_error *err)
{
    if (nng_socket_id(publisher->socket) > 0) {
        if (!atomic_load(&publisher->hung_up))
            return RINGD_OK;
        nng_close(publisher->socket);
    }
    atomic_store(&publisher->hung_up, false);
    return rd_dial_target(publisher->target, deadline, on_pipe, publisher, &publisher->socket, err);
}

static int send_remotely(ringd_publisher *publisher, uint64_t deadline, struct rd_error *err)
{
    const struct rd_buffer *batch = &publisher->batch;
    nng_msg *reply;
    int result, status;

    if (connect_remotely(publisher, deadline, err))
        return err->status;
    nng_socket_set_ms(publisher->socket, NNG_OPT_RECVTIMEO, rd_ms_until(deadline));
    if (nng_send(publisher->socket, batch->data + sizeof request_start,
                 batch->len - sizeof request_start, 0))
        return fail_unsent(err);
    if ((result = nng_recvmsg(publisher->socket, &reply, 0)))
        return fail_unanswered(result == NNG_ETIMEDOUT, err);
    status = read_replies(nng_msg_body(reply), nng_msg_len(reply), err);
    nng_msg_free(reply);
    return status;
}

static int send_to_nats(ringd_publisher *publisher, uint64_t deadline, struct rd_error *err)
{
    return rd_herald_send(publisher->herald, &publisher->batch, deadline, err);
}

int ringd_publisher_flush(ringd_publisher *publisher)
{
    struct rd_error *err = rd_last_error();
    int status = check_publisher(publisher);

    if (status || !publisher->held)
        return status;
    if (!(status = rd_buffer_check(&publisher->batch, err)))
        status = publisher->send(publisher, rd_target_deadline(publisher->target), err);
    if (publisher->batch.size > KEPT_BYTES)
        rd_buffer_free(&publisher->batch);
    rd_buffer_clear(&publisher->batch);
    publisher->held = 0;
    return status;
}

static void hold(ringd_publisher *publisher, const char *topic, const void *data, size_t len,
                 bool raw)
{
    static const struct rd_request_header header = {.kernel = RD_BROKER_KERNEL,
                                                    .type_name = "publish"};
    struct rd_buffer *batch = &publisher->batch;
    msgpack_packer packer = rd_buffer_packer(batch);
    size_t start;

    if (!publisher->held)
        rd_buffer_append(batch, request_start, sizeof request_start);
    start = rd_frame_begin(batch);
    msgpack_pack_array(&packer, 3);
    msgpack_pack_str_with_body(&packer, topic, strlen(topic));
    msgpack_pack_bin_with_body(&packer, len ? data : "", len);
    (raw ? msgpack_pack_true : msgpack_pack_false)(&packer);
    rd_frame_end_request(batch, start, &header);
}

int ringd_publish(ringd_publisher *publisher, const char *topic, const void *data, size_t len,
                  uint32_t flags)
{
    struct rd_error *err = rd_last_error();
    bool raw = !(flags & RINGD_PUBLISH_MSGPACK);
    int status;

    if ((status = check_publisher(publisher)))
        return status;
    if (!topic || (!data && len))
        return rd_fail(err, RINGD_E_INVALID, "the %s is NULL", topic ? "data" : "topic");
    if (flags & ~(uint32_t)KNOWN_FLAGS)
        return rd_fail(err, RINGD_E_INVALID, "libringd %s does not know the publishing flags %#x",
                       RINGD_VERSION, flags & ~(uint32_t)KNOWN_FLAGS);
    if (rd_topic_check(topic, strlen(topic), err) || rd_event_check(data, len, raw, err))
        return err->status;
    if (publisher->herald)
        rd_herald_hold(publisher->herald, &publisher->batch, topic, data, len, raw);
    else
        hold(publisher, topic, data, len, raw);
    publisher->held++;
    if (flags & RINGD_PUBLISH_MORE && publisher->batch.len < BATCH_BYTES &&
        !publisher->batch.failed)
        return RINGD_OK;
    return ringd_publisher_flush(publisher);
}

static int dial(ringd_publisher *publisher, struct rd_error *err)
{
    uint64_t deadline = rd_target_deadline(publisher->target);

    if (rd_url_is_nats(publisher->target->url)) {
        publisher->send = send_to_nats;
        return rd_herald_open(publisher->target, &publisher->herald, err);
    }
    if (!rd_pipe_path(publisher->target->url)) {
        publisher->send = send_remotely;
        return connect_remotely(publisher, deadline, err);
    }
    publisher->send = send_locally;
    if (rd_pipe_init(&publisher->pipe, rd_pipe_path(publisher->target->url), RD_SP_REQ, RD_SP_REP,
                     err))
        return err->status;
    return connect_locally(&publisher->pipe, deadline, err);
}

int ringd_publisher_open(ringd_conn *conn, ringd_publisher **publisher)
{
    struct rd_error *err = rd_last_error();
    struct rd_target *target;
    ringd_publisher *fresh;
    int status;

    if (!publisher)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the publisher");
    *publisher = NULL;
    if (!(target = rd_conn_target(conn)))
        return err->status;
    if (!(fresh = malloc(sizeof *fresh)))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    *fresh = (ringd_publisher){
        .generation = rd_fork_generation, .target = rd_target_hold(target), .pipe.fd = -1};
    if ((status = dial(fresh, err)))
        ringd_publisher_close(fresh);
    else
        *publisher = fresh;
    return status;
}

void ringd_publisher_close(ringd_publisher *publisher)
{
    bool inherited;

    if (!publisher)
        return;
    inherited = publisher->generation != rd_fork_generation;
    rd_pipe_close(&publisher->pipe, inherited);
    if (!inherited) {
        if (nng_socket_id(publisher->socket) > 0)
            nng_close(publisher->socket);
        rd_herald_close(publisher->herald);
        rd_buffer_free(&publisher->batch);
    }
    rd_target_drop(publisher->target);
    free(publisher);
}
