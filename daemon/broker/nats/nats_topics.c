/*
 * A NATS message on ringd.event.TOPIC holds event frames as its daemon numbered them. The hub here
 * numbers them again, and leaves a gap where their own numbers have one. What came in never goes
 * out again, and a connection does not hear itself, so nothing goes round.
 */
#include "daemon/broker/nats/nats_topics.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "daemon/broker/events/topics.h"
#include "daemon/broker/nats/courier.h"
#include "proto/wire/frame.h"

#define BATCH_EVENTS 256

/* It changes only while the tap is off and the lock is held, so either side may read it. */
static struct rd_nats_config *mirrored;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* before the hub's */
static struct rd_topic_table origins;                    /* by epoch and topic */

static bool is_mirrored(const char *topic)
{
    return mirrored &&
           rd_topic_matches(topic, (const char *)mirrored->topics.data, mirrored->topics.len);
}

/* ---- Out ---- */

static void give_up_on(const struct rd_events *events, size_t len, size_t limit)
{
    struct rd_error err;

    if (events->source == RD_FROM_DAEMON)
        return;
    rd_fail(&err, RINGD_E_TOO_BIG,
            "a NATS message has at most %zu bytes (the server's max_payload), so an event that "
            "takes %zu was not mirrored",
            limit, len);
    rd_topics_dead_letter(&(struct rd_dead_letter){err.status, err.text, .topic = events->topic});
}

/* Sends one message's worth of the events from `first` on, and returns the next. */
static size_t send_some(const struct rd_events *events, const char *subject, size_t first)
{
    size_t limit = rd_courier_max_payload(), end = first, len = 0;
    struct rd_inbox_header *letter;
    void *at;

    do
        len += RD_HEADER_BYTES + events->event[end++].len;
    while (end < events->count && len + RD_HEADER_BYTES + events->event[end].len <= limit);
    if (len > limit) {
        give_up_on(events, len, limit);
    } else if ((letter = rd_letter_new(subject, len, &at))) {
        for (size_t i = first; i < end; i++) {
            const struct rd_event *event = &events->event[i];

            rd_frame_write_event(at, &(struct rd_event_header){event->len, events->seq + i,
                                                               events->epoch, events->raw});
            at = (char *)at + RD_HEADER_BYTES;
            if (event->len)
                at = mempcpy(at, event->data, event->len);
        }
        rd_courier_post(letter);
    }
    return end;
}

static void hear(struct rd_tap *tap, const struct rd_events *events)
{
    char subject[sizeof RD_NATS_EVENTS + RD_TOPIC_MAX];

    (void)tap;
    if (events->source == RD_FROM_CLUSTER || !is_mirrored(events->topic))
        return;
    snprintf(subject, sizeof subject, RD_NATS_EVENTS "%s", events->topic);
    for (size_t next = 0; next < events->count;)
        next = send_some(events, subject, next);
}

/* ---- In ---- */

/* How many of its daemon's events should have come between the last one and this. */
static uint64_t count_missed(const char *topic, const struct rd_event_header *header)
{
    char name[RD_TOPIC_MAX + 20];
    struct rd_topic *origin;
    uint64_t missed;

    snprintf(name, sizeof name, "%" PRIx64 " %s", header->epoch, topic);
    if (!header->epoch || !(origin = rd_topic_table_use(&origins, name)))
        return 0;
    missed = origin->seq && header->seq > origin->seq ? header->seq - origin->seq - 1 : 0;
    origin->seq = header->seq;
    return missed < UINT32_MAX ? missed : UINT32_MAX;
}

static void emit(struct rd_events *events)
{
    if (events->count)
        rd_topics_emit(events);
    events->count = 0;
}

static void take_in(const char *topic, const natsMsg *message)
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
        missed = count_missed(topic, &header);
        if (missed || header.raw != events.raw || events.count == BATCH_EVENTS)
            emit(&events);
        if (missed)
            rd_topics_skip(topic, missed);
        events.raw = header.raw;
        gathered[events.count++] = (struct rd_event){payload, header.len};
    }
    emit(&events);
    if (err.status) {
        rd_error_prefix(&err, "from NATS: ");
        rd_topics_dead_letter(&(struct rd_dead_letter){err.status, err.text, .topic = topic});
    }
}

void rd_nats_on_event(natsConnection *connection, natsSubscription *subscription, natsMsg *message,
                      void *arg)
{
    const char *topic = rd_nats.natsMsg_GetSubject(message) + strlen(RD_NATS_EVENTS);
    struct rd_error ignored;

    (void)connection;
    (void)subscription;
    (void)arg;
    pthread_mutex_lock(&lock);
    if (is_mirrored(topic) && !rd_topic_check(topic, strlen(topic), &ignored))
        take_in(topic, message);
    pthread_mutex_unlock(&lock);
    rd_nats.natsMsg_Destroy(message);
}

/* ---- Settings ---- */

static bool same_topics(const struct rd_buffer *a, const struct rd_buffer *b)
{
    return a->len == b->len && !memcmp(a->data, b->data, a->len);
}

void rd_nats_topics_set(struct rd_nats_config *config)
{
    static struct rd_tap tap = {.hear = hear};

    if (config && !config->topics.len)
        config = NULL;
    if (config && mirrored && same_topics(&config->topics, &mirrored->topics))
        return;
    pthread_mutex_lock(&lock);
    if (mirrored) {
        rd_topics_untap(&tap);
        rd_topic_table_clear(&origins);
    }
    rd_nats_config_drop(mirrored);
    mirrored = rd_nats_config_hold(config);
    if (mirrored) {
        rd_topic_table_init(&origins, RD_MOST_TOPICS);
        rd_topics_tap(&tap);
    }
    pthread_mutex_unlock(&lock);
}
