/* Publishers: checking events, and gathering them into batches for a channel. */
#include <stdlib.h>

#include "client/lib/base/api.h"
#include "client/lib/conn.h"
#include "client/lib/transports.h"
#include "proto/wire/topic.h"

#define KNOWN_FLAGS (RINGD_PUBLISH_MSGPACK | RINGD_PUBLISH_MORE)
#define BATCH_BYTES (192u << 10)  /* it and its replies each fit a socket's buffer */
#define MAX_IDLE_BYTES (1u << 20) /* a larger buffer is given back after its batch */

struct ringd_publisher {
    unsigned generation;
    struct rd_endpoint *endpoint;
    struct rd_channel *channel; /* once it is closed, it stays until there is another */
    struct rd_buffer batch;
    size_t held; /* events in it */
    struct rd_topic_table topics;
};

static int send_batch(ringd_publisher *publisher, struct rd_error *err)
{
    const struct rd_endpoint *endpoint = publisher->endpoint;
    uint64_t deadline = rd_endpoint_deadline(endpoint);
    struct rd_channel *channel = publisher->channel;

    if (channel->ops->is_closed(channel)) {
        if (!(channel = rd_channel_open(endpoint, endpoint->url, NULL, deadline, err)))
            return err->status;
        rd_channel_close(publisher->channel, false);
        publisher->channel = channel;
    }
    return channel->ops->publish(channel, &publisher->batch, deadline, err);
}

int ringd_publisher_flush(ringd_publisher *publisher)
{
    struct rd_error *err = rd_last_error();
    int status = rd_check_handle(publisher, "publisher");

    if (status || !publisher->held)
        return status;
    if (!(status = rd_buffer_check(&publisher->batch, err)))
        status = send_batch(publisher, err);
    if (publisher->batch.size > MAX_IDLE_BYTES)
        rd_buffer_free(&publisher->batch);
    rd_buffer_clear(&publisher->batch);
    publisher->held = 0;
    return status;
}

int ringd_publish(ringd_publisher *publisher, const char *topic, const void *data, size_t len,
                  uint32_t flags)
{
    struct rd_error *err = rd_last_error();
    bool raw = !(flags & RINGD_PUBLISH_MSGPACK);
    int status;

    if ((status = rd_check_handle(publisher, "publisher")))
        return status;
    if (!topic || (!data && len))
        return rd_fail(err, RINGD_E_INVALID, "the %s is NULL", topic ? "data" : "topic");
    if (flags & ~(uint32_t)KNOWN_FLAGS)
        return rd_fail(err, RINGD_E_INVALID, "libringd %s does not know the publishing flags %#x",
                       RINGD_VERSION, flags & ~(uint32_t)KNOWN_FLAGS);
    if (rd_topic_check(topic, strlen(topic), err) || rd_event_check(data, len, raw, err))
        return err->status;
    publisher->channel->ops->add_event(&publisher->batch, &publisher->topics, topic, data, len,
                                       raw);
    publisher->held++;
    if (flags & RINGD_PUBLISH_MORE && publisher->batch.len < BATCH_BYTES &&
        !publisher->batch.failed)
        return RINGD_OK;
    return ringd_publisher_flush(publisher);
}

int ringd_publisher_open(ringd_conn *conn, ringd_publisher **publisher)
{
    struct rd_error *err = rd_last_error();
    struct rd_endpoint *endpoint;
    ringd_publisher *fresh;

    if (!publisher)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the publisher");
    *publisher = NULL;
    if (!(endpoint = rd_conn_endpoint(conn)) || !(fresh = rd_allocate(sizeof *fresh, err)))
        return err->status;
    fresh->channel =
        rd_channel_open(endpoint, endpoint->url, NULL, rd_endpoint_deadline(endpoint), err);
    if (!fresh->channel) {
        free(fresh);
        return err->status;
    }
    fresh->generation = rd_fork_generation;
    fresh->endpoint = rd_endpoint_hold(endpoint);
    rd_topic_table_init(&fresh->topics, RD_MAX_TOPICS);
    *publisher = fresh;
    return RINGD_OK;
}

void ringd_publisher_close(ringd_publisher *publisher)
{
    bool inherited;

    if (!publisher)
        return;
    inherited = publisher->generation != rd_fork_generation;
    rd_channel_close(publisher->channel, inherited);
    /* The fork may have caught another thread halfway through changing these. */
    if (!inherited) {
        rd_buffer_free(&publisher->batch);
        rd_topic_table_clear(&publisher->topics);
    }
    rd_endpoint_drop(publisher->endpoint);
    free(publisher);
}
