/*
 * The layout of a lane. C and the GPU both read this file. The layout is private to ringd; change
 * RD_LANE_VERSION with it.
 *
 * TERMS
 *
 *   lane      Shared memory that carries one client's requests to one kernel, and the replies. The
 *             broker makes it; the client (lane_client.c), the engine and the GPU all map it.
 *   seq       A message's number in its lane, from 0. It wraps at 2^32.
 *   slot      256 bytes for one request or one reply. Message n uses slot n % slots of each kind.
 *   cell      16 bytes of a slot, which the GPU reads or writes whole: three words and a stamp.
 *   stamp     A cell's last word. The cell belongs to message n only once its stamp is n + 1.
 *   arena     A ring of bytes for the requests that are too large for a slot.
 *   preview   A second copy, in stamped cells, of a request in the arena that was sent alone. The
 *             loop may poll that with the slot, and then need not read the arena.
 *   page      Room for one reply that is too large for a slot. Message n has page n % window.
 *   window    How many messages may have started whose replies the client has not released.
 *   doorbell  The client's counts of requests submitted and of replies released, which the
 *             dispatch loop polls.
 *   wake-up   A small packet on the lane's Unix socket. From the client, it has the engine launch
 *             a parked kernel or note that the client sleeps. From the engine, it ends that sleep.
 *
 *   head, start stamps, preview, tags, timings | request slots | reply slots | arena | reply pages
 *
 * ALGORITHM
 *
 *   1. The client writes request n. The first two cells of its slot hold the header, and the rest a
 *      payload of up to RD_INLINE_BYTES; a larger payload goes in the arena first. It stamps each
 *      cell last, then raises `submitted` in the doorbell.
 *   2. The dispatch loop reads the slot. As every cell has its own stamp, one read over PCIe is
 *      both the poll and the data. It starts message n only when n < released + window, so the
 *      reply always has room.
 *   3. The loop writes the reply's cells in the same way, which needs no fence. A larger reply goes
 *      in its page, then comes a fence, then the header's cells. One exception saves that fence: a
 *      reply of up to RD_SPREAD_BYTES, with none before it unread, may be "spread" over the
 *      cells of reply slots that are no longer in use, which all get its stamp.
 *   4. The client polls the reply's stamps, reads it, and raises `released`. If the reply is
 *      held, it sends a wake-up and polls on. A held reply is the engine's, which may replace it.
 *
 * A model's payloads may be megabytes, though most are far smaller. So its lane has pages for the
 * replies to *small* requests, of up to `small_request` bytes. A reply that does not fit its own
 * page starts at the first, and covers as many as it needs. To keep those free, the client marks a
 * *large* request, and the one after it, as RD_REQUEST_AFTER_RELEASE.
 *
 * Every word has one writer, because atomics from both sides of PCIe on one word are not safe.
 */
#ifndef RD_LANE_H
#define RD_LANE_H

#include <stddef.h>
#include <stdint.h>

#ifndef __cplusplus
#include <assert.h>
#include <stdalign.h>
#endif

#define RD_LANE_VERSION 2u
#define RD_LANE_HEAD_BYTES 20480u /* with the start stamps, the preview, tags and timings */
#define RD_LANE_TAG_BYTES 32u
#define RD_SLOT_CELLS 16u
#define RD_SLOT_BYTES 256u
#define RD_HEADER_CELLS 2u
#define RD_CELL_BYTES 12u
#define RD_INLINE_BYTES 168u
#define RD_PREVIEW_AT 2048u
#define RD_PREVIEW_CELLS 384u
#define RD_PREVIEW_BYTES 4608u
#define RD_SPREAD_SLOTS 42u
#define RD_SPREAD_BYTES 8064u
#define RD_MAX_WINDOW 256u /* so that the per-message marks fit the GPU's smallest allocation */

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
#define RD_REPLY_HELD (1u << 11)   /* it must not be taken until its write is on the disk, */
#define RD_REPLY_CUT (1u << 12)    /* which is under way. The engine clears both then */

struct rd_timing {
    alignas(16) uint64_t started_ns;
    uint64_t run_ns;
};

enum {
    RD_REQUEST_PROFILE = 1 << 0,       /* time it */
    RD_REQUEST_BARRIER = 1 << 1,       /* start only when all before it have finished */
    RD_REQUEST_CHAIN = 1 << 2,         /* a barrier that is cancelled if the one before it failed */
    RD_REQUEST_PROMPT = 1 << 3,        /* never have it wait behind another message in a block */
    RD_REQUEST_ANNOUNCE = 1 << 4,      /* stamp rd_start_stamp_at() before checking its deadline */
    RD_REQUEST_AFTER_RELEASE = 1 << 5, /* start only when all replies before it are released */
};

/* The sizes of a lane. Each side keeps a private copy, as the client can write to all of it. */
struct rd_lane_shape {
    alignas(16) uint32_t slots; /* a power of two */
    uint32_t window;            /* a power of two, at most `slots` and RD_MAX_WINDOW */
    uint32_t arena_bytes;
    uint32_t page_bytes; /* 0 if every reply fits in a slot */
};

/* What the dispatch loop needs from a client, in one 16-byte read. */
struct rd_doorbell {
    alignas(16) uint32_t submitted;
    uint32_t released; /* the client has finished with the replies below this */
    int32_t priority;
    uint32_t unused;
};

enum {
    RD_KERNEL_RESIDENT, /* it never parks, so a client need not fence */
    RD_KERNEL_AWAKE,
    RD_KERNEL_PARKED,   /* it is off the device; a client with work sends a wake-up */
    RD_KERNEL_STEP = 4, /* added at each parking, so a client sends one wake-up for each */
};

/* The body of a client's wake-up: the core that it runs on, or -1. */
typedef int32_t rd_wakeup;

struct rd_lane_head {
    /* The broker writes these. */
    alignas(128) uint32_t version;
    uint32_t capacity;
    struct rd_lane_shape shape;
    int32_t closed;         /* nonzero: the status of every unanswered request, none of which ran */
    uint32_t small_request; /* 0 if every reply fits its page */

    /* The client writes these. */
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
static_assert(RD_PREVIEW_CELLS * RD_CELL_BYTES == RD_PREVIEW_BYTES, "preview");
static_assert(RD_SPREAD_SLOTS * RD_SLOT_CELLS * RD_CELL_BYTES == RD_SPREAD_BYTES, "spread");
static_assert(sizeof(struct rd_lane_head) == 512, "head");
#ifndef __CUDACC_RTC__ /* which has no offsetof */
static_assert(offsetof(struct rd_lane_head, bell) == RD_DOORBELL_AT, "doorbell");
#endif

RD_SHARED_FN uint32_t rd_start_stamp_at(uint32_t seq)
{
    return sizeof(struct rd_lane_head) + seq % RD_MAX_WINDOW * sizeof(uint32_t);
}

/* Only the broker's own lanes use these; see daemon/abi/receipt.h. */
RD_SHARED_FN uint32_t rd_tag_at(uint32_t seq)
{
    return 8192 + seq % RD_MAX_WINDOW * RD_LANE_TAG_BYTES;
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

/* Whether the lane has enough slots beyond its window to spread a reply of `len` bytes over. */
RD_SHARED_FN int rd_can_spread(const struct rd_lane_shape *shape, uint32_t len)
{
    return (len <= RD_SPREAD_BYTES) & (shape->slots >= shape->window + 2 * RD_SPREAD_SLOTS);
}

/* Where a reply is spread: over the slots just before its own, or else over the last ones. */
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

/* From the first and the last word of a reply's cell 1. */
RD_SHARED_FN uint64_t rd_reply_writes(uint32_t low, uint32_t tops)
{
    return low | (uint64_t)(tops & 0xffff) << 32;
}

/* A stamp that is valid neither in that message's slot nor where its reply may be spread. */
RD_SHARED_FN uint32_t rd_stale_stamp(uint32_t seq)
{
    return rd_stamp(seq - 2 * RD_SPREAD_SLOTS - 1);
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
 * How many cells a writer stamps. Once in every 2^30 messages, each slot is stamped whole, so that
 * no unused cell keeps a stamp that would look new when `seq` wraps.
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
