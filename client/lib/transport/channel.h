/*
 * A channel: one connection that carries whole messages, to a daemon's listener (socket/) or to a
 * NATS server (nats/). It is all that a transport with a URL has to provide: calls, questions,
 * publishing and subscribing are each written once, on top of it.
 *
 * It never connects again and never resends. One thread may send while another receives. A failure
 * of send() or receive() may leave err->text empty, if the status says it all.
 */
#ifndef RD_CHANNEL_H
#define RD_CHANNEL_H

#include "client/lib/base/endpoint.h"
#include "proto/base/buffer.h"
#include "proto/wire/topic.h"

/* An outgoing message begins with this many spare bytes, for the channel's own header. */
#define RD_HEADROOM 16

/* While no other message is unanswered, one of this size fits a connection's buffer at once. */
#define RD_PROMPT_BYTES 8192u

struct rd_outgoing_message {
    uint8_t *data; /* RD_HEADROOM bytes, and then the frames */
    size_t len;    /* of both */
    uint32_t id;   /* below 2^31; the reply has the same, if several can be in flight */
    size_t sent;   /* the channel's count of its progress; 0 at first */
};

struct rd_incoming_message {
    const void *data; /* valid until the next receive() */
    size_t len;
    uint32_t id;
};

struct rd_channel {
    const struct rd_channel_ops *ops;
    const char *name;          /* for ringd_transport() */
    size_t max_bytes;          /* of a message's frames, in either direction */
    bool matches_ids;          /* so several requests can be in flight */
    uint64_t reply_timeout_us; /* finite only where nothing tells of a daemon that has died */
    const char *kernel;        /* set by the user: what the requests are for; NATS routes by it */
    int local_fd;              /* on ipc://, readable when there may be more to receive; else -1 */
    bool established;          /* the other end has answered; see rd_connect_fn */
};

struct rd_channel_ops {
    /*
     * RINGD_E_TIMEOUT at the deadline, which may be 0; call it again to send the rest.
     * RINGD_E_UNAVAILABLE or RINGD_E_TOO_BIG if none of the message left.
     */
    int (*send)(struct rd_channel *channel, struct rd_outgoing_message *message, uint64_t deadline,
                struct rd_error *err);

    int (*receive)(struct rd_channel *channel, struct rd_incoming_message *message,
                   uint64_t deadline, struct rd_error *err);

    /* Appends an event to `batch`. `topics` numbers it, if no daemon is going to. */
    void (*add_event)(struct rd_buffer *batch, struct rd_topic_table *topics, const char *topic,
                      const void *data, size_t len, bool raw);

    /* Waits until the other end has such a batch, and gives the first failure in it. */
    int (*publish)(struct rd_channel *channel, struct rd_buffer *batch, uint64_t deadline,
                   struct rd_error *err);

    /* Any thread. Whether either end has hung up. Messages may be left to receive. */
    bool (*is_closed)(struct rd_channel *channel);

    /* Any thread. Ends the connection, and with it every wait on it. */
    void (*hang_up)(struct rd_channel *channel);

    /* A forked child passes `inherited`, which leaves the connection and the memory alone. */
    void (*close)(struct rd_channel *channel, bool inherited);
};

/*
 * Connects, or gives NULL. `endpoint` has the credentials, and may be NULL for ipc://.
 *
 * With `prefixes`, which has a NUL after each, the channel only receives those topics' events, and
 * the other end has listed it by the time that this returns. But on ipc:// a deadline of 0 never
 * waits, and the channel is then established by a later receive().
 */
typedef struct rd_channel *rd_connect_fn(const struct rd_endpoint *endpoint, const char *url,
                                         const struct rd_buffer *prefixes, uint64_t deadline,
                                         struct rd_error *err);

rd_connect_fn rd_socket_channel_open, rd_nats_channel_open;

/* NULL is allowed. */
static inline void rd_channel_close(struct rd_channel *channel, bool inherited)
{
    if (channel)
        channel->ops->close(channel, inherited);
}

/* Asks the broker, while nothing else is in flight. Put *reply whatever the status. */
int rd_channel_ask(struct rd_channel *channel, const char *type, json_object *payload,
                   uint64_t deadline, json_object **reply, struct rd_error *err);

#endif
