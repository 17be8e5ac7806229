/* What follows from a manifest's routes and inboxes, and what a block keeps of them. */
#ifndef RD_DISPATCH_ROUTES_H
#define RD_DISPATCH_ROUTES_H

#include "daemon/dispatch/base/plan.h"

namespace rd
{

#define RD_ROUTE(index_, name, kind_, from_, size_, max_bytes, spans_, stays_) \
    struct of_##name {                                                         \
        typedef name##_message message;                                        \
        static constexpr rd_route_kind kind = kind_;                           \
        static constexpr uint32_t index = index_, from = from_, size = size_;  \
        static constexpr uint32_t largest = max_bytes, spans = spans_;         \
        static constexpr bool stays = stays_;                                  \
    };
namespace routes
{
RINGD_ROUTES(RD_ROUTE)
}
#undef RD_ROUTE

/* What is forwarded is built as a reply is. */
#define RD_LIMIT_RD_ROUTE_SEND(name, max_bytes)
#define RD_LIMIT_RD_ROUTE_PUBLISH(name, max_bytes)
#define RD_LIMIT_RD_ROUTE_FORWARD(name, max_bytes)                            \
    template <>                                                               \
    struct reply_limit<name> {                                                \
        static constexpr bool is_reply = true;                                \
        static constexpr uint32_t bytes = max_bytes, small_bytes = max_bytes; \
    };
#define RD_LIMIT(index, name, kind, from, size, max_bytes, ...) \
    RD_LIMIT_##kind(::name##_message, max_bytes)
RINGD_ROUTES(RD_LIMIT)
#undef RD_LIMIT
#undef RD_LIMIT_RD_ROUTE_FORWARD
#undef RD_LIMIT_RD_ROUTE_PUBLISH
#undef RD_LIMIT_RD_ROUTE_SEND

struct routes_plan {
    uint32_t count;
    bool sends;           /* or publishes */
    uint32_t local_cells; /* of the largest message that may stay in its block */
};

RINGD_FN constexpr routes_plan sum_routes()
{
    routes_plan all = {};

#define RD_ADD(index, name, kind, from, size, largest, spans, stays) \
    all.count++;                                                     \
    all.sends |= kind != RD_ROUTE_FORWARD;                           \
    if (stays)                                                       \
        all.local_cells = max_u32(all.local_cells,                   \
                                  RD_HEADER_CELLS + (size + RD_CELL_BYTES - 1) / RD_CELL_BYTES);
    RINGD_ROUTES(RD_ADD)
#undef RD_ADD
    return all;
}

constexpr uint32_t route_count = sum_routes().count;
constexpr bool has_inbox = RINGD_HAS_INBOX;
constexpr bool has_forwards = RINGD_HAS_FORWARDS;
constexpr bool has_sends = sum_routes().sends;
constexpr bool has_messaging = has_inbox || route_count;

/*
 * With `messaging: shared_memory`, a block keeps up to 8 KiB of the messages that it sends itself.
 */
constexpr uint32_t local_cells = sum_routes().local_cells;
constexpr bool has_local_inbox = local_cells > 0;
constexpr uint32_t local_slots = !has_local_inbox   ? 1
                                 : local_cells <= 2 ? 256
                                 : local_cells <= 4 ? 128
                                 : local_cells <= 8 ? 64
                                                    : 32;

/* Inbox i goes by the lane index RD_MAX_LANES + i. */
RINGD_FN bool is_inbox(uint32_t lane)
{
    return has_inbox && lane >= RD_MAX_LANES;
}

/* Whether a type has `callers: false`, and this is a caller's lane. */
RINGD_FN bool is_denied(uint32_t lane, [[maybe_unused]] uint32_t type)
{
#define RD_IS(index) || type == index
    return (false RINGD_ONLY_FROM_KERNELS(RD_IS)) && !is_inbox(lane);
#undef RD_IS
}

/* Where a request's reply goes. The first five fields are as in an rd_inbox_header. */
struct return_address {
    uint32_t serial, seq;
    uint16_t kernel, lane;
    uint8_t hops;
    bool forwarded;           /* its rd::request now points at a slot of the next inbox */
    bool reported;            /* its failure has already become a dead letter */
    rd_control_block *caller; /* of `lane`; NULL: nobody waits for a reply */
    rd_cell *page;            /* where a flat reply goes; NULL for nowhere */
};

/*
 * A lane of some kernel. It is removed only once its calls have finished, or while all kernels are
 * stopped, so a copy is valid for any call that has its serial.
 */
struct caller_lane {
    rd_lane_shape shape;
    uint8_t *memory;
    rd_control_block *control;
    uint32_t serial;
    uint16_t kernel, index;
};

struct routing_state {
    rd_routing_head head; /* these two are copied from the control block's routing table */
    rd_destination routes[max_u32(route_count, 1)];
    rd_routing_table *table;
    bool backpressure;       /* as of the last poll */
    bool refuses_sends;      /* likewise; see reads_on() in writes.h */
    uint32_t serial;         /* of the owned lane */
    uint32_t taken_from;     /* the cursor of the owned inbox when the block acquired it */
    caller_lane last_caller; /* saves a lone caller's next reply two trips to device memory */
    uint32_t last_route; /* 1 + the route by which the last wave's first message was forwarded */
    uint32_t reserved_route, reserved_shard; /* 1 + the route, and its inbox, of reserve_ahead() */
    return_address addresses[widest_claim];

    /*
     * Local messages, which this block sends to itself and reads from shared memory. Each is also
     * written, without waiting, to the block's own inbox, so that it outlives the launch and the
     * engine.
     */
    uint32_t local_inbox; /* the index of that inbox */
    uint32_t local_room;  /* 0 if the block has none */
    uint32_t local_from, local_head, local_tail;
    rd_cell local[local_slots][max_u32(local_cells, 1)];
};

} // namespace rd

#endif
