/* Subscriptions: splitting a reader's messages into events, and counting those that are lost. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/base/api.h"
#include "client/lib/base/fd.h"
#include "client/lib/conn.h"
#include "client/lib/event_reader.h"
#include "client/lib/events_address.h"
#include "proto/wire/frame.h"
#include "proto/wire/sp.h"
#include "proto/wire/topic.h"

#define DATA_ALIGNMENT 16

struct ringd_subscription {
    unsigned generation;
    struct rd_event_reader *reader;
    bool mixes_epochs; /* a topic has several senders at once, and each numbers its own events */
    struct rd_buffer prefixes;
    struct rd_batch frames; /* what is left of the current message */
    const char *topic;      /* in that message */
    struct rd_topic *count; /* of its events; NULL until the first is read */
    struct rd_buffer aligned;
    ringd_event event;
    struct rd_topic_table topics;
};

static int join_prefixes(struct rd_buffer *all, const char *const *prefixes, size_t count,
                         struct rd_error *err)
{
    if (!prefixes || !count)
        return rd_fail(err, RINGD_E_INVALID, "there is no prefix; \"\" stands for every topic");
    for (size_t i = 0; i < count; i++) {
        if (!prefixes[i])
            return rd_fail(err, RINGD_E_INVALID, "prefix %zu is NULL", i);
        if (rd_topic_prefix_check(prefixes[i], err))
            return err->status;
        rd_buffer_append(all, prefixes[i], strlen(prefixes[i]) + 1);
    }
    if (all->len > RD_SP_FILTER_BYTES)
        return rd_fail(err, RINGD_E_INVALID,
                       "the prefixes take %zu bytes, over the limit of %d; use shorter ones",
                       all->len, RD_SP_FILTER_BYTES);
    return rd_buffer_check(all, err);
}

static int open_reader(ringd_subscription *subscription, struct rd_endpoint *endpoint,
                       const char *url, struct rd_error *err)
{
    const struct rd_buffer *prefixes = &subscription->prefixes;
    char found[PATH_MAX];

    if (!url) {
        if (rd_find_events_address(endpoint, prefixes, found, err))
            return err->status;
        url = found;
    }
    subscription->mixes_epochs = rd_url_is_nats(url);
    subscription->reader = rd_event_reader_open(endpoint, url, prefixes, err);
    return subscription->reader ? RINGD_OK : err->status;
}

/* Held; or NULL, with the thread's last error set. */
static struct rd_endpoint *endpoint_for(const ringd_conn *conn,
                                        const ringd_subscribe_options *options)
{
    struct rd_endpoint *endpoint;

    if (options->connect && (conn || !options->address)) {
        rd_fail(rd_last_error(), RINGD_E_INVALID, "`connect` is for an address with no connection");
        return NULL;
    }
    if (conn || !options->address) {
        endpoint = rd_conn_endpoint(conn);
        return endpoint ? rd_endpoint_hold(endpoint) : NULL;
    }
    endpoint = rd_endpoint_new(options->connect, rd_last_error());
    if (endpoint && rd_endpoint_set_url(endpoint, options->address, rd_last_error())) {
        rd_endpoint_drop(endpoint);
        return NULL;
    }
    return endpoint;
}

static int subscribe(struct rd_endpoint *endpoint, const char *url, const char *const *prefixes,
                     size_t count, ringd_subscription **subscription, struct rd_error *err)
{
    ringd_subscription *fresh = rd_allocate(sizeof *fresh, err);

    if (!fresh)
        return err->status;
    fresh->generation = rd_fork_generation;
    fresh->frames.done = true;
    rd_topic_table_init(&fresh->topics, RD_MAX_TOPICS);
    if (join_prefixes(&fresh->prefixes, prefixes, count, err) ||
        open_reader(fresh, endpoint, url, err)) {
        ringd_unsubscribe(fresh);
        return err->status;
    }
    *subscription = fresh;
    return RINGD_OK;
}

int ringd_subscribe(ringd_conn *conn, const char *const *prefixes, size_t count,
                    const ringd_subscribe_options *options, ringd_subscription **subscription)
{
    struct rd_error *err = rd_last_error();
    ringd_subscribe_options ours;
    struct rd_endpoint *endpoint;
    int status;

    if (!subscription)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the subscription");
    *subscription = NULL;
    if ((status = rd_read_sized(&ours, sizeof ours, options, "ringd_subscribe_options")))
        return status;
    if (ours.flags)
        return rd_fail(err, RINGD_E_INVALID, "libringd %s does not know the subscription flags %#x",
                       RINGD_VERSION, ours.flags);
    if (!(endpoint = endpoint_for(conn, &ours)))
        return err->status;
    status = subscribe(endpoint, ours.address, prefixes, count, subscription, err);
    rd_endpoint_drop(endpoint);
    return status;
}

void ringd_unsubscribe(ringd_subscription *subscription)
{
    bool inherited;

    if (!subscription)
        return;
    inherited = subscription->generation != rd_fork_generation;
    if (subscription->reader)
        rd_event_reader_close(subscription->reader, inherited);
    /* The fork may have caught another thread halfway through changing these. */
    if (!inherited) {
        rd_topic_table_clear(&subscription->topics);
        rd_buffer_free(&subscription->aligned);
    }
    rd_buffer_free(&subscription->prefixes);
    free(subscription);
}

/* Leaves no frames to read if the topic is not one of ours. */
static int open_message(ringd_subscription *subscription, const char *message, size_t len,
                        struct rd_error *err)
{
    size_t name_len = strnlen(message, len);

    if (name_len == len || !rd_topic_is_valid(message, name_len))
        return rd_fail(err, RINGD_E_BAD_FRAME, "a message came that does not start with a topic");
    if (!rd_topic_matches(message, (const char *)subscription->prefixes.data,
                          subscription->prefixes.len))
        return RINGD_OK;
    subscription->topic = message;
    subscription->count = NULL;
    subscription->frames = rd_batch_of(message + name_len + 1, len - name_len - 1);
    return RINGD_OK;
}

static int align(struct rd_buffer *room, const void **data, size_t len, struct rd_error *err)
{
    if ((uintptr_t)*data % DATA_ALIGNMENT == 0)
        return RINGD_OK;
    rd_buffer_clear(room);
    if (rd_buffer_extend(room, len + 1))
        *data = memcpy(room->data, *data, len);
    return rd_buffer_check(room, err);
}

static struct rd_topic *count_for(ringd_subscription *subscription, uint64_t epoch)
{
    char name[RD_TOPIC_MAX + sizeof "0123456789abcdef "];

    if (!subscription->mixes_epochs)
        return rd_topic_table_use(&subscription->topics, subscription->topic);
    snprintf(name, sizeof name, "%" PRIx64 " %s", epoch, subscription->topic);
    return rd_topic_table_use(&subscription->topics, name);
}

static int read_event(ringd_subscription *subscription, struct rd_error *err)
{
    struct rd_topic *topic = subscription->count;
    struct rd_event_header header;
    const void *data;
    bool restarted;

    if (rd_batch_next_event(&subscription->frames, &header, &data, err) ||
        align(&subscription->aligned, &data, header.len, err))
        return err->status;
    if (!topic && !(topic = subscription->count = count_for(subscription, header.epoch)))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    /* What came before a topic's first event may be older than the subscription: no loss. */
    restarted = topic->epoch && topic->epoch != header.epoch;
    if (topic->epoch != header.epoch)
        topic->seq = restarted ? 0 : header.seq;
    subscription->event = (ringd_event){
        .topic = subscription->topic,
        .data = data,
        .len = header.len,
        .seq = header.seq,
        .epoch = header.epoch,
        .lost = header.seq > topic->seq ? header.seq - topic->seq - 1 : 0,
        .flags = (header.raw ? RINGD_EVENT_RAW : 0) | (restarted ? RINGD_EVENT_RESTARTED : 0),
    };
    topic->epoch = header.epoch;
    topic->seq = header.seq;
    return RINGD_OK;
}

static int await_frames(ringd_subscription *subscription, int64_t wait_us, struct rd_error *err)
{
    uint64_t deadline = rd_deadline(rd_now_ns(), (uint64_t)wait_us);
    struct rd_event_reader *reader = subscription->reader;
    struct rd_incoming_message message;

    while (subscription->frames.done) {
        if (rd_event_reader_take(reader, &message)) {
            if (open_message(subscription, message.data, message.len, err))
                return err->status;
        } else if (rd_time_left(deadline)) {
            rd_fd_wait(rd_event_reader_fd(reader), POLLIN, deadline);
        } else {
            return rd_fail(err, RINGD_E_AGAIN, "no event came in time");
        }
    }
    return RINGD_OK;
}

int ringd_next_event(ringd_subscription *subscription, const ringd_event **event, int64_t wait_us)
{
    struct rd_error *err = rd_last_error();
    int status;

    if (!event)
        return rd_fail(err, RINGD_E_INVALID, "there is nowhere to put the event");
    *event = NULL;
    if ((status = rd_check_handle(subscription, "subscription")) ||
        (status = rd_check_wait(wait_us)) ||
        (subscription->frames.done && (status = await_frames(subscription, wait_us, err))) ||
        (status = read_event(subscription, err)))
        return status;
    *event = &subscription->event;
    return RINGD_OK;
}

int ringd_subscription_fd(ringd_subscription *subscription)
{
    int status = rd_check_handle(subscription, "subscription");

    return status ? status : rd_event_reader_fd(subscription->reader);
}

int ringd_subscription_status(ringd_subscription *subscription)
{
    int status = rd_check_handle(subscription, "subscription");

    if (status || rd_event_reader_is_connected(subscription->reader))
        return status;
    return rd_fail(rd_last_error(), RINGD_E_UNAVAILABLE,
                   "the daemon is away; the subscription goes on when it is back");
}
