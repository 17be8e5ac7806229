/* One inbox, copied to the host. Its kernel must be stopped. */
#ifndef RD_ENGINE_INBOX_IO_H
#define RD_ENGINE_INBOX_IO_H

#include "daemon/engine/core/engine.h"

struct rd_inbox_copy {
    struct rd_inbox head;
    const struct rd_inbox_set *set;
    uint32_t index;
    uint32_t first, end; /* the slots that may hold messages */
    uint8_t *bytes;      /* laid out as the inbox is, up to its pages */
};

/* Makes an empty inbox of zeroed memory. */
void rd_begin_inbox(const struct rd_inbox_set *set, uint32_t index);

void rd_copy_inbox(struct rd_inbox_copy *copy, const struct rd_inbox_set *set, uint32_t index);

/* With all kernels stopped. Makes the inbox hold just the copy's slots, and frees the copy. */
void rd_store_inbox(struct rd_inbox_copy *copy);
void rd_drop_inbox_copy(struct rd_inbox_copy *copy);

/* False unless a whole message is there that has not finished. `*started` says if it has begun. */
bool rd_inbox_peek(const struct rd_inbox_copy *copy, uint32_t seq, struct rd_inbox_header *message,
                   bool *started);
void rd_inbox_read(const struct rd_inbox_copy *copy, uint32_t seq, void *payload, uint32_t len);

/* Marks a slot as done, so that the dispatch loop skips it. */
void rd_inbox_skip(struct rd_inbox_copy *copy, uint32_t seq);

/* False if the inbox is full. */
bool rd_inbox_append(struct rd_inbox_copy *copy, const struct rd_inbox_header *message,
                     const void *payload);

#endif
