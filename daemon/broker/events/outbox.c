/* The messages that wait for subscribers. One thread at a time. */
#include "daemon/broker/events/outbox.h"

#include <stdlib.h>

#include "proto/wire/frame.h"
#include "proto/wire/sp.h"

/* About what a socket takes in one write. Only a single event makes a message or a write larger. */
#define HANDY_BYTES (256u << 10)

/* What stalled writes may keep alive, in all, after the outbox has dropped it. */
#define MOST_EVICTED_BYTES (4 * (size_t)RD_EVENT_MAX_BYTES)

struct rd_pub_message *rd_pub_message_pack(const struct rd_events *events, size_t first)
{
    const struct rd_event *event = events->event + first;
    size_t topic_bytes = strlen(events->topic) + 1, size = RD_SP_HEAD_BYTES + topic_bytes;
    struct rd_pub_message *message;
    size_t count = 0;
    uint8_t *at;

    do
        size += RD_HEADER_BYTES + event[count++].len;
    while (first + count < events->count &&
           size + RD_HEADER_BYTES + event[count].len <= HANDY_BYTES);
    message = malloc(sizeof *message + size);
    if (!message)
        return NULL;
    *message = (struct rd_pub_message){.events = count, .size = size};

    rd_sp_write_head(message->wire, size - RD_SP_HEAD_BYTES);
    at = mempcpy(message->wire + RD_SP_HEAD_BYTES, events->topic, topic_bytes);
    for (size_t i = 0; i < count; i++) {
        struct rd_event_header header = {event[i].len, events->seq + first + i, events->epoch,
                                         events->raw};

        rd_frame_write_event(at, &header);
        at += RD_HEADER_BYTES;
        if (header.len)
            at = mempcpy(at, event[i].data, header.len);
    }
    return message;
}

static bool wants_next(const struct rd_outbox_cursor *cursor)
{
    return cursor->wants(cursor, (const char *)cursor->next->wire + RD_SP_HEAD_BYTES);
}

static void unlist(struct rd_outbox *outbox, struct rd_pub_message *message)
{
    TAILQ_REMOVE(&outbox->messages, message, link);
    outbox->bytes -= message->size;
}

static void free_if_unused(struct rd_outbox *outbox, struct rd_pub_message *message)
{
    if (message->awaited || message->held)
        return;
    if (message->evicted)
        outbox->evicted_bytes -= message->size;
    else
        unlist(outbox, message);
    free(message);
}

static void pass(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor)
{
    struct rd_pub_message *message = cursor->next;

    cursor->next = TAILQ_NEXT(message, link);
    message->awaited--;
    free_if_unused(outbox, message);
}

static void release(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor)
{
    for (unsigned i = 0; i < cursor->held_count; i++) {
        cursor->held[i]->held--;
        free_if_unused(outbox, cursor->held[i]);
    }
    cursor->held_count = 0;
}

static bool holds(const struct rd_outbox_cursor *cursor, const struct rd_pub_message *message)
{
    for (unsigned i = 0; i < cursor->held_count; i++)
        if (cursor->held[i] == message)
            return true;
    return false;
}

/* As it is the oldest, it is next for every cursor that awaits it. */
static void evict(struct rd_outbox *outbox, struct rd_pub_message *oldest)
{
    bool affordable = outbox->evicted_bytes + oldest->size <= MOST_EVICTED_BYTES;

    for (struct rd_outbox_cursor *each = LIST_FIRST(&outbox->cursors); each;
         each = LIST_NEXT(each, link)) {
        if (each->next == oldest) {
            outbox->dropped += wants_next(each) ? oldest->events : 0;
            each->next = TAILQ_NEXT(oldest, link);
        } else if (!affordable && holds(each, oldest)) {
            each->disconnect(each);
        }
    }
    unlist(outbox, oldest);
    outbox->evicted_bytes += oldest->size;
    oldest->evicted = true;
    oldest->awaited = 0;
    free_if_unused(outbox, oldest);
}

void rd_outbox_add(struct rd_outbox *outbox, struct rd_pub_message *message)
{
    for (struct rd_pub_message *oldest = TAILQ_FIRST(&outbox->messages), *next;
         oldest && outbox->bytes + message->size > outbox->most_bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        evict(outbox, oldest);
    }
    TAILQ_INSERT_TAIL(&outbox->messages, message, link);
    outbox->bytes += message->size;
    message->awaited = outbox->cursor_count;
    for (struct rd_outbox_cursor *each = LIST_FIRST(&outbox->cursors); each;
         each = LIST_NEXT(each, link))
        if (!each->next)
            each->next = message;
    free_if_unused(outbox, message);
}

void rd_outbox_join(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor)
{
    LIST_INSERT_HEAD(&outbox->cursors, cursor, link);
    outbox->cursor_count++;
}

void rd_outbox_leave(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor)
{
    release(outbox, cursor);
    while (cursor->next)
        pass(outbox, cursor);
    LIST_REMOVE(cursor, link);
    outbox->cursor_count--;
}

bool rd_outbox_take(struct rd_outbox *outbox, struct rd_outbox_cursor *cursor)
{
    size_t bytes = 0;

    release(outbox, cursor);
    for (; cursor->next && cursor->held_count < RD_HELD_MESSAGES; pass(outbox, cursor)) {
        if (!wants_next(cursor))
            continue;
        bytes += cursor->next->size;
        if (cursor->held_count && bytes > HANDY_BYTES)
            break;
        cursor->held[cursor->held_count++] = cursor->next;
        cursor->next->held++;
        outbox->taken += cursor->next->events;
    }
    return cursor->held_count > 0;
}
