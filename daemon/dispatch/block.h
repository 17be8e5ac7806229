/* All that one block of the dispatch loop knows. On a GPU it lives in shared memory. */
#ifndef RD_BLOCK_H
#define RD_BLOCK_H

namespace rd
{

/* A message that the block has read, and may claim. */
struct pick {
    uint8_t *lane_memory;
    uint64_t key;
    uint64_t deadline;
    uint64_t started_ns;
    uint32_t seq, len;
    uint32_t request_at, reply_at, page_at; /* offsets in the lane */
    int32_t refusal;                        /* nonzero: answer this and do not run it */
    uint16_t lane;
    uint16_t key_lock;
    uint8_t flags;  /* RD_REQUEST_* */
    uint8_t mark;   /* RD_MARK_* for when it starts */
    uint8_t twin;   /* 1 + the latest earlier pick with the same key lock, or 0 */
    uint8_t record; /* its place among the wave's messages */
    uint8_t least_cells;
    bool replayed, locked;
};

/* The lane that the block holds, or held last. */
struct lane_view {
    uint8_t *memory;
    rd_lane_shape shape;
    uint64_t hot_until;
    uint32_t index;
    uint32_t cursor, limit, turn;
    uint32_t replay_from, replay_count;
    uint32_t finished;
    bool held;
};

struct block_state {
    /* What the next look does. Thread 0 sets these, between barriers. */
    lane_view lane;
    uint32_t first, want; /* read `want` slots into the picks from `first` on */
    uint32_t lanes, ticket;
    uint32_t gather_ticket;
    bool survey, scan;
    bool idle, token;

    /* What the last look found. */
    rd_doorbell bell;
    rd_board_news news;
    uint64_t next_scan;
    uint64_t clock_offset;
    uint32_t best; /* the most urgent other lane with work: its urgency << 10, and its index */
    alignas(16) uint32_t header[max_picks][8];
    alignas(16) uint8_t stale[max_picks][RD_SLOT_CELLS];
    alignas(16) uint32_t inbox[max_picks][small_room / 4];

    /* The claim. */
    uint32_t count; /* picks that can run; only ever lowered between two looks */
    uint32_t type;
    int32_t verdict; /* the lane's first message gets this answer without a claim */
    bool deferred;   /* the lane has work, but another goes first */
    bool profiling, overdue, entered, sweep;
    int call;
    uint32_t batch_count;
    uint32_t summons, runs;
    uint8_t quota[message_count]; /* how many of each type this block gets through quickly */
    pick picks[max_picks];
    message messages[widest_wave];
    uint32_t entries[widest_wave][state_count + 1];
    alignas(16) uint8_t outbox[outbox_bytes];
};

/* The arguments of nearly every function of the loop. */
struct block {
    block_state &s;
    const rd_launch &launch;
    uint32_t index;
    uint8_t *scratch;

    RD_METHOD rd_board_head &head() const
    {
        return launch.board->head;
    }

    RD_METHOD rd_board_lane &lane(uint32_t i) const
    {
        return launch.board->lanes[i];
    }

    RD_METHOD uint32_t *mark(uint32_t lane, uint32_t seq) const
    {
        return &launch.board->marks[lane][seq % RD_MAX_WINDOW];
    }

    RD_METHOD grid_space *grid() const
    {
        return (grid_space *)launch.staging;
    }

    RD_METHOD uint8_t *staging() const
    {
        return launch.staging + shared_bytes + index * block_bytes;
    }

    RD_METHOD uint64_t host_ns() const
    {
        return now_ns() + (RINGD_GPU ? s.clock_offset : 0);
    }
};

RINGD_FN bool before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

/* Atomics on the block's own state. */
RINGD_FN void lower(uint32_t *word, uint32_t value)
{
#if RINGD_GPU
    atomicMin(word, value);
#else
    *word = least(*word, value);
#endif
}

RINGD_FN void raise(uint32_t *word, uint32_t value)
{
#if RINGD_GPU
    atomicMax(word, value);
#else
    *word = most(*word, value);
#endif
}

} // namespace rd

#endif
