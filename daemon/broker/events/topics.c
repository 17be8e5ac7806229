/* Numbers events, and passes them to the sinks. Any thread. */
#include "daemon/broker/events/topics.h"

#include <msgpack.h>
#include <sys/random.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/loop.h"
#include "proto/base/buffer.h"
#include "proto/base/clock.h"

/* Returns the first of the numbers. Without memory, a topic is forgotten as soon as it is used. */
static uint64_t take_numbers(struct rd_topics *topics, const char *name, uint64_t count,
                             uint64_t *epoch)
{
    struct rd_topic *known = rd_topic_table_use(&topics->table, name), passing = {0};
    struct rd_topic *topic = known ? known : &passing;

    if (!topic->epoch)
        topic->epoch = ++topics->last_epoch;
    *epoch = topic->epoch;
    topic->seq += count;
    return topic->seq - count + 1;
}

void rd_topics_emit(struct rd_topics *topics, struct rd_events *events)
{
    uint64_t bytes = 0;

    if (!events->count)
        return;
    for (size_t i = 0; i < events->count; i++)
        bytes += events->event[i].len;

    RD_LOCK_SCOPE(&topics->lock);
    events->seq = take_numbers(topics, events->topic, events->count, &events->epoch);
    topics->counters.events[events->source] += events->count;
    topics->counters.bytes += bytes;
    for (struct rd_event_sink *sink = LIST_FIRST(&topics->sinks); sink;
         sink = LIST_NEXT(sink, link))
        sink->deliver(sink, events);
    for (struct rd_name_entry *entry = rd_name_index_find(&topics->topic_sinks, events->topic);
         entry; entry = rd_name_index_next(entry)) {
        struct rd_event_sink *sink = RD_OWNER(entry, struct rd_event_sink, by_topic);

        sink->deliver(sink, events);
    }
}

void rd_topics_skip(struct rd_topics *topics, const char *topic, uint64_t count)
{
    uint64_t epoch;

    RD_LOCK_SCOPE(&topics->lock);
    take_numbers(topics, topic, count, &epoch);
    topics->counters.skipped += count;
}

static void pack_text(msgpack_packer *packer, const char *key, const char *text)
{
    if (!text)
        return;
    rd_pack_string(packer, key);
    rd_pack_string(packer, text);
}

static void pack_dead_letter(struct rd_buffer *out, const struct rd_dead_letter *letter,
                             uint64_t count)
{
    msgpack_packer packer = rd_buffer_packer(out);

    msgpack_pack_map(&packer, 4u + !!letter->from + !!letter->topic + !!letter->kernel +
                                  !!letter->type + letter->has_key);
    pack_text(&packer, "error", rd_status_name(letter->status));
    rd_pack_string(&packer, "status");
    msgpack_pack_int(&packer, letter->status);
    pack_text(&packer, "message",
              letter->message ? letter->message : rd_status_text(letter->status));
    rd_pack_string(&packer, "count");
    msgpack_pack_uint64(&packer, count);
    pack_text(&packer, "from", letter->from);
    pack_text(&packer, "topic", letter->topic);
    pack_text(&packer, "kernel", letter->kernel);
    pack_text(&packer, "type", letter->type);
    if (letter->has_key) {
        rd_pack_string(&packer, "key");
        msgpack_pack_uint64(&packer, letter->key);
    }
}

void rd_topics_dead_letter(struct rd_topics *topics, const struct rd_dead_letter *letter)
{
    uint64_t count = letter->count ? letter->count : 1;
    struct rd_buffer payload = {0};
    struct rd_event event;
    struct rd_events events = {
        .topic = RD_DEAD_LETTER_TOPIC, .source = RD_FROM_DAEMON, .event = &event, .count = 1};

    pack_dead_letter(&payload, letter, count);
    event = (struct rd_event){payload.data, (uint32_t)payload.len};
    pthread_mutex_lock(&topics->lock);
    topics->counters.dead_letters += count;
    if (payload.failed)
        rd_topics_skip(topics, RD_DEAD_LETTER_TOPIC, 1);
    else
        rd_topics_emit(topics, &events);
    pthread_mutex_unlock(&topics->lock);
    rd_buffer_free(&payload);
}

void rd_topics_add_sink(struct rd_topics *topics, struct rd_event_sink *sink)
{
    RD_LOCK_SCOPE(&topics->lock);
    if (sink->topic)
        rd_name_index_add(&topics->topic_sinks, &sink->by_topic, sink->topic);
    else
        LIST_INSERT_HEAD(&topics->sinks, sink, link);
}

uint32_t rd_topics_count_awaited_sinks(struct rd_topics *topics, const char *topic)
{
    uint32_t count = 0;

    RD_LOCK_SCOPE(&topics->lock);
    for (struct rd_name_entry *entry = rd_name_index_find(&topics->topic_sinks, topic); entry;
         entry = rd_name_index_next(entry))
        count += RD_OWNER(entry, struct rd_event_sink, by_topic)->awaited;
    return count;
}

void rd_topics_remove_sink(struct rd_topics *topics, struct rd_event_sink *sink)
{
    RD_LOCK_SCOPE(&topics->lock);
    if (sink->topic)
        rd_name_index_remove(&topics->topic_sinks, &sink->by_topic);
    else
        LIST_REMOVE(sink, link);
}

void rd_topics_set_limit(struct rd_topics *topics, uint32_t most)
{
    RD_LOCK_SCOPE(&topics->lock);
    topics->table.most = most;
}

struct rd_topics_counters rd_topics_counters(struct rd_topics *topics)
{
    struct rd_topics_counters now;

    RD_LOCK_SCOPE(&topics->lock);
    now = topics->counters;
    now.topics = topics->table.count;
    now.forgotten = topics->table.forgotten;
    return now;
}

void rd_topics_init(struct rd_topics *topics)
{
    topics->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    rd_topic_table_init(&topics->table, RD_MAX_TOPICS);
    /* Epochs count up from a random start, and stay exact in languages that have only doubles. */
    if (getrandom(&topics->last_epoch, sizeof topics->last_epoch, GRND_NONBLOCK) < 0)
        topics->last_epoch = rd_now_ns();
    topics->last_epoch &= (UINT64_C(1) << 47) - 1;
}
