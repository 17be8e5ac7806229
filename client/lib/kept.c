/* Replies kept for ringd_poll(), in one buffer, so that a steady flow allocates nothing. */
#include "client/lib/kept.h"

#include <string.h>

/* A buffer that one burst made larger than this is given back once it is empty. */
#define LASTING_BYTES (4u << 20)

static size_t padded(size_t bytes)
{
    return (bytes + 15) & ~(size_t)15;
}

/* Unlike a writer of frames, we go on after a failure. */
static char *extend(struct rd_kept *kept, size_t bytes)
{
    char *room = rd_buffer_extend(&kept->records, bytes);

    kept->records.failed = false;
    return room;
}

bool rd_kept_prepare(struct rd_kept *kept)
{
    struct rd_buffer *records = &kept->records;
    size_t live = records->len - kept->first;

    if (!live && records->size > LASTING_BYTES)
        rd_kept_free(kept);
    if (kept->first > live) {
        memcpy(records->data, records->data + kept->first, live);
        records->len = live;
        kept->first = 0;
    }
    if (!extend(kept, padded(sizeof(ringd_reply))))
        return false;
    records->len -= padded(sizeof(ringd_reply));
    return true;
}

void rd_kept_add(struct rd_kept *kept, const ringd_reply *reply)
{
    ringd_reply head = *reply;
    const void *body = reply->status ? reply->error : reply->data;
    char *record;

    if (reply->status)
        head.len = strlen(reply->error) + 1;
    record = extend(kept, padded(sizeof head) + padded(head.len));
    if (!record) {
        head.status = reply->status ? reply->status : RINGD_E_SYSTEM;
        head.len = 0;
        record = extend(kept, padded(sizeof head));
    }
    memcpy(record, &head, sizeof head);
    memcpy(record + padded(sizeof head), body, head.len);
}

void rd_kept_take(struct rd_kept *kept, ringd_reply *reply)
{
    const char *record = (const char *)kept->records.data + kept->first;
    const char *body = record + padded(sizeof *reply);

    memcpy(reply, record, sizeof *reply);
    kept->first += padded(sizeof *reply) + padded(reply->len);
    if (reply->status) {
        reply->error = reply->len ? body : "memory ran out while the reply was kept";
        reply->data = NULL;
        reply->len = 0;
    } else {
        reply->data = body;
    }
}

void rd_kept_free(struct rd_kept *kept)
{
    rd_buffer_free(&kept->records);
    kept->first = 0;
}
