/*
 * The router that every event passes through. It numbers a topic's events and tells the sinks, of
 * which the events listeners are one: there a batch becomes one PUB message, or one for each 256
 * KiB.
 *
 * Any thread may call anything here, after rd_topics_init. Nothing here waits
 * for a subscriber. One lock is held from numbering a batch until the last sink has had it, so all
 * get events in the order of their numbers. The cost is mostly per batch: make them long.
 *
 * Topics need no declaring. When there are too many, the one that has been quiet the longest is
 * forgotten, and should it come back, its numbers start from 1 again under a new epoch.
 */
#ifndef RD_BROKER_EVENTS_TOPICS_H
#define RD_BROKER_EVENTS_TOPICS_H

#include <pthread.h>

#include "daemon/abi/receipt.h"
#include "daemon/broker/base/name_index.h"
#include "daemon/broker/events/delivery.h"
#include "proto/wire/topic.h"

enum rd_event_source {
    RD_FROM_CLIENT,
    RD_FROM_KERNEL,
    RD_FROM_CLUSTER,
    RD_FROM_DAEMON,
    RD_EVENT_SOURCES,
};

struct rd_event {
    const void *data; /* unaligned */
    uint32_t len;     /* at most RD_EVENT_MAX_BYTES */
};

/* Events of one topic, in order. The router keeps none of its pointers. */
struct rd_events {
    const char *topic; /* passes rd_topic_check(), unless the source is the daemon */
    enum rd_event_source source;
    bool raw; /* else each event is exactly one MessagePack value */
    const struct rd_event *event;
    size_t count;
    struct rd_delivery *delivery;      /* for the sinks that are `awaited`; or NULL */
    const struct rd_receipt_tag *tags; /* with a delivery, one for each event */

    /* Set by the router. */
    uint64_t epoch; /* nonzero, of 48 bits */
    uint64_t seq;   /* of the first event, from 1 */
};

/* All but `topics` count from the daemon's start. */
struct rd_topics_counters {
    uint64_t topics;
    uint64_t forgotten;
    uint64_t events[RD_EVENT_SOURCES];
    uint64_t bytes; /* of the events' payloads */
    uint64_t skipped;
    uint64_t dead_letters; /* the messages that they stand for */
};

struct rd_topics {
    /* Recursive, so that a sink can report what it could not deliver. It guards all below. */
    pthread_mutex_t lock;
    struct rd_topic_table table;
    LIST_HEAD(, rd_event_sink) sinks; /* of all topics */
    struct rd_name_index topic_sinks;
    struct rd_topics_counters counters;
    uint64_t last_epoch;
};

void rd_topics_init(struct rd_topics *topics);

void rd_topics_emit(struct rd_topics *topics, struct rd_events *events);

/* Uses up the numbers of events that were lost on their way here, so subscribers see the gap. */
void rd_topics_skip(struct rd_topics *topics, const char *topic, uint64_t count);

/* Something that could not be delivered. NULL strings are left out of the event. */
struct rd_dead_letter {
    int status;          /* the reason: one of ringd's statuses, or a handler's own */
    const char *message; /* the reason in a sentence; NULL for the status's general text */
    const char *from;    /* the kernel that sent it */
    const char *topic;   /* what it was published to */
    const char *kernel;  /* the kernel that it was for, */
    const char *type;    /* as a message of this type, */
    bool has_key;
    uint64_t key;   /* for this key */
    uint64_t count; /* of messages that it stands for; 0 means 1 */
};

/*
 * Emits a map on RD_DEAD_LETTER_TOPIC: {error, status, message, count}, and those of {from, topic,
 * kernel, type, key} that are known. It has none of the payload, which may be a caller's secret.
 */
void rd_topics_dead_letter(struct rd_topics *topics, const struct rd_dead_letter *letter);

struct rd_event_sink {
    /*
     * Called on the emitter's thread with the router locked, for every batch of every source. It
     * must not wait, and copies what it keeps. Of this file it may call only
     * rd_topics_dead_letter(), and not while it is being given a dead letter.
     */
    void (*deliver)(struct rd_event_sink *sink, const struct rd_events *events);
    const char *topic;   /* the only one that it is given; NULL for all */
    atomic_bool awaited; /* with a `topic`: it holds a delivery until its events are safe */
    struct rd_name_entry by_topic;
    LIST_ENTRY(rd_event_sink) link;
};

void rd_topics_add_sink(struct rd_topics *topics, struct rd_event_sink *sink);

uint32_t rd_topics_count_awaited_sinks(struct rd_topics *topics, const char *topic);

/* Once this returns, the sink is not being called, and never will be. */
void rd_topics_remove_sink(struct rd_topics *topics, struct rd_event_sink *sink);

void rd_topics_set_limit(struct rd_topics *topics, uint32_t most);

struct rd_topics_counters rd_topics_counters(struct rd_topics *topics);

#endif
