/* The rules for topics' names, and a table of each topic's epoch and last sequence number. */
#ifndef RD_TOPIC_H
#define RD_TOPIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "proto/base/error.h"
#include "proto/base/text.h"

#define RD_TOPIC_MAX 127
#define RD_EVENT_MAX_BYTES (16u << 20)

/* Only the daemon publishes under this prefix. */
#define RD_RESERVED_TOPICS "ringd."
#define RD_DEAD_LETTER_TOPIC RD_RESERVED_TOPICS "dead_letter"

/* Whether it is 1 to RD_TOPIC_MAX of A-Z a-z 0-9 _ - / :, in parts that single dots divide. */
bool rd_topic_is_valid(const char *name, size_t len);

/* For a topic to publish to: RINGD_E_INVALID if it is not valid, RINGD_E_DENIED if reserved. */
int rd_topic_check(const char *name, size_t len, struct rd_error *err);

/* RINGD_E_TOO_BIG, or unless `raw`, RINGD_E_BAD_PAYLOAD if it is not one MessagePack value. */
int rd_event_check(const void *data, size_t len, bool raw, struct rd_error *err);

/* RINGD_E_INVALID unless some topic starts with `prefix`. All start with "". */
int rd_topic_prefix_check(const char *prefix, struct rd_error *err);

/* Whether `topic` starts with any of the strings that lie end to end in these `len` bytes. */
bool rd_topic_matches(const char *topic, const char *prefixes, size_t len);

struct rd_topic {
    uint64_t epoch; /* 0 in a new entry */
    uint64_t seq;   /* the last number used */
    LIST_ENTRY(rd_topic) in_bucket;
    TAILQ_ENTRY(rd_topic) by_use;
    char name[];
};

#define RD_MAX_TOPICS 65536 /* that a daemon can be set to keep */
#define RD_TOPIC_BUCKETS 4096

/* One thread at a time. It must not move once it is initialised. */
struct rd_topic_table {
    size_t count;
    size_t most; /* may be changed at any time, but is at least 1 */
    uint64_t forgotten;
    TAILQ_HEAD(, rd_topic) by_use; /* the longest unused first */
    LIST_HEAD(rd_topic_bucket, rd_topic) buckets[RD_TOPIC_BUCKETS];
};

void rd_topic_table_init(struct rd_topic_table *table, size_t most);
void rd_topic_table_clear(struct rd_topic_table *table);

/*
 * The topic's entry, valid until the next call; NULL if there is no memory for it. To make a new
 * one, a full table forgets the topic that has gone unused the longest.
 */
struct rd_topic *rd_topic_table_use(struct rd_topic_table *table, const char *name);

#endif
