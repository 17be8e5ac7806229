/*
 * The channel to a daemon's listener: NNG's wire protocol (proto/wire/sp.h) on a byte stream, as a
 * REQ or a SUB peer. It starts no thread, and so works after a fork.
 */
#include <inttypes.h>
#include <msgpack.h>
#include <stdlib.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/transport/channel.h"
#include "client/lib/transport/socket/stream.h"
#include "proto/wire/frame.h"
#include "proto/wire/sp.h"

#define READ_BYTES (256u << 10)
#define MAX_IDLE_BYTES (1u << 20)     /* a larger buffer is given back once it is empty */
#define MAX_MESSAGE_BYTES (64u << 20) /* far above an event, or the replies to a batch of ours */

#define ID_BYTES 4
#define ID_MARK 0x80000000u /* REQ sets it in every id */

static_assert(RD_SP_HEAD_BYTES + ID_BYTES <= RD_HEADROOM, "a request's head and id");

struct sp_channel {
    struct rd_channel base;
    struct rd_stream *stream;
    bool subscribes;  /* SUB; else REQ, whose messages each begin with an id */
    size_t head_skip; /* the first bytes of a message's head that this kind of socket leaves out */
    struct rd_buffer in;
    size_t taken; /* of `in` */
};

static struct sp_channel *sp_of(struct rd_channel *channel)
{
    return (struct sp_channel *)channel;
}

static int sp_send(struct rd_channel *channel, struct rd_outgoing_message *message,
                   uint64_t deadline, struct rd_error *err)
{
    struct sp_channel *sp = sp_of(channel);
    uint8_t *body = message->data + RD_HEADROOM - ID_BYTES, *end = message->data + message->len;
    uint8_t *start = body - RD_SP_HEAD_BYTES + sp->head_skip;
    uint32_t id = htobe32(ID_MARK | message->id);
    int status;

    rd_sp_write_head(body - RD_SP_HEAD_BYTES, (size_t)(end - body));
    memcpy(body, &id, sizeof id);
    status =
        rd_stream_write_all(sp->stream, start, (size_t)(end - start), &message->sent, deadline);
    if (status == RINGD_E_DISCONNECTED && !message->sent)
        status = RINGD_E_UNAVAILABLE;
    return status ? rd_fail_without_text(err, status) : RINGD_OK;
}

/* Reads until `wanted` bytes are there to take. */
static int fill(struct sp_channel *sp, size_t wanted, uint64_t deadline)
{
    struct rd_buffer *in = &sp->in;

    while (in->len - sp->taken < wanted) {
        size_t have = in->len - sp->taken;
        /* Messages read along with the greeting would wait without the descriptor showing it. */
        size_t room =
            wanted - have > READ_BYTES || !sp->base.established ? wanted - have : READ_BYTES;
        ssize_t got;
        void *end;

        if (!have && in->size > MAX_IDLE_BYTES)
            rd_buffer_free(in);
        if (have && sp->taken)
            memmove(in->data, in->data + sp->taken, have);
        sp->taken = 0;
        in->len = have;
        if (!(end = rd_buffer_extend(in, room)))
            return RINGD_E_DISCONNECTED;
        got = sp->stream->ops->read(sp->stream, end, room, deadline);
        in->len = have + (got > 0 ? (size_t)got : 0);
        if (got < 0)
            return (int)got;
    }
    return RINGD_OK;
}

static int take_greeting(struct sp_channel *sp, uint64_t deadline)
{
    int status;

    if (sp->base.established)
        return RINGD_OK;
    if ((status = fill(sp, RD_SP_GREETING_BYTES, deadline)))
        return status;
    sp->base.established = rd_sp_is_greeting(sp->in.data, sp->subscribes ? RD_SP_PUB : RD_SP_REP);
    sp->taken = RD_SP_GREETING_BYTES;
    return sp->base.established ? RINGD_OK : RINGD_E_INVALID;
}

static int sp_receive(struct rd_channel *channel, struct rd_incoming_message *message,
                      uint64_t deadline, struct rd_error *err)
{
    struct sp_channel *sp = sp_of(channel);
    size_t head_bytes = RD_SP_HEAD_BYTES - sp->head_skip, id_bytes = sp->subscribes ? 0 : ID_BYTES;
    uint8_t head[RD_SP_HEAD_BYTES];
    const uint8_t *body;
    uint32_t id = 0;
    uint64_t len;
    int status;

    if ((status = take_greeting(sp, deadline)) || (status = fill(sp, head_bytes, deadline)))
        return rd_fail_without_text(err, status);
    memcpy(head + sp->head_skip, sp->in.data + sp->taken, head_bytes);
    len = rd_sp_read_head(head);
    if (len < id_bytes || len > channel->max_bytes)
        return rd_fail(err, RINGD_E_DISCONNECTED,
                       "the answer claims %" PRIu64
                       " bytes, which no daemon sends; the outcome is unknown",
                       len);
    if ((status = fill(sp, head_bytes + len, deadline)))
        return rd_fail_without_text(err, status);
    body = sp->in.data + sp->taken + head_bytes;
    memcpy(&id, body, id_bytes);
    *message =
        (struct rd_incoming_message){body + id_bytes, len - id_bytes, be32toh(id) & ~ID_MARK};
    sp->taken += head_bytes + len;
    return RINGD_OK;
}

static bool sp_is_closed(struct rd_channel *channel)
{
    return rd_fd_has_hung_up(sp_of(channel)->stream->fd);
}

static void sp_hang_up(struct rd_channel *channel)
{
    shutdown(sp_of(channel)->stream->fd, SHUT_RDWR);
}

static void sp_close(struct rd_channel *channel, bool inherited)
{
    struct sp_channel *sp = sp_of(channel);

    sp->stream->ops->close(sp->stream, inherited);
    if (inherited)
        return;
    rd_buffer_free(&sp->in);
    free(sp);
}

/* ---- Publishing: each event is a `publish` request to the broker ---- */

static void sp_add_event(struct rd_buffer *batch, struct rd_topic_table *topics, const char *topic,
                         const void *data, size_t len, bool raw)
{
    static const struct rd_request_header header = {.kernel = RD_BROKER_KERNEL,
                                                    .type_name = "publish"};
    msgpack_packer packer = rd_buffer_packer(batch);
    size_t start;

    (void)topics;
    if (!batch->len)
        rd_buffer_extend(batch, RD_HEADROOM);
    start = rd_frame_begin(batch);
    msgpack_pack_array(&packer, 3);
    msgpack_pack_str_with_body(&packer, topic, strlen(topic));
    msgpack_pack_bin_with_body(&packer, len ? data : "", len);
    (raw ? msgpack_pack_true : msgpack_pack_false)(&packer);
    rd_frame_end_request(batch, start, &header);
}

static int first_failure(const struct rd_incoming_message *message, struct rd_error *err)
{
    for (struct rd_batch replies = rd_batch_of(message->data, message->len); !replies.done;) {
        struct rd_reply_header header;
        const void *payload;

        if (rd_batch_next_reply(&replies, &header, &payload, err))
            return err->status;
        if (header.status)
            return rd_frame_read_error(&header, payload, err);
    }
    return RINGD_OK;
}

static int sp_publish(struct rd_channel *channel, struct rd_buffer *batch, uint64_t deadline,
                      struct rd_error *err)
{
    struct rd_outgoing_message message = {.data = batch->data, .len = batch->len};
    struct rd_incoming_message replies = {0};
    int status;

    if (sp_send(channel, &message, deadline, err))
        rd_fail(err, RINGD_E_UNAVAILABLE, "cannot reach the daemon; nothing was published");
    else if ((status = sp_receive(channel, &replies, deadline, err)))
        rd_fail(err, status, "the daemon %s; whether the events were published is unknown",
                status == RINGD_E_TIMEOUT ? "did not answer in time" : "hung up");
    else
        return first_failure(&replies, err);
    sp_hang_up(channel);
    return err->status;
}

/* ---- Connecting ---- */

/* A subscriber follows its greeting with its prefixes. Both fit an empty socket. */
static void greet(struct sp_channel *sp, const struct rd_buffer *prefixes, uint64_t deadline)
{
    uint8_t hello[RD_SP_GREETING_BYTES + RD_SP_HEAD_BYTES + RD_SP_FILTER_BYTES] =
        RD_SP_GREETING(prefixes ? RD_SP_SUB : RD_SP_REQ);
    uint8_t head[RD_SP_HEAD_BYTES], *end = hello + RD_SP_GREETING_BYTES;

    if (prefixes) {
        rd_sp_write_head(head, prefixes->len);
        end = mempcpy(end, head + sp->head_skip, sizeof head - sp->head_skip);
        end = mempcpy(end, prefixes->data, prefixes->len);
    }
    /* If the daemon has hung up already, the first read says so. */
    rd_stream_write_all(sp->stream, hello, (size_t)(end - hello), &(size_t){0}, deadline);
}

static int await_greeting(struct sp_channel *sp, const struct rd_endpoint *endpoint,
                          const char *url, uint64_t deadline, struct rd_error *err)
{
    int status = take_greeting(sp, deadline);

    if (!status)
        return RINGD_OK;
    if (status == RINGD_E_TIMEOUT)
        return rd_fail(err, status, "nothing answered in time at %s", url);
    if (status == RINGD_E_INVALID)
        return rd_fail(err, status, "%s is not a socket for %s", url,
                       sp->subscribes ? "events" : "calls");
    if (sp->stream->ops->explain)
        return sp->stream->ops->explain(sp->stream, endpoint, url, err);
    return rd_fail(err, RINGD_E_UNAVAILABLE,
                   "the daemon hung up at %s: it is stopping, or has reached %s", url,
                   sp->subscribes ? "limits.subscribers" : "limits.connections");
}

struct rd_channel *rd_socket_channel_open(const struct rd_endpoint *endpoint, const char *url,
                                          const struct rd_buffer *prefixes, uint64_t deadline,
                                          struct rd_error *err)
{
    static const struct rd_channel_ops ops = {sp_send,      sp_receive, sp_add_event, sp_publish,
                                              sp_is_closed, sp_hang_up, sp_close};
    struct sp_channel *sp = rd_allocate(sizeof *sp, err);

    if (!sp)
        return NULL;
    *sp = (struct sp_channel){
        .base = {&ops, "socket", .max_bytes = MAX_MESSAGE_BYTES, .matches_ids = true,
                 .reply_timeout_us = (uint64_t)RINGD_FOREVER},
        .stream = rd_url_is_tls(url) ? rd_tls_connect(endpoint, url, deadline, err)
                                     : rd_plain_connect(url, deadline, err),
        .subscribes = prefixes,
        .head_skip = rd_url_path(url) ? 0 : 1,
    };
    if (!sp->stream) {
        free(sp);
        return NULL;
    }
    sp->base.local_fd = rd_url_path(url) ? sp->stream->fd : -1;
    greet(sp, prefixes, deadline);
    if (!deadline || !await_greeting(sp, endpoint, url, deadline, err))
        return &sp->base;
    sp_close(&sp->base, false);
    return NULL;
}
