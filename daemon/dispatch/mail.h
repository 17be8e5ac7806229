/* What follows from a manifest's routes and inboxes, and what a block knows of them. */
#ifndef RD_MAIL_H
#define RD_MAIL_H

namespace rd
{

#define RD_ROUTE(index_, name, kind_, from_, size_, most, spans_, stays_)     \
    struct of_##name {                                                        \
        typedef name##_message message;                                       \
        static constexpr rd_route_kind kind = kind_;                          \
        static constexpr uint32_t index = index_, from = from_, size = size_; \
        static constexpr uint32_t largest = most, spans = spans_;             \
        static constexpr bool stays = stays_;                                 \
    };
namespace routes
{
RINGD_ROUTES(RD_ROUTE)
}
#undef RD_ROUTE

/* What is forwarded is built as a reply is. */
#define RD_LIMIT_RD_ROUTE_SEND(name, most)
#define RD_LIMIT_RD_ROUTE_PUBLISH(name, most)
#define RD_LIMIT_RD_ROUTE_FORWARD(name, most)   \
    template <>                                 \
    struct reply_limit<name> {                  \
        static constexpr bool is_reply = true;  \
        static constexpr uint32_t bytes = most; \
    };
#define RD_LIMIT(index, name, kind, from, size, most, ...) RD_LIMIT_##kind(::name##_message, most)
RINGD_ROUTES(RD_LIMIT)
#undef RD_LIMIT
#undef RD_LIMIT_RD_ROUTE_FORWARD
#undef RD_LIMIT_RD_ROUTE_PUBLISH
#undef RD_LIMIT_RD_ROUTE_SEND

struct routes_plan {
    uint32_t count;
    bool sends;          /* or publishes */
    uint32_t kept_cells; /* of the largest letter that may stay in its block */
};

RINGD_FN constexpr routes_plan sum_routes()
{
    routes_plan all = {};

#define RD_ADD(index, name, kind, from, size, largest, spans, stays) \
    all.count++;                                                     \
    all.sends |= kind != RD_ROUTE_FORWARD;                           \
    if (stays)                                                       \
        all.kept_cells =                                             \
            most(all.kept_cells, RD_HEADER_CELLS + (size + RD_CELL_BYTES - 1) / RD_CELL_BYTES);
    RINGD_ROUTES(RD_ADD)
#undef RD_ADD
    return all;
}

constexpr uint32_t route_count = sum_routes().count;
constexpr bool has_inbox = RINGD_HAS_INBOX;
constexpr bool has_forwards = RINGD_HAS_FORWARDS;
constexpr bool has_sends = sum_routes().sends;
constexpr bool has_mail = has_inbox || route_count;

/* With `messaging: shared_memory`, a block keeps up to 8 KiB of the letters that it sends. */
constexpr uint32_t kept_cells = sum_routes().kept_cells;
constexpr bool keeps_mail = kept_cells > 0;
constexpr uint32_t kept_slots = !keeps_mail       ? 1
                                : kept_cells <= 2 ? 256
                                : kept_cells <= 4 ? 128
                                : kept_cells <= 8 ? 64
                                                  : 32;

/* Inbox i goes by the lane index RD_BOARD_LANES + i. */
RINGD_FN bool is_inbox(uint32_t lane)
{
    return has_inbox && lane >= RD_BOARD_LANES;
}

/* Whether a type has `callers: false`, and this is a caller's lane. */
RINGD_FN bool is_denied(uint32_t lane, [[maybe_unused]] uint32_t type)
{
#define RD_IS(index) || type == index
    return (false RINGD_ONLY_FROM_KERNELS(RD_IS)) && !is_inbox(lane);
#undef RD_IS
}

/* A pick's return address: the first four fields are as in an rd_letter. */
struct envelope {
    uint32_t serial, seq;
    uint16_t path;
    uint8_t origin;
    bool onward;      /* it is being forwarded, and its pick now leads to the next inbox */
    bool reported;    /* as a dead letter */
    rd_board *caller; /* of the lane in `path`; NULL: nobody waits for a reply */
    rd_cell *page;    /* where a flat reply goes; NULL for nowhere */
};

/* A lane of some kernel. Lanes go only while all kernels are stopped, so it holds for a launch. */
struct caller_lane {
    rd_lane_shape shape;
    uint8_t *memory;
    rd_board *board;
    uint32_t serial;
};

struct mail_state {
    rd_directory_head head; /* these two are copied from the board's rd_directory */
    rd_destination routes[most(route_count, 1)];
    rd_directory *post;
    bool crowded;            /* as of the last look */
    uint32_t serial;         /* of the lane in hand */
    uint32_t taken_from;     /* where the inbox in hand stood when it was taken */
    caller_lane last_caller; /* saves a lone caller's next reply two trips to device memory */
    uint32_t last_route;     /* plus 1: that the first message of the last wave went on by */
    uint32_t booked_route, booked_shard; /* likewise: where it has room for the present one */
    envelope envelopes[max_picks];

    /*
     * The letters that stay. Each also has its place in the block's own inbox, and is written there
     * without waiting, so that it outlives the launch and the engine. But it is read from here.
     */
    uint32_t home;      /* that inbox's index, */
    uint32_t kept_room; /* or 0 here if the block has none */
    uint32_t kept_from, kept_head, kept_tail;
    rd_cell kept[kept_slots][most(kept_cells, 1)];
};

} // namespace rd

#endif
