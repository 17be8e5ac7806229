/* Publishing to NATS. In a batch each event is its topic, a NUL and its frame. */
#include "client/lib/herald.h"

#include <stdlib.h>
#include <sys/random.h>

#include "client/lib/inbox.h"
#include "proto/frame.h"
#include "proto/topic.h"

struct rd_herald {
    const struct rd_target *target;
    struct rd_inbox inbox;
    struct rd_topic_table topics;
};

int rd_herald_open(const struct rd_target *target, struct rd_herald **herald, struct rd_error *err)
{
    if (!(*herald = calloc(1, sizeof **herald)))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    (*herald)->target = target;
    rd_topic_table_init(&(*herald)->topics, RD_MOST_TOPICS);
    return rd_inbox_dial(&(*herald)->inbox, target, target->url, rd_target_deadline(target), err);
}

void rd_herald_close(struct rd_herald *herald)
{
    if (!herald)
        return;
    rd_inbox_close(&herald->inbox);
    rd_topic_table_clear(&herald->topics);
    free(herald);
}

void rd_herald_hold(struct rd_herald *herald, struct rd_buffer *batch, const char *topic,
                    const void *data, size_t len, bool raw)
{
    struct rd_topic *count = rd_topic_table_use(&herald->topics, topic);
    void *header;

    if (count && !count->epoch && getrandom(&count->epoch, sizeof count->epoch, 0) > 0)
        count->epoch = count->epoch >> 16 | 1;
    batch->failed |= !count;
    rd_buffer_append(batch, topic, strlen(topic) + 1);
    if ((header = rd_buffer_extend(batch, RD_HEADER_BYTES)) && count)
        rd_frame_write_event(
            header, &(struct rd_event_header){(uint32_t)len, ++count->seq, count->epoch, raw});
    rd_buffer_append(batch, data, len);
}

static int send_event(struct rd_inbox *inbox, const char *topic, const uint8_t *frame, size_t len,
                      struct rd_error *err)
{
    char subject[RD_NATS_SUBJECT_BYTES];

    if (len > inbox->max_payload)
        return rd_fail(err, RINGD_E_TOO_BIG,
                       "a NATS message has at most %zu bytes (the server's max_payload), so an "
                       "event that takes %zu was not published",
                       inbox->max_payload, len);
    snprintf(subject, sizeof subject, RD_NATS_EVENTS "%s", topic);
    return rd_inbox_publish(inbox, subject, NULL, frame, len, err);
}

int rd_herald_send(struct rd_herald *herald, const struct rd_buffer *batch, uint64_t deadline,
                   struct rd_error *err)
{
    const uint8_t *at = batch->data, *end = at + batch->len;
    struct rd_inbox *inbox = &herald->inbox;
    struct rd_error later;
    int status = RINGD_OK;

    if (!inbox->connection || rd_nats.natsConnection_IsClosed(inbox->connection)) {
        rd_inbox_close(inbox);
        if (rd_inbox_dial(inbox, herald->target, herald->target->url, deadline, err))
            return err->status;
    }
    while (at < end) {
        const char *topic = (const char *)at;
        const uint8_t *frame = at + strlen(topic) + 1;
        struct rd_batch rest = rd_batch_of(frame, (size_t)(end - frame));
        struct rd_event_header header;
        const void *data;

        if (rd_batch_next_event(&rest, &header, &data, err))
            return err->status;
        at = frame + RD_HEADER_BYTES + header.len;
        if (send_event(inbox, topic, frame, (size_t)(at - frame), &later) && !status) {
            *err = later;
            status = later.status;
        }
    }
    /* A connection remembers the server's refusal, so the next batch gets a new one. */
    if (rd_inbox_flush(inbox, deadline, err)) {
        rd_inbox_close(inbox);
        return err->status;
    }
    return status;
}
