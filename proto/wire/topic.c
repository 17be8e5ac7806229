/* The rules for topics' names and events' data, and the table of topics. */
#include "proto/wire/topic.h"

#include <stdlib.h>

#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"

#define RULE "up to 127 letters, digits and _ - / :, in parts that single dots divide"

static bool is_allowed(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '/' || c == ':';
}

static bool is_start_of_name(const char *name, size_t len)
{
    if (len > RD_TOPIC_MAX)
        return false;
    for (size_t i = 0; i < len; i++)
        if (name[i] == '.' ? i == 0 || name[i - 1] == '.' : !is_allowed(name[i]))
            return false;
    return true;
}

bool rd_topic_is_valid(const char *name, size_t len)
{
    return len > 0 && name[len - 1] != '.' && is_start_of_name(name, len);
}

int rd_topic_check(const char *name, size_t len, struct rd_error *err)
{
    const size_t reserved = strlen(RD_RESERVED_TOPICS);
    char shown[RD_TOPIC_MAX + 1];

    if (!rd_topic_is_valid(name, len))
        return rd_fail(err, RINGD_E_INVALID, "topic '%s': a topic's name is " RULE,
                       rd_printable(shown, sizeof shown, name, len));
    if (len > reserved && memcmp(name, RD_RESERVED_TOPICS, reserved) == 0)
        return rd_fail(err, RINGD_E_DENIED,
                       "topic '%.*s': only the daemon publishes under '" RD_RESERVED_TOPICS
                       "'; choose another name",
                       (int)len, name);
    return RINGD_OK;
}

int rd_event_check(const void *data, size_t len, bool raw, struct rd_error *err)
{
    struct rd_reader reader = {data, len};
    msgpack_object value;

    if (len > RD_EVENT_MAX_BYTES)
        return rd_fail(err, RINGD_E_TOO_BIG, "the data has %zu bytes, over an event's limit of %u",
                       len, RD_EVENT_MAX_BYTES);
    if (!raw && (rd_reader_next(&reader, &value, err) || rd_reader_skip(&reader, &value, err) ||
                 rd_reader_end(&reader, err)))
        return rd_error_prefix(err, "unless it is raw, the data must be one MessagePack value: ");
    return RINGD_OK;
}

int rd_topic_prefix_check(const char *prefix, struct rd_error *err)
{
    char shown[RD_TOPIC_MAX + 1];

    if (is_start_of_name(prefix, strlen(prefix)))
        return RINGD_OK;
    return rd_fail(err, RINGD_E_INVALID,
                   "no topic can start with '%s': a prefix has no wildcards, and a name is " RULE,
                   rd_printable(shown, sizeof shown, prefix, strlen(prefix)));
}

bool rd_topic_matches(const char *topic, const char *prefixes, size_t len)
{
    for (size_t at = 0; at < len; at += strlen(prefixes + at) + 1)
        if (rd_starts_with(topic, prefixes + at))
            return true;
    return false;
}

void rd_topic_table_init(struct rd_topic_table *table, size_t most)
{
    memset(table, 0, sizeof *table);
    table->most = most;
    TAILQ_INIT(&table->by_use);
}

static void shrink_to(struct rd_topic_table *table, size_t count)
{
    for (struct rd_topic *topic = TAILQ_FIRST(&table->by_use), *next; table->count > count;
         topic = next) {
        next = TAILQ_NEXT(topic, by_use);
        TAILQ_REMOVE(&table->by_use, topic, by_use);
        LIST_REMOVE(topic, in_bucket);
        free(topic);
        table->count--;
        table->forgotten++;
    }
}

void rd_topic_table_clear(struct rd_topic_table *table)
{
    shrink_to(table, 0);
}

static struct rd_topic_bucket *bucket_of(struct rd_topic_table *table, const char *name)
{
    uint32_t hash = 2166136261u; /* FNV-1a */

    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 16777619u;
    return &table->buckets[hash % RD_TOPIC_BUCKETS];
}

struct rd_topic *rd_topic_table_use(struct rd_topic_table *table, const char *name)
{
    struct rd_topic_bucket *bucket = bucket_of(table, name);
    struct rd_topic *topic = LIST_FIRST(bucket);

    while (topic && strcmp(topic->name, name) != 0)
        topic = LIST_NEXT(topic, in_bucket);
    if (topic) {
        TAILQ_REMOVE(&table->by_use, topic, by_use);
    } else {
        topic = calloc(1, sizeof *topic + strlen(name) + 1);
        if (!topic)
            return NULL;
        memcpy(topic->name, name, strlen(name) + 1);
        shrink_to(table, table->most - 1);
        LIST_INSERT_HEAD(bucket, topic, in_bucket);
        table->count++;
    }
    TAILQ_INSERT_TAIL(&table->by_use, topic, by_use);
    return topic;
}
