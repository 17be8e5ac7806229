/*
 * Messages between kernels: what an engine and its dispatch loops share of them. C and the GPU both
 * read this file. docs/architecture.md has the design.
 *
 * A kernel that takes such messages has inboxes, in device memory that the broker holds by
 * descriptor:
 *
 *   a count of messages for each inbox | inbox 0 | inbox 1 | ...
 *
 * An inbox is laid out like a lane, as far as its request slots, so the loop reads both alike:
 *
 *   rd_inbox | slots | marks | pages
 *
 * But it has many writers. Each adds to the count to reserve room, and then to the doorbell for a
 * slot. One block at a time serves it, in order, and subtracts from the count once it is done.
 */
#ifndef RD_INBOX_LAYOUT_H
#define RD_INBOX_LAYOUT_H

#include "daemon/abi/limits.h"
#include "proto/schema/routes.h"
#include "proto/wire/lane.h"

#define RD_MAX_SUBSCRIBERS 32u /* kernels' messages, for each topic */
#define RD_MAX_HOPS 16u
#define RD_MAX_INBOXES 1024u

#define RD_COUNT_BYTES 128u /* a line each */
#define RD_INBOXES_AT (RD_MAX_INBOXES * RD_COUNT_BYTES)

/* What picks a message's inbox, and so which messages stay in order. */
enum rd_sharding {
    RD_SHARD_ANY,       /* reads */
    RD_SHARD_BY_SENDER, /* writes */
    RD_SHARD_BY_KEY,
};

/*
 * A slot's first two cells. It is a request's header, with the return address in place of the
 * offset and the deadline.
 */
struct rd_inbox_header {
    uint32_t len;
    uint32_t type : 8;
    uint32_t profile : 1; /* where a request has RD_REQUEST_PROFILE */
    uint32_t lane : 10;   /* the caller's */
    uint32_t kernel : 13; /* that was called, or that sent; or RD_NO_KERNEL */
    uint32_t serial : 27; /* of that lane; 0 if nobody waits for a reply */
    uint32_t hops : 5;    /* how often it has been forwarded */
    uint32_t first_stamp;
    alignas(16) uint64_t key;
    uint32_t seq; /* in that lane */
    uint32_t second_stamp;
};

#define RD_NO_KERNEL RD_MAX_KERNELS /* it has been in a snapshot, and its sender is lost */

static_assert(RD_MAX_LANES <= 1u << 10 && RD_NO_KERNEL < 1u << 13 && RD_MAX_SERIAL < 1u << 27 &&
                  RD_MAX_HOPS < 1u << 5,
              "they fit their fields");

/*
 * The message before the wrap has the stamp 0, so the last slot needs another to show it is empty.
 */
#define RD_LAST_SLOT_BLANK 1u

/* One kernel's inboxes. */
struct rd_inboxes {
    uint8_t *memory; /* NULL: there are none */
    uint32_t stride;
    uint32_t slots; /* of each; a power of two */
    uint32_t capacity;
    uint32_t page_bytes; /* 0 if every message fits in a slot */
};

RD_SHARED_FN uint32_t *rd_inbox_count(const struct rd_inboxes *inboxes, uint32_t index)
{
    return (uint32_t *)(inboxes->memory + (size_t)index * RD_COUNT_BYTES);
}

RD_SHARED_FN uint8_t *rd_inbox_at(const struct rd_inboxes *inboxes, uint32_t index)
{
    return inboxes->memory + (size_t)RD_INBOXES_AT + (size_t)index * inboxes->stride;
}

/* These three count from an inbox's start. */
RD_SHARED_FN uint32_t rd_inbox_slot_at(uint32_t slots, uint32_t seq)
{
    return RD_LANE_HEAD_BYTES + (seq & (slots - 1)) * RD_SLOT_BYTES;
}

RD_SHARED_FN uint32_t rd_inbox_mark_at(uint32_t slots, uint32_t seq)
{
    return RD_LANE_HEAD_BYTES + slots * RD_SLOT_BYTES + (seq & (slots - 1)) * 4;
}

RD_SHARED_FN uint32_t rd_inbox_page_at(const struct rd_inboxes *inboxes, uint32_t seq)
{
    uint32_t slots = inboxes->slots;

    return (rd_inbox_mark_at(slots, slots - 1) / 128 + 1) * 128 +
           (seq & (slots - 1)) * inboxes->page_bytes;
}

/* Where a route leads: one message type of one kernel. */
struct rd_destination {
    alignas(16) struct rd_inboxes inboxes;
    uint32_t *wakeup; /* in host memory */
    uint32_t max_bytes;
    uint32_t shards; /* the inboxes that messages are shared out among; a power of two */
    uint8_t type, sharding;
    uint16_t kernel;
};

/* The same in every engine, as messages outlive them. */
RD_SHARED_FN uint32_t rd_shard_of(const struct rd_destination *to, uint64_t key, uint32_t sender,
                                  uint32_t spread)
{
    uint32_t mixed = (uint32_t)((key ^ key >> 32) * 0x9e3779b97f4a7c15ull >> 40);
    uint32_t unkeyed = to->sharding == RD_SHARD_BY_SENDER ? sender : sender + spread;

    return (to->sharding == RD_SHARD_BY_KEY ? mixed : unkeyed) & (to->shards - 1);
}

/*
 * The event ring takes events and dead letters from all kernels to the broker. It is a ring of
 * cells in host memory. Each has a stamp, so that no writer needs a fence.
 */
#define RD_EVENT_RING_CELLS (1u << 21)
#define RD_EVENT_RING_EVENT_CELLS \
    (RD_EVENT_RING_CELLS / 8 * 7) /* the rest is kept for dead letters */

struct rd_event_ring {
    alignas(128) uint32_t released; /* the broker's: it has read the cells below this */
    alignas(128) uint32_t lost;     /* the device's: dead letters that found no room */
    alignas(4096) struct rd_cell cells[RD_EVENT_RING_CELLS];
};

/* The writers' side of it, in device memory. */
struct rd_event_ring_counts {
    alignas(128) uint32_t reserved;
    uint32_t released; /* as last read from the host */
    uint32_t lost;
    alignas(128) uint32_t tail;
};

/* The device memory that all kernels with routes or inboxes share. */
struct rd_router_memory {
    struct rd_event_ring_counts counts;
    /* The addresses of those that forward, by index. An entry is set before its kernel runs. */
    uint64_t control_blocks[RD_MAX_KERNELS];
};

enum rd_record_kind {
    RD_RECORD_EVENT,  /* `index` is the route, and the payload follows */
    RD_RECORD_UNSENT, /* by route `index`; for an event, `peer` is the subscriber that missed it */
    RD_RECORD_FAILED, /* a message of type `index`, which kernel `peer` sent */
    RD_RECORD_DROPPED_OF_TYPE, /* messages of type `index`, as many as `key` says */
    RD_RECORD_DROPPED_ANY,     /* the same, of any types */
};

/* A record's first two cells. */
struct rd_record {
    alignas(16) uint32_t len;
    uint32_t tag; /* of the version of the kernel that it speaks for */
    uint32_t kind : 3, peer : 13, index : 8, peer_type : 8;
    uint32_t first_stamp;
    uint64_t key;
    int32_t status;
    uint32_t second_stamp;
};

/* A record's first cell stands out, so that a reader can pass one that a death cut short. */
RD_SHARED_FN uint32_t rd_event_ring_stamp(uint32_t at, int first)
{
    return (at + 1) * 2 + (first ? 1 : 0);
}

RD_SHARED_FN uint32_t rd_record_cells(uint32_t len)
{
    return RD_HEADER_CELLS + rd_cells_for(len);
}

struct rd_routing_head {
    alignas(16) struct rd_inboxes inboxes; /* the kernel's own: shards, then one for each block */
    uint32_t shards, inbox_count;
    uint32_t kernel, tag;
    struct rd_event_ring *event_ring; /* NULL: the engine has none */
    struct rd_router_memory *shared;
    uint8_t subscribers[RD_MAX_ROUTES];
};

/*
 * An inbox that the kernel's forwards have half filled. While it stays so, the kernel's callers
 * wait.
 */
struct rd_backpressure {
    alignas(16) uint64_t count; /* the address of its count, or 0 */
    uint32_t limit;
};

/* Where a kernel's routes lead. The engine changes it only while that kernel is stopped. */
struct rd_routing_table {
    struct rd_routing_head head;
    struct rd_destination routes[RD_MAX_ROUTES];
    alignas(128) struct rd_backpressure backpressure; /* a hint, which the kernel itself writes */
    alignas(128) struct rd_destination subscribers[RD_MAX_ROUTES][RD_MAX_SUBSCRIBERS];
};

static_assert(sizeof(struct rd_inbox_header) == sizeof(struct rd_cell) * RD_HEADER_CELLS, "header");
static_assert(sizeof(struct rd_record) == sizeof(struct rd_cell) * RD_HEADER_CELLS, "record");

#endif
