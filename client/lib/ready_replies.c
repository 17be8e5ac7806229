/* Replies for ringd_poll(), kept in one buffer, so that a steady flow allocates nothing. */
#include "client/lib/ready_replies.h"

#include <string.h>

/* A buffer that one burst made larger than this is given back once it is empty. */
#define MAX_IDLE_BYTES (4u << 20)

static size_t padded(size_t bytes)
{
    return (bytes + 15) & ~(size_t)15;
}

/* Clears the buffer's failure, since later replies must still be stored. */
static char *extend(struct rd_ready_replies *ready, size_t bytes)
{
    char *room = rd_buffer_extend(&ready->records, bytes);

    ready->records.failed = false;
    return room;
}

bool rd_ready_replies_prepare(struct rd_ready_replies *ready)
{
    struct rd_buffer *records = &ready->records;
    size_t live = records->len - ready->first;

    if (!live && records->size > MAX_IDLE_BYTES)
        rd_ready_replies_free(ready);
    if (ready->first > live) {
        memcpy(records->data, records->data + ready->first, live);
        records->len = live;
        ready->first = 0;
    }
    if (!extend(ready, padded(sizeof(ringd_reply))))
        return false;
    records->len -= padded(sizeof(ringd_reply));
    return true;
}

void rd_ready_replies_add(struct rd_ready_replies *ready, const ringd_reply *reply)
{
    ringd_reply head = *reply;
    const void *body = reply->status ? reply->error : reply->data;
    char *record;

    if (reply->status)
        head.len = strlen(reply->error) + 1;
    record = extend(ready, padded(sizeof head) + padded(head.len));
    if (!record) {
        head.status = reply->status ? reply->status : RINGD_E_SYSTEM;
        head.len = 0;
        record = extend(ready, padded(sizeof head));
    }
    memcpy(record, &head, sizeof head);
    memcpy(record + padded(sizeof head), body, head.len);
}

void rd_ready_replies_take(struct rd_ready_replies *ready, ringd_reply *reply)
{
    const char *record = (const char *)ready->records.data + ready->first;
    const char *body = record + padded(sizeof *reply);

    memcpy(reply, record, sizeof *reply);
    ready->first += padded(sizeof *reply) + padded(reply->len);
    if (reply->status) {
        reply->error = reply->len ? body : "memory ran out while the reply was kept";
        reply->data = NULL;
        reply->len = 0;
    } else {
        reply->data = body;
    }
}

void rd_ready_replies_free(struct rd_ready_replies *ready)
{
    rd_buffer_free(&ready->records);
    ready->first = 0;
}
