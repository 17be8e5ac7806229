/* Numbers events, and passes them to the taps. Any thread. */
#include "daemon/broker/events/topics.h"

#include <msgpack.h>
#include <pthread.h>
#include <sys/random.h>

#include "proto/base/buffer.h"
#include "proto/base/clock.h"
#include "proto/base/text.h"

/* Recursive, so that a tap can report what it could not deliver. It guards all below. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct rd_topic_table table;
static LIST_HEAD(, rd_tap) taps;
static struct rd_topics_counters counters;
static uint64_t last_epoch;

static void enter(void)
{
    pthread_mutex_lock(&lock);
    if (table.most)
        return;
    rd_topic_table_init(&table, RD_MOST_TOPICS);
    /* Epochs count up from a random start, and stay exact in languages that have only doubles. */
    if (getrandom(&last_epoch, sizeof last_epoch, GRND_NONBLOCK) < 0)
        last_epoch = rd_now_ns();
    last_epoch &= (UINT64_C(1) << 47) - 1;
}

static void leave(void)
{
    pthread_mutex_unlock(&lock);
}

/* Returns the first of the numbers. Without memory, a topic is forgotten as soon as it is used. */
static uint64_t take_numbers(const char *name, uint64_t count, uint64_t *epoch)
{
    struct rd_topic *known = rd_topic_table_use(&table, name), passing = {0};
    struct rd_topic *topic = known ? known : &passing;

    if (!topic->epoch)
        topic->epoch = ++last_epoch;
    *epoch = topic->epoch;
    topic->seq += count;
    return topic->seq - count + 1;
}

void rd_topics_emit(struct rd_events *events)
{
    uint64_t bytes = 0;

    if (!events->count)
        return;
    for (size_t i = 0; i < events->count; i++)
        bytes += events->event[i].len;

    enter();
    events->seq = take_numbers(events->topic, events->count, &events->epoch);
    counters.events[events->source] += events->count;
    counters.bytes += bytes;
    for (struct rd_tap *tap = LIST_FIRST(&taps); tap; tap = LIST_NEXT(tap, link))
        tap->hear(tap, events);
    leave();
}

void rd_topics_skip(const char *topic, uint64_t count)
{
    uint64_t epoch;

    enter();
    take_numbers(topic, count, &epoch);
    counters.skipped += count;
    leave();
}

static void pack_text(msgpack_packer *packer, const char *key, const char *text)
{
    if (!text)
        return;
    rd_pack_string(packer, key);
    rd_pack_string(packer, text);
}

static void pack_letter(struct rd_buffer *out, const struct rd_dead_letter *letter, uint64_t count)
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

void rd_topics_dead_letter(const struct rd_dead_letter *letter)
{
    uint64_t count = letter->count ? letter->count : 1;
    struct rd_buffer payload = {0};
    struct rd_event event;
    struct rd_events events = {
        .topic = RD_DEAD_LETTER_TOPIC, .source = RD_FROM_DAEMON, .event = &event, .count = 1};

    pack_letter(&payload, letter, count);
    event = (struct rd_event){payload.data, (uint32_t)payload.len};
    enter();
    counters.dead_letters += count;
    if (payload.failed)
        rd_topics_skip(RD_DEAD_LETTER_TOPIC, 1);
    else
        rd_topics_emit(&events);
    leave();
    rd_buffer_free(&payload);
}

void rd_topics_tap(struct rd_tap *tap)
{
    enter();
    LIST_INSERT_HEAD(&taps, tap, link);
    leave();
}

void rd_topics_untap(struct rd_tap *tap)
{
    enter();
    LIST_REMOVE(tap, link);
    leave();
}

void rd_topics_set_limit(uint32_t topics)
{
    enter();
    table.most = topics;
    leave();
}

struct rd_topics_counters rd_topics_counters(void)
{
    struct rd_topics_counters now;

    enter();
    now = counters;
    now.topics = table.count;
    now.forgotten = table.forgotten;
    leave();
    return now;
}
