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

/* Those, and as one-way messages the forwarded calls that a write has already been made for. */
void rd_serialize_owed_messages(const struct rd_engine *engine, const struct rd_inbox_set *set,
                                struct rd_buffer *out);

void rd_serialize_message(const struct rd_inbox_copy *copy, uint32_t seq,
                          const struct rd_inbox_header *message, struct rd_buffer *out);

/* Of serialised messages. For each that is `unwanted`, removes one that equals it, if any does. */
void rd_remove_messages(struct rd_buffer *from, const struct rd_buffer *unwanted);

/* Adds each to the count for its type. */
void rd_count_messages(const struct rd_messaging_plan *plan, const struct rd_buffer *messages,
                       uint32_t counts[UINT8_MAX + 1]);

/* Where a forwarded call's first caller waits, or NULL if that has left. */
struct rd_lane *rd_lane_of_call(const struct rd_engine *engine, const struct rd_inbox_header *call);

/* With all kernels stopped. Those that no longer fit become dead letters. */
void rd_deserialize_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, const void *data,
                            size_t len);

#endif
