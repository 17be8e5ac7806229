/*
 * A NATS message on ringd.event.TOPIC holds event frames as its daemon numbered them. The router
 * here numbers them again, and leaves a gap where their own numbers have one. What came in never
 * goes out again, and a connection does not receive its own messages, so nothing goes round. Any
 * thread, but opening and closing are the loop's.
 */
#include "daemon/broker/net/nats/mirror.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/string_list.h"
#include "proto/wire/frame.h"

#define BATCH_EVENTS 256

static bool is_mirrored(struct rd_nats_mirror *mirror, const char *topic)
{
    return rd_topic_matches(topic, (const char *)mirror->prefixes.data, mirror->prefixes.len);
}

/* ---- Out ---- */

static void dead_letter_too_big(struct rd_nats_mirror *mirror, const struct rd_events *events,
                                size_t len, size_t limit)
{
    struct rd_error err;

    if (events->source == RD_FROM_DAEMON)
        return;
    rd_fail(&err, RINGD_E_TOO_BIG,
            "a NATS message has at most %zu bytes (the server's max_payload), so an event that "
            "takes %zu was not mirrored",
            limit, len);
    rd_topics_dead_letter(mirror->topics,
                          &(struct rd_dead_letter){err.status, err.text, .topic = events->topic});
}

/* Sends one message's worth of the events from `first` on, and returns the next. */
static size_t send_some(struct rd_nats_mirror *mirror, const struct rd_events *events,
                        const char *subject, size_t first)
{
    size_t limit = mirror->client->max_payload, end = first, len = 0;
    struct rd_nats_outgoing *outgoing;
    void *at;

    do
        len += RD_HEADER_BYTES + events->event[end++].len;
    while (end < events->count && len + RD_HEADER_BYTES + events->event[end].len <= limit);
    if (len > limit) {
        dead_letter_too_big(mirror, events, len, limit);
    } else if ((outgoing = rd_nats_outgoing_new(mirror->client, subject, len, &at))) {
        for (size_t i = first; i < end; i++) {
            const struct rd_event *event = &events->event[i];

            rd_frame_write_event(at, &(struct rd_event_header){event->len, events->seq + i,
                                                               events->epoch, events->raw});
            at = (char *)at + RD_HEADER_BYTES;
            if (event->len)
                at = mempcpy(at, event->data, event->len);
        }
        rd_nats_client_send(mirror->client, outgoing);
    }
    return end;
}

static void deliver(struct rd_event_sink *sink, const struct rd_events *events)
{
    struct rd_nats_mirror *mirror = RD_OWNER(sink, struct rd_nats_mirror, sink);
    char subject[sizeof RD_NATS_EVENTS + RD_TOPIC_MAX];

    if (events->source == RD_FROM_CLUSTER || !is_mirrored(mirror, events->topic))
        return;
    snprintf(subject, sizeof subject, RD_NATS_EVENTS "%s", events->topic);
    for (size_t next = 0; next < events->count;)
        next = send_some(mirror, events, subject, next);
}

/* ---- In ---- */

/* How many of its daemon's events should have come between the last one and this. */
static uint64_t count_missed(struct rd_nats_mirror *mirror, const char *topic,
                             const struct rd_event_header *header)
{
    char name[RD_TOPIC_MAX + 20];
    struct rd_topic *origin;
    uint64_t missed;

    snprintf(name, sizeof name, "%" PRIx64 " %s", header->epoch, topic);
    if (!header->epoch || !(origin = rd_topic_table_use(&mirror->origins, name)))
        return 0;
    missed = origin->seq && header->seq > origin->seq ? header->seq - origin->seq - 1 : 0;
    origin->seq = header->seq;
    return missed < UINT32_MAX ? missed : UINT32_MAX;
}

static void emit(struct rd_nats_mirror *mirror, struct rd_events *events)
{
    rd_topics_emit(mirror->topics, events);
    events->count = 0;
}

static void take_in(struct rd_nats_mirror *mirror, const char *topic, const natsMsg *message)
{
    struct rd_batch batch = rd_batch_of(rd_nats.natsMsg_GetData(message),
                                        (size_t)rd_nats.natsMsg_GetDataLength(message));
    struct rd_event gathered[BATCH_EVENTS];
    struct rd_events events = {topic, RD_FROM_CLUSTER, .event = gathered};
    struct rd_error err = {0};

    while (!batch.done) {
        struct rd_event_header header;
        const void *payload;
        uint64_t missed;

        if (rd_batch_next_event(&batch, &header, &payload, &err) ||
            rd_event_check(payload, header.len, header.raw, &err))
            break;
        missed = count_missed(mirror, topic, &header);
        if (missed || header.raw != events.raw || events.count == BATCH_EVENTS)
            emit(mirror, &events);
        if (missed)
            rd_topics_skip(mirror->topics, topic, missed);
        events.raw = header.raw;
        gathered[events.count++] = (struct rd_event){payload, header.len};
    }
    emit(mirror, &events);
    if (err.status) {
        rd_error_prefix(&err, "from NATS: ");
        rd_topics_dead_letter(mirror->topics,
                              &(struct rd_dead_letter){err.status, err.text, .topic = topic});
    }
}

void rd_nats_on_event(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                      void *arg)
{
    struct rd_nats_mirror *mirror = arg;
    const char *topic = rd_nats.natsMsg_GetSubject(message) + strlen(RD_NATS_EVENTS);
    struct rd_error ignored;

    (void)connection;
    (void)subscription;
    pthread_mutex_lock(&mirror->lock);
    if (is_mirrored(mirror, topic) && !rd_topic_check(topic, strlen(topic), &ignored))
        take_in(mirror, topic, message);
    pthread_mutex_unlock(&mirror->lock);
    rd_nats.natsMsg_Destroy(message);
}

/* ---- Settings ---- */

void rd_nats_mirror_set(struct rd_nats_mirror *mirror, const struct rd_buffer *prefixes)
{
    if (rd_strings_equal(prefixes, &mirror->prefixes))
        return;
    RD_LOCK_SCOPE(&mirror->lock);
    if (mirror->prefixes.len) {
        rd_topics_remove_sink(mirror->topics, &mirror->sink);
        rd_topic_table_clear(&mirror->origins);
    }
    rd_buffer_free(&mirror->prefixes);
    rd_buffer_append(&mirror->prefixes, prefixes->data, prefixes->len);
    if (mirror->prefixes.len) {
        rd_topic_table_init(&mirror->origins, RD_MAX_TOPICS);
        mirror->sink.deliver = deliver;
        rd_topics_add_sink(mirror->topics, &mirror->sink);
    }
}
