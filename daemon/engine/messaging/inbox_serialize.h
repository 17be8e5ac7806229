/* Waiting inbox messages, one by one and as a snapshot stores them. */
#ifndef RD_ENGINE_INBOX_SERIALIZE_H
#define RD_ENGINE_INBOX_SERIALIZE_H

#include "daemon/engine/messaging/inbox_io.h"

/* Begins as zeros but for the first two fields. It must be taken to its end. */
struct rd_inbox_walk {
    const struct rd_inbox_set *set;
    void (*leave)(struct rd_inbox_copy *copy); /* rd_store_inbox or rd_drop_inbox_copy */
    struct rd_inbox_header message;            /* which lies at `seq` in `copy` */
    struct rd_inbox_copy copy;
    uint32_t seq;
    uint32_t next_seq, next_inbox;
    bool busy[RD_MAX_INBOXES];
};

/* Steps to the next message that a stopped kernel has not finished. False after the last. */
bool rd_inbox_next(struct rd_inbox_walk *walk);

/* Appends the one-way messages that wait for a stopped kernel. */
void rd_serialize_inboxes(const struct rd_inbox_set *set, struct rd_buffer *out);

/* With all kernels stopped. Those that no longer fit become dead letters. */
void rd_deserialize_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, const void *data,
                            size_t len);

#endif
