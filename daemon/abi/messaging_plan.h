/* What a kernel's manifest says of messages between kernels, as the broker tells an engine. */
#ifndef RD_MESSAGING_PLAN_H
#define RD_MESSAGING_PLAN_H

#include <stdbool.h>
#include <stdint.h>

#include "daemon/abi/inbox_layout.h"
#include "proto/base/names.h"
#include "proto/wire/topic.h"

#define RD_MAX_INPUTS 32u /* for each kernel */

/* Where a kernel may send, forward or publish. */
struct rd_route_plan {
    enum rd_route_kind kind;
    bool optional; /* its kernel need not be loaded */
    char kernel[RD_KERNEL_NAME_MAX + 1];
    char message[RD_MESSAGE_NAME_MAX + 1];
    char topic[RD_TOPIC_MAX + 1]; /* in place of those two, to publish */
    uint64_t layout;
};

/* A message type that other kernels may send. */
struct rd_input_plan {
    char name[RD_MESSAGE_NAME_MAX + 1];
    char topic[RD_TOPIC_MAX + 1]; /* that it subscribes to; empty for none */
    uint32_t type;
    enum rd_sharding sharding;
    uint32_t max_request, max_reply;
    uint64_t layout, reply_layout;
};

struct rd_messaging_plan {
    uint32_t tag; /* tells this version's events and dead letters from any other's */
    uint32_t capacity;
    int32_t priority;
    bool single_poller;   /* it has batches or grid scope */
    bool has_local_inbox; /* messaging: shared_memory */
    bool awaits_targets;  /* it loads among others, so it waits for them until RD_OP_LOADS_DONE */
    uint32_t route_count, input_count;
    struct rd_route_plan routes[RD_MAX_ROUTES];
    struct rd_input_plan inputs[RD_MAX_INPUTS];
};

#endif
