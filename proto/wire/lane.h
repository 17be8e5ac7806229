/*
 * The layout of a lane: one caller's requests to one kernel, and the replies. C and the GPU both
 * read this file. The layout is private; change RD_LANE_VERSION with it.
 *
 *   head | start stamps | timings | request slots | reply slots | request arena | reply pages
 *
 * Message n uses slot n % slots in each direction. A slot is sixteen cells of three words and a
 * stamp, and a cell counts only once its stamp is n + 1. So one read over PCIe is both the poll
 * and the data, and a small reply needs no fence. The first two cells hold the header's values,
 * and the rest a payload of up to RD_INLINE_BYTES. A larger request lies flat in the arena, where
 * the caller put it, and a larger reply lies flat in page n % window, behind a fence. But a reply
 * of up to RD_SPREAD_BYTES, with none before it unread, may be spread over the cells of slots that
 * are done with. They all get its stamp, so it too needs no fence.
 *
 * Message n starts only when n < released + window, so its reply always has room.
 * Every word has one writer: atomics from both sides of PCIe on one word are not safe.
 */
#ifndef RD_LANE_H
#define RD_LANE_H

#include <stddef.h>
#include <stdint.h>

#ifndef __cplusplus
#include <assert.h>
#include <stdalign.h>
#endif

#define RD_LANE_VERSION 1u
#define RD_LANE_HEAD_BYTES 8192u /* with the start stamps and the timings */
#define RD_SLOT_CELLS 16u
#define RD_SLOT_BYTES 256u
#define RD_HEADER_CELLS 2u
#define RD_CELL_BYTES 12u
#define RD_INLINE_BYTES 168u
#define RD_SPREAD_SLOTS 42u
#define RD_SPREAD_BYTES 8064u
#define RD_MAX_WINDOW 256u /* a kernel's marks then fit the GPU's smallest allocation */

#ifdef __CUDACC__
#define RD_SHARED_FN static __device__ __forceinline__
#else
#define RD_SHARED_FN static inline
#endif

struct rd_cell {
    alignas(16) uint32_t word[3];
    uint32_t stamp;
};

/*
 * Request   cell 0: len | type, flags << 8, deadline's top << 16 | offset in the arena
 *           cell 1: key's low half | key's high half | deadline's low 32 bits
 * Reply     cell 0: status | len | engine's generation, RD_REPLY_*
 *           cell 1: writes' low 32 bits | epoch's low 32 bits | writes' top, epoch's top << 16
 *
 * Times are the daemon's CLOCK_MONOTONIC; a deadline is in units of 1,024 ns, and 0 is none.
 * The epoch is 0 if the kernel has no state, or the message never ran.
 */
#define RD_DEADLINE_SHIFT 10
#define RD_REPLY_TIMED (1u << 8)   /* its rd_timing was written before it */
#define RD_REPLY_HANDLED (1u << 9) /* its status is a handler's, not the runtime's */
#define RD_REPLY_SPREAD (1u << 10) /* its payload is at rd_spread_at() */

struct rd_timing {
    alignas(16) uint64_t started_ns;
    uint64_t run_ns;
};

enum {
    RD_REQUEST_PROFILE = 1 << 0,  /* time it */
    RD_REQUEST_BARRIER = 1 << 1,  /* start only when all before it have finished */
    RD_REQUEST_CHAIN = 1 << 2,    /* a barrier that is cancelled if the one before it failed */
    RD_REQUEST_PROMPT = 1 << 3,   /* never queue it in a block behind another message */
    RD_REQUEST_ANNOUNCE = 1 << 4, /* stamp rd_start_stamp_at() before checking its deadline */
};

/* The sizes of a lane. Each side keeps a private copy, as the caller can write to all of it. */
struct rd_lane_shape {
    alignas(16) uint32_t slots; /* a power of two */
    uint32_t window;            /* a power of two, at most `slots` and RD_MAX_WINDOW */
    uint32_t arena_bytes;
    uint32_t page_bytes; /* 0 if every reply fits in a slot */
};

/* What the dispatch loop needs from a caller, in one 16-byte read. */
struct rd_doorbell {
    alignas(16) uint32_t submitted;
    uint32_t released; /* replies below this are done with */
    int32_t priority;
    uint32_t unused;
};

enum {
    RD_KERNEL_RESIDENT, /* it never parks, so a caller need not fence */
    RD_KERNEL_AWAKE,
    RD_KERNEL_PARKED,   /* a caller with work knocks */
    RD_KERNEL_STEP = 4, /* added at each parking, so that one knock for each is enough */
};

/* What a caller sends on its connection: the core that it runs on, or -1. */
typedef int32_t rd_wakeup;

struct rd_lane_head {
    /* The broker writes these. */
    alignas(128) uint32_t version;
    uint32_t capacity;
    struct rd_lane_shape shape;
    int32_t closed; /* nonzero: the status of every unanswered request, none of which ran */

    /* The caller writes these. */
    alignas(128) struct rd_doorbell bell;
    alignas(128) uint32_t asleep; /* counts its sleeps */
    uint32_t oldest;              /* it waits for more than `ahead` replies among the */
    uint32_t ahead;               /* `reach` messages from `oldest` on */
    uint32_t reach;

    /* The engine writes these. */
    alignas(128) uint32_t kernel; /* RD_KERNEL_* */
    uint32_t woken;               /* the last sleep that it ended */
};

#define RD_DOORBELL_AT 128u

static_assert(sizeof(struct rd_cell) * RD_SLOT_CELLS == RD_SLOT_BYTES, "slot");
static_assert((RD_SLOT_CELLS - RD_HEADER_CELLS) * RD_CELL_BYTES == RD_INLINE_BYTES, "inline");
static_assert(RD_SPREAD_SLOTS * RD_SLOT_CELLS * RD_CELL_BYTES == RD_SPREAD_BYTES, "spread");
static_assert(sizeof(struct rd_lane_head) == 512, "head");
#ifndef __CUDACC_RTC__ /* which has no offsetof */
static_assert(offsetof(struct rd_lane_head, bell) == RD_DOORBELL_AT, "doorbell");
#endif

RD_SHARED_FN uint32_t rd_start_stamp_at(uint32_t seq)
{
    return sizeof(struct rd_lane_head) + seq % RD_MAX_WINDOW * sizeof(uint32_t);
}

RD_SHARED_FN uint32_t rd_timing_at(uint32_t seq)
{
    return RD_LANE_HEAD_BYTES - (RD_MAX_WINDOW - seq % RD_MAX_WINDOW) * sizeof(struct rd_timing);
}

RD_SHARED_FN uint32_t rd_request_slot_at(const struct rd_lane_shape *shape, uint32_t seq)
{
    return RD_LANE_HEAD_BYTES + (seq & (shape->slots - 1)) * RD_SLOT_BYTES;
}

RD_SHARED_FN uint32_t rd_reply_slot_at(const struct rd_lane_shape *shape, uint32_t seq)
{
    return rd_request_slot_at(shape, seq) + shape->slots * RD_SLOT_BYTES;
}

RD_SHARED_FN uint32_t rd_arena_at(const struct rd_lane_shape *shape)
{
    return RD_LANE_HEAD_BYTES + 2 * shape->slots * RD_SLOT_BYTES;
}

/* Whether the slots that a reply would be spread over are out of the window's reach. */
RD_SHARED_FN int rd_can_spread(const struct rd_lane_shape *shape, uint32_t len)
{
    return (len <= RD_SPREAD_BYTES) & (shape->slots >= shape->window + 2 * RD_SPREAD_SLOTS);
}

/* The slots just before its own, or else the last ones. */
RD_SHARED_FN uint32_t rd_spread_at(const struct rd_lane_shape *shape, uint32_t seq)
{
    uint32_t end = (seq & (shape->slots - 1)) < RD_SPREAD_SLOTS ? rd_arena_at(shape)
                                                                : rd_reply_slot_at(shape, seq);

    return end - RD_SPREAD_SLOTS * RD_SLOT_BYTES;
}

RD_SHARED_FN uint32_t rd_page_at(const struct rd_lane_shape *shape, uint32_t seq)
{
    return rd_arena_at(shape) + shape->arena_bytes +
           (seq & (shape->window - 1)) * shape->page_bytes;
}

RD_SHARED_FN uint32_t rd_lane_bytes(const struct rd_lane_shape *shape)
{
    return (rd_page_at(shape, 0) + shape->window * shape->page_bytes + 4095) & ~4095u;
}

RD_SHARED_FN uint32_t rd_stamp(uint32_t seq)
{
    return seq + 1;
}

RD_SHARED_FN uint32_t rd_cells_for(uint32_t len)
{
    return (len + RD_CELL_BYTES - 1) / RD_CELL_BYTES;
}

/* The cells of its slot that a reader needs for a payload of `len` bytes. */
RD_SHARED_FN uint32_t rd_cells_used(uint32_t len)
{
    return RD_HEADER_CELLS + (len > RD_INLINE_BYTES ? 0 : rd_cells_for(len));
}

/* Whether `cell` is below rd_cells_used(len), without its division. */
RD_SHARED_FN int rd_cell_is_used(uint32_t cell, uint32_t len)
{
    return (cell < RD_HEADER_CELLS) |
           ((len <= RD_INLINE_BYTES) & ((cell - RD_HEADER_CELLS) * RD_CELL_BYTES < len));
}

/*
 * The cells that a writer stamps. One lap in every 2^30 messages stamps whole slots, so that no
 * stamp grows old enough to look new when the count wraps.
 */
RD_SHARED_FN uint32_t rd_cells_stamped(const struct rd_lane_shape *shape, uint32_t seq,
                                       uint32_t len)
{
    return (~seq & 0x3fffffff) < shape->slots ? RD_SLOT_CELLS : rd_cells_used(len);
}

/* The first message that may not start yet. */
RD_SHARED_FN uint32_t rd_start_limit(const struct rd_lane_shape *shape, uint32_t submitted,
                                     uint32_t released)
{
    return submitted - released < shape->window ? submitted : released + shape->window;
}

#endif
