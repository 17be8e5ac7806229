/*
 * The PUB messages that some subscriber has yet to be sent. There is one copy of each, however many
 * wait for it, and their bytes are bounded: the oldest go first, and whoever had not got to them
 * has lost them. One thread at a time.
 */
#ifndef RD_BROKER_EVENTS_OUTBOX_H
#define RD_BROKER_EVENTS_OUTBOX_H

#include "daemon/broker/events/topics.h"

#define RD_HELD_MESSAGES 8 /* as many as NNG gathers into one write */

/* One PUB message. */
struct rd_pub_message {
    TAILQ_ENTRY(rd_pub_message) link;
    unsigned awaited; /* by so many cursors */
    unsigned held;
    bool evicted;
    size_t events;
    size_t size;
    uint8_t wire[]; /* the head that a Unix socket takes, the topic and its NUL, the frames */
};

/* How far one subscriber has got. */
struct rd_outbox_cursor {
    bool (*wants)(const struct rd_outbox_cursor *cursor, const char *topic);
    /* What it holds costs too much to keep. Its owner must see to it that it soon leaves. */
    void (*disconnect)(struct rd_outbox_cursor *cursor);

    struct rd_pub_message *held[RD_HELD_MESSAGES]; /* being written, and so never dropped */
    unsigned held_count;
    struct rd_pub_message *next; /* NULL if it has caught up */
    LIST_ENTRY(rd_outbox_cursor) link;
};

struct rd_outbox {
    size_t most_bytes;
    size_t bytes;
    size_t evicted_bytes; /* of messages that are no longer listed, but still held */
    unsigned cursor_count;
    uint64_t taken, dropped; /* events, counted for each cursor that wanted them */
    TAILQ_HEAD(, rd_pub_message) messages;
    LIST_HEAD(, rd_outbox_cursor) cursors;
};

/*
 * Packs events from number `first` of the batch on, as many as make a message of a handy size, and
 * at least one. NULL if there is no memory. Any thread.
 */
struct rd_pub_message *rd_pub_message_pack(const struct rd_events *events, size_t first);

/* The outbox owns the message from now on. */
void rd_outbox_add(struct rd_outbox *outbox, struct rd_pub_message *message);

/* A cursor gets what is added between these two. */
void rd_outbox_join(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor);
void rd_outbox_leave(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor);

/*
 * Lets go of what the cursor holds, and has it hold the next that it wants. False if none is left.
 */
bool rd_outbox_take(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor);

struct rd_subscribers_counters {
    uint64_t subscribers;
    uint64_t buffered_bytes;
    /* From the daemon's start. An event counts once for each subscriber that it was meant for. */
    uint64_t sent;
    uint64_t dropped;
    uint64_t refused; /* connections, for the limit on subscribers */
};

#endif
