/* The messages that wait for subscribers. One thread at a time. */
#include "daemon/broker/events/outbox.h"

#include <stdlib.h>

#include "proto/wire/frame.h"
#include "proto/wire/sp.h"

/* About what a socket takes in one write. Only a single event makes a parcel or a write larger. */
#define HANDY_BYTES (256u << 10)

/* What stalled writes may keep alive, in all, after the outbox has dropped it. */
#define MOST_EVICTED_BYTES (4 * (size_t)RD_EVENT_MAX_BYTES)

struct rd_parcel *rd_parcel_pack(const struct rd_events *events, size_t first)
{
    const struct rd_event *event = events->event + first;
    size_t topic_bytes = strlen(events->topic) + 1, size = RD_SP_HEAD_BYTES + topic_bytes;
    struct rd_parcel *parcel;
    size_t count = 0;
    uint8_t *at;

    do
        size += RD_HEADER_BYTES + event[count++].len;
    while (first + count < events->count &&
           size + RD_HEADER_BYTES + event[count].len <= HANDY_BYTES);
    parcel = malloc(sizeof *parcel + size);
    if (!parcel)
        return NULL;
    *parcel = (struct rd_parcel){.events = count, .size = size};

    rd_sp_write_head(parcel->wire, size - RD_SP_HEAD_BYTES);
    at = mempcpy(parcel->wire + RD_SP_HEAD_BYTES, events->topic, topic_bytes);
    for (size_t i = 0; i < count; i++) {
        struct rd_event_header header = {event[i].len, events->seq + first + i, events->epoch,
                                         events->raw};

        rd_frame_write_event(at, &header);
        at += RD_HEADER_BYTES;
        if (header.len)
            at = mempcpy(at, event[i].data, header.len);
    }
    return parcel;
}

static bool wants_next(const struct rd_place *place)
{
    return place->wants(place, (const char *)place->next->wire + RD_SP_HEAD_BYTES);
}

static void unlist(struct rd_outbox *outbox, struct rd_parcel *parcel)
{
    TAILQ_REMOVE(&outbox->parcels, parcel, link);
    outbox->bytes -= parcel->size;
}

static void free_if_unused(struct rd_outbox *outbox, struct rd_parcel *parcel)
{
    if (parcel->awaited || parcel->held)
        return;
    if (parcel->evicted)
        outbox->evicted_bytes -= parcel->size;
    else
        unlist(outbox, parcel);
    free(parcel);
}

static void pass(struct rd_outbox *outbox, struct rd_place *place)
{
    struct rd_parcel *parcel = place->next;

    place->next = TAILQ_NEXT(parcel, link);
    parcel->awaited--;
    free_if_unused(outbox, parcel);
}

static void let_go(struct rd_outbox *outbox, struct rd_place *place)
{
    for (unsigned i = 0; i < place->held_count; i++) {
        place->held[i]->held--;
        free_if_unused(outbox, place->held[i]);
    }
    place->held_count = 0;
}

static bool holds(const struct rd_place *place, const struct rd_parcel *parcel)
{
    for (unsigned i = 0; i < place->held_count; i++)
        if (place->held[i] == parcel)
            return true;
    return false;
}

/* As it is the oldest, it is next for every place that awaits it. */
static void evict(struct rd_outbox *outbox, struct rd_parcel *oldest)
{
    bool affordable = outbox->evicted_bytes + oldest->size <= MOST_EVICTED_BYTES;

    for (struct rd_place *each = LIST_FIRST(&outbox->places); each; each = LIST_NEXT(each, link)) {
        if (each->next == oldest) {
            outbox->dropped += wants_next(each) ? oldest->events : 0;
            each->next = TAILQ_NEXT(oldest, link);
        } else if (!affordable && holds(each, oldest)) {
            each->expel(each);
        }
    }
    unlist(outbox, oldest);
    outbox->evicted_bytes += oldest->size;
    oldest->evicted = true;
    oldest->awaited = 0;
    free_if_unused(outbox, oldest);
}

void rd_outbox_add(struct rd_outbox *outbox, struct rd_parcel *parcel)
{
    for (struct rd_parcel *oldest = TAILQ_FIRST(&outbox->parcels), *next;
         oldest && outbox->bytes + parcel->size > outbox->most_bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        evict(outbox, oldest);
    }
    TAILQ_INSERT_TAIL(&outbox->parcels, parcel, link);
    outbox->bytes += parcel->size;
    parcel->awaited = outbox->place_count;
    for (struct rd_place *each = LIST_FIRST(&outbox->places); each; each = LIST_NEXT(each, link))
        if (!each->next)
            each->next = parcel;
    free_if_unused(outbox, parcel);
}

void rd_outbox_join(struct rd_outbox *outbox, struct rd_place *place)
{
    LIST_INSERT_HEAD(&outbox->places, place, link);
    outbox->place_count++;
}

void rd_outbox_leave(struct rd_outbox *outbox, struct rd_place *place)
{
    let_go(outbox, place);
    while (place->next)
        pass(outbox, place);
    LIST_REMOVE(place, link);
    outbox->place_count--;
}

bool rd_outbox_take(struct rd_outbox *outbox, struct rd_place *place)
{
    size_t bytes = 0;

    let_go(outbox, place);
    for (; place->next && place->held_count < RD_HELD_PARCELS; pass(outbox, place)) {
        if (!wants_next(place))
            continue;
        bytes += place->next->size;
        if (place->held_count && bytes > HANDY_BYTES)
            break;
        place->held[place->held_count++] = place->next;
        place->next->held++;
        outbox->taken += place->next->events;
    }
    return place->held_count > 0;
}
