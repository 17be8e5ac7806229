/*
 * The PUB messages that some subscriber has yet to be sent. There is one copy of each, however many
 * wait for it, and their bytes are bounded: the oldest go first, and whoever had not got to them
 * has lost them. One thread at a time.
 */
#ifndef RD_OUTBOX_H
#define RD_OUTBOX_H

#include "daemon/broker/events/topics.h"

#define RD_HELD_PARCELS 8 /* as many as NNG gathers into one write */

/* One PUB message. */
struct rd_parcel {
    TAILQ_ENTRY(rd_parcel) link;
    unsigned awaited; /* by so many places */
    unsigned held;
    bool evicted;
    size_t events;
    size_t size;
    uint8_t wire[]; /* the head that a Unix socket takes, the topic and its NUL, the frames */
};

/* How far one subscriber has got. */
struct rd_place {
    bool (*wants)(const struct rd_place *place, const char *topic);
    /* What it holds costs too much to keep. Its owner must see to it that it soon leaves. */
    void (*expel)(struct rd_place *place);

    struct rd_parcel *held[RD_HELD_PARCELS]; /* being written, and so never dropped */
    unsigned held_count;
    struct rd_parcel *next; /* NULL if it has caught up */
    LIST_ENTRY(rd_place) link;
};

struct rd_outbox {
    size_t most_bytes;
    size_t bytes;
    size_t evicted_bytes; /* of parcels that are no longer listed, but still held */
    unsigned place_count;
    uint64_t taken, dropped; /* events, counted for each place that wanted them */
    TAILQ_HEAD(, rd_parcel) parcels;
    LIST_HEAD(, rd_place) places;
};

/*
 * Packs events from number `first` of the batch on, as many as make a message of a handy size, and
 * at least one. NULL if there is no memory. Any thread.
 */
struct rd_parcel *rd_parcel_pack(const struct rd_events *events, size_t first);

/* The outbox owns the parcel from now on. */
void rd_outbox_add(struct rd_outbox *outbox, struct rd_parcel *parcel);

/* A place gets what is added between these two. */
void rd_outbox_join(struct rd_outbox *outbox, struct rd_place *place);
void rd_outbox_leave(struct rd_outbox *outbox, struct rd_place *place);

/* Lets go of what the place holds, and has it hold the next that it wants. False if none is left.
 */
bool rd_outbox_take(struct rd_outbox *outbox, struct rd_place *place);

#endif
