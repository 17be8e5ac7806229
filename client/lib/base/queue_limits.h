/* What a queue may send: its kernel's message types and sizes, and the options in force. */
#ifndef RD_QUEUE_LIMITS_H
#define RD_QUEUE_LIMITS_H

#include <ringd/ringd.h>

#include "proto/schema/description.h"

struct rd_message_limits {
    uint32_t min_bytes, max_bytes; /* of a packed request */
    uint32_t max_reply_bytes;
    uint32_t small_bytes, small_reply_bytes; /* a shorter request has at most that reply */
    char name[RD_MESSAGE_NAME_MAX + 1];
    bool keyed;
    bool pure; /* it writes and sends nothing, so no other message depends on it */
};

struct rd_queue_limits {
    uint64_t schema;
    uint32_t capacity;
    uint32_t max_bytes; /* the largest of the messages' */
    int32_t priority;
    bool out_of_order;
    bool profiling;
    bool stop_on_error;
    char kernel[RD_KERNEL_NAME_MAX + 1];
    struct rd_statuses statuses;
    unsigned message_count;
    struct rd_message_limits messages[RD_MAX_MESSAGES];
};

/* Refuses options that are wrong whatever the kernel. */
int rd_queue_options_check(const ringd_queue_options *options, struct rd_error *err);

int rd_queue_limits_fill(struct rd_queue_limits *limits, const struct rd_description *kernel,
                         const ringd_queue_options *options, struct rd_error *err);

/* The same from a description as the daemon sends it. */
int rd_queue_limits_read(struct rd_queue_limits *limits, json_object *description,
                         const ringd_queue_options *options, struct rd_error *err);

static inline uint32_t rd_reply_limit(const struct rd_message_limits *message, uint32_t len)
{
    return len < message->small_bytes ? message->small_reply_bytes : message->max_reply_bytes;
}

static inline bool rd_queue_limits_allow(const struct rd_queue_limits *limits, uint32_t type,
                                         size_t len)
{
    return type < limits->message_count && len >= limits->messages[type].min_bytes &&
           len <= limits->messages[type].max_bytes;
}

/* Says why rd_queue_limits_allow() did not. */
int rd_queue_limits_refuse(const struct rd_queue_limits *limits, uint32_t type, size_t len,
                           struct rd_error *err);

#endif
