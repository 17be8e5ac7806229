/* The state of one block of the dispatch loop. On a GPU it lives in shared memory. */
#ifndef RD_DISPATCH_BLOCK_H
#define RD_DISPATCH_BLOCK_H

#include "daemon/dispatch/base/memory_ops.h"
#include "daemon/dispatch/base/routes.h"

namespace rd
{

constexpr bool joins_commits = changes_state || has_messaging;

/* A request's first two cells, less their stamps. */
struct alignas(16) request_header {
    uint32_t len;
    uint8_t type, flags;
    uint16_t deadline_top;
    uint32_t offset, gap;
    uint64_t key;
    uint32_t deadline_low;
};

/* A message that the block has read from its slot, and may claim. */
struct request {
    request_header header;
    union {
        /* Until it is claimed: 1 for each cell without this message's stamp. */
        alignas(16) uint8_t stale[RD_SLOT_CELLS];
        uint64_t
            writes; /* from then on: how many writes the state holds once this message has run */
    };

    /* These follow from its place in the lane, so they are ready before it arrives. */
    rd_cell *reply_slot;
    uint32_t *mark;
    uint8_t *arena;
    uint32_t page_at; /* from the arena */
    uint32_t seq;
    uint16_t lane;
    uint8_t min_cells;
    bool replayed;
    uint8_t old_mark; /* RD_MARK_* that a new engine left */

    uint8_t same_key; /* 1 + the latest earlier request with the same key lock, or 0 */
    uint8_t record;   /* its place among a batch's messages */
    bool locked;
    uint32_t key_lock;
    int32_t refusal; /* nonzero: answer this and do not run it */
    uint64_t started_ns;
    int32_t status;
    uint32_t reply_len;
};

/* The lane that the block owns, or owned last. */
struct lane_view {
    uint8_t *memory;
    rd_lane_shape shape;
    uint64_t hot_until;
    uint32_t index;
    uint32_t cursor, limit, turn;
    uint32_t replay_from, replay_count;
    uint32_t finished;
    uint32_t opening; /* the number that its cursor has */
    bool owned;
    bool closing; /* as of the last poll */
    bool served;  /* since the block acquired it */
};

enum lock_wait : uint8_t {
    not_waiting,
    still_waiting, /* the last poll ended in a wait for access, which is to go on */
    was_waiting,   /* an earlier one did, so the lock may still name this block as its waiter */
};

struct block_state {
    /* What the next poll does. Thread 0 sets these, between barriers. */
    lane_view lane;
    uint32_t first, want; /* read `want` slots into the requests from `first` on */
    uint32_t lanes, turns;
    uint32_t opening; /* the block reads the entries that were opened up to this one as they are */
    uint32_t gathered[RD_MAX_LANES / 32]; /* a bit for each lane that this batch has been to */
    uint32_t preview_cells; /* to read; after the poll, how many of those were fresh */
    uint32_t usual_cells;   /* what the previews of its last requests took */
    bool survey, scan, watches_share;
    bool idle, token;
    bool ends_launch;         /* it took the first lane of a launch for one call */
    uint64_t contended_until; /* other lanes had work a short while before this */

    /* What the last poll found. */
    rd_doorbell bell;
    rd_block_status status;
    uint64_t next_scan;
    uint64_t clock_offset;
    uint32_t write_mode;
    uint32_t
        best; /* the most urgent other lane with work: its urgency << lane_bits, and its index */
    bool fits_fast_path;  /* nothing in the first request itself rules out fast_path.h */
    uint8_t unused_stale; /* the doorbell's, as it is read like a cell */
    lock_wait lock_state;
    alignas(16) uint32_t request_buffer[request_rows][request_row_bytes / 4];

    /* The claim. */
    uint32_t count; /* requests that can run; only ever lowered between two polls */
    uint32_t type;
    int32_t decision; /* the lane's first message gets this answer without a claim */
    bool deferred;    /* the lane has work, but another goes first */
    bool irregular;   /* some request of the claim cannot be part of a series */
    bool profiling, overdue, entered, sweep;
    int role;
    uint64_t began_ns;
    uint32_t batch_count, longest_payload;
    uint32_t grid_request, handler_count;
    uint32_t zero; /* always 0, but the compiler cannot know that: see make_context() */
    uint8_t quota[message_count]; /* how many of each type fit in claim_ns, by experience */
    bool brief[message_count];    /* whether its last claim of that type took less than brief_ns */
    bool large_reply[message_count]; /* whether its last reply of that type outgrew a slot */
    request requests[widest_claim];
    message messages[widest_block_wave];
    uint32_t entries[has_key_tables ? widest_wave : 1][state_count + 1];
    alignas(16) uint8_t reply_buffer[reply_buffer_bytes];
};

template <bool WithMessaging>
struct block_memory {
    block_state state;
    routing_state routing;
};

template <>
struct block_memory<false> {
    block_state state;
};

/* The arguments of nearly every function of the loop. */
struct block {
    block_state &s;
    const rd_launch &launch;
    uint32_t index;
    uint8_t *scratch;

    RD_METHOD rd_control_head &head() const
    {
        return launch.control->head;
    }

    /* These three only for a kernel that has_messaging. */
    RD_METHOD routing_state &routing() const
    {
        return *(routing_state *)(&s + 1);
    }

    RD_METHOD return_address &address_of(const request &p) const
    {
        return routing()
            .addresses[(uint32_t)((const uint8_t *)&p - (const uint8_t *)s.requests) / sizeof p];
    }

    RD_METHOD rd_inbox &inbox(uint32_t lane) const
    {
        return *(rd_inbox *)rd_inbox_at(&routing().head.inboxes, lane - RD_MAX_LANES);
    }

    RD_METHOD rd_lane_entry &lane(uint32_t i) const
    {
        return is_inbox(i) ? inbox(i).lane : launch.control->lanes[i];
    }

    RD_METHOD uint32_t *mark(uint32_t lane, uint32_t seq) const
    {
        return &launch.control->marks[lane][seq % RD_MAX_WINDOW];
    }

    RD_METHOD grid_memory *grid() const
    {
        return (grid_memory *)launch.control->grid_memory;
    }

    /* Of the grid, or of this block. */
    RD_METHOD uint8_t *staged_requests(bool of_grid) const
    {
        return launch.staged_requests +
               (of_grid ? 0 : grid_staging.requests + (uint64_t)index * block_staging.requests);
    }

    RD_METHOD uint8_t *staged_replies(bool of_grid) const
    {
        return launch.staged_replies +
               (of_grid ? 0 : grid_staging.replies + (uint64_t)index * block_staging.replies);
    }

    RD_METHOD uint64_t host_ns(uint64_t device_ns = now_ns()) const
    {
        return device_ns + (RINGD_GPU ? s.clock_offset : 0);
    }
};

/*
 * A block claims as many messages as it got through in this time before. It keeps the lane until
 * their last wave, so that it can leave the rest to other blocks if they turn out slower.
 */
constexpr uint64_t claim_ns = 16000;

RINGD_FN bool is_overdue(const block_state &s, uint64_t now)
{
    return now - s.began_ns > 2 * claim_ns;
}

RINGD_FN bool before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

/* Request `m`'s row of the request buffer. A wide batch uses them again in each poll. */
RINGD_FN uint32_t *row_of(block_state &s, uint32_t m)
{
    return s.request_buffer[has_wide_batches ? m % max_claim : m];
}

/* After a poll: whether the request buffer has the first `len` bytes of its lone request. */
RINGD_FN bool is_previewed(const block_state &s, uint32_t len)
{
    return max_preview_cells && len <= s.preview_cells * RD_CELL_BYTES;
}

RINGD_FN uint32_t lowest_bit(uint64_t nonzero)
{
#if RINGD_GPU
    return __ffsll((long long)nonzero) - 1;
#else
    return __builtin_ctzll(nonzero);
#endif
}

RINGD_FN uint32_t bit_length(uint32_t value)
{
#if RINGD_GPU
    return 32 - __clz((int)value);
#else
    return value ? 32 - __builtin_clz(value) : 0;
#endif
}

/* Atomics on the block's own state. */
RINGD_FN void lower(uint32_t *word, uint32_t value)
{
#if RINGD_GPU
    atomicMin(word, value);
#else
    *word = min_u32(*word, value);
#endif
}

RINGD_FN void raise(uint32_t *word, uint32_t value)
{
#if RINGD_GPU
    atomicMax(word, value);
#else
    *word = max_u32(*word, value);
#endif
}

} // namespace rd

#endif
