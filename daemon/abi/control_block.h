/*
 * What an engine and its dispatch loops share. C and the GPU both read this file.
 *
 *   control block  one kernel's device memory for the loop: an entry for each lane, the marks, the
 *                  locks and the counters. The broker holds it by descriptor, so it outlives the
 *                  engine.
 *   mark           one word for each message in a lane's window, which says whether it has started
 *                  and whether it has finished. A write's mark is fenced before its handler runs.
 *   signals        a few words of host memory, by which the engine stops a kernel and learns that
 *                  it has arrived or left, without a call to the driver.
 *
 * After an engine's death only the marks, the serials, the counts and `commits` are trusted. The
 * rest of a control block is rebuilt from them and from the lanes.
 */
#ifndef RD_CONTROL_BLOCK_H
#define RD_CONTROL_BLOCK_H

#include "daemon/abi/changes.h"
#include "daemon/abi/inbox_layout.h"
#include "proto/wire/lane.h"

#define RD_KEY_LOCKS 131072u /* a claim ends at a busy lock, and a full GPU holds 8,000 */
#define RD_MIN_CHAINS 16384u

/*
 * Only a lane's owner reads its requests. Each 16 bytes of an entry are read in one load. The
 * engine's attach.c has the steps by which an entry passes from one lane to the next.
 */
#define RD_LANE_OWNED (1ull << 32)
#define RD_LANE_CLOSED (1ull << 33) /* it stays owned, though by no block */
#define RD_OPENING_STEP 4u          /* above those two, a cursor has the number of its opening */

enum {
    RD_LANE_HIDDEN,
    RD_LANE_LIVE,
    RD_LANE_CLOSING, /* its caller has left */
};

struct rd_lane_position {
    alignas(16) uint64_t cursor; /* the first unclaimed message, and the bits above */
    uint32_t limit;              /* a hint: messages below it can start */
    uint32_t turn;               /* the count of turns when it was last served, or had no work */
};

struct rd_lane_status {
    alignas(16) uint32_t live; /* the engine's: RD_LANE_HIDDEN, _LIVE or _CLOSING */
    uint32_t priority;         /* the caller's, plus 128 */
    uint32_t serial;           /* whose marks these are */
    uint32_t finished;         /* counts on from the first message, as messages finish */
};

struct rd_lane_memory {
    alignas(16) uint64_t address;
    uint32_t replay_from; /* these `replay_count` messages were there when an engine died */
    uint32_t replay_count;
};

struct rd_lane_entry {
    alignas(128) struct rd_lane_position position;
    struct rd_lane_status status;
    struct rd_lane_memory memory;
    struct rd_lane_shape shape;
    uint32_t failed; /* replies with a status, in this engine; for the metrics */
};

/* The start of an inbox. Its doorbell is where a lane's is. */
struct rd_inbox {
    struct rd_lane_entry lane;
    struct rd_doorbell bell;
};

static_assert(sizeof(struct rd_lane_entry) == RD_DOORBELL_AT, "inbox");

/* Message n's mark is marks[lane][n % RD_MAX_WINDOW]: n << 8, and these. */
enum {
    RD_MARK_STARTED = 1 << 0,
    RD_MARK_WRITE = 1 << 1, /* it must never start again */
    RD_MARK_DONE = 1 << 2,
    RD_MARK_FAILED = 1 << 3,
    /* Only a new engine sets the rest, for messages that a death left without a reply. */
    RD_MARK_SUSPECT = 1 << 4,     /* if it is running at a fault, the fault is its own */
    RD_MARK_FAULTED = 1 << 5,     /* answer RINGD_E_FAULT */
    RD_MARK_INTERRUPTED = 1 << 6, /* answer RINGD_E_INTERRUPTED */
    RD_MARK_SUSPENDED = 1 << 7,   /* its lane waits here until the engine clears this */
};

RD_SHARED_FN uint32_t rd_mark(uint32_t seq, uint32_t bits)
{
    return seq << 8 | bits;
}

/* Nothing, if the mark is an older message's. */
RD_SHARED_FN uint32_t rd_mark_bits(uint32_t mark, uint32_t seq)
{
    return mark >> 8 == (seq & 0xffffff) ? mark & 0xff : 0;
}

struct rd_block_status {
    alignas(16) uint32_t stop;
    uint32_t idle;  /* blocks with no lane and no message */
    uint32_t turns; /* of all lanes; fairness is measured in them */
    uint32_t lanes; /* the engine's: one more than the highest index in use */
};

struct rd_device_clock {
    alignas(16) uint64_t offset; /* the host's clock less the device's, never overestimated */
    uint64_t host_ns;            /* the reading that it last took into account */
};

struct rd_poll_cues {
    alignas(16) uint64_t next_scan; /* on the device's clock */
    uint32_t served;                /* a launch for one call has had it, and is to stop */
    uint32_t unused;
};

/* For kernels with a single poller: how it calls in the other blocks, and passes on its role. */
struct rd_grid_request {
    alignas(16) uint32_t wave; /* the latest call to the grid; the loop has its layout */
    uint32_t token;            /* 1 while held, else twice (the last lane's index plus 1) */
    uint32_t stop;
    uint32_t unused;
};

#define RD_COUNTER_STATUSES 64u
#define RD_COUNTER_BUCKETS 24u
#define RD_COUNTER_SHIFT 10

/* What the metrics know of all of a kernel's traffic. They are added up after the reply is out. */
struct rd_counters {
    uint64_t errors[RD_COUNTER_STATUSES]; /* by -status; handlers' own are at 0 */
    /*
     * Messages, by the time from the start of their claim to its last reply: under
     * 1 << (RD_COUNTER_SHIFT + i) ns, but for the last bucket, which has all the rest.
     */
    uint64_t took[RD_COUNTER_BUCKETS];
    uint64_t took_ns;
    uint64_t inbox_messages; /* taken from its inboxes */
};

struct rd_control_head {
    alignas(128) struct rd_block_status status;
    struct rd_device_clock clock;
    struct rd_poll_cues cues;
    alignas(128) struct rd_grid_request grid_request;
    alignas(128) uint64_t access_lock;
    alignas(128) uint32_t arrived; /* blocks, in this launch */
    uint32_t left;
    uint32_t decision; /* whether all arrived before a stop */
    uint64_t messages;
    alignas(128) uint64_t writes; /* write and keyed messages whose handlers have returned */
    alignas(128) struct rd_counters counters;
    struct rd_collector_counts collector;
};

/*
 * A block's word in `handler_counts`. Below this bit it is a count, which is odd while the block is
 * in a handler, and changes when that reports progress. From this bit up it says for how many
 * messages of a batch, beyond the first, the handler is owed a `max_run_ms`.
 */
#define RD_HANDLER_BATCH_SHIFT 24
#define RD_HANDLER_COUNT_MASK ((1u << RD_HANDLER_BATCH_SHIFT) - 1)

#define RD_GRID_MEMORY_BYTES (184u << 10)

struct rd_control_block {
    struct rd_control_head head;
    struct rd_commit_marks commits;
    alignas(128) uint8_t grid_memory[RD_GRID_MEMORY_BYTES]; /* the loop's, for grid-scope waves */
    uint32_t handler_counts[RD_MAX_BLOCKS];
    uint32_t key_locks[RD_KEY_LOCKS];
    struct rd_lane_entry lanes[RD_MAX_LANES];
    uint32_t marks[RD_MAX_LANES][RD_MAX_WINDOW];
    struct rd_routing_table routes;
};

static_assert(sizeof(struct rd_control_block) <= 2u << 20, "one grain of GPU memory");

/* Host memory that the device maps: the one way to reach a kernel without a driver call. */
struct rd_host_signals {
    alignas(16) uint64_t host_ns; /* the engine refreshes it */
    uint32_t stop;
    uint32_t unused;
};

struct rd_signals {
    alignas(128) struct rd_host_signals host;
    alignas(128) uint32_t resident; /* the device's: the last launch whose blocks all arrived */
    uint32_t ready;                 /* the last launch that got past its hook */
    uint32_t left;                  /* the last launch whose blocks all left */
    alignas(128) uint32_t wakeup;   /* set by any kernel that has put a message in an empty inbox */
};

enum {
    RD_LAUNCH_HOOK = 1 << 0,     /* run the manifest's on_launch */
    RD_LAUNCH_REBUILD = 1 << 1,  /* per-key tables come from another engine */
    RD_LAUNCH_FRESH = 1 << 2,    /* ringd_state_is_new() */
    RD_LAUNCH_CAREFUL = 1 << 3,  /* after a fault: fence after every handler */
    RD_LAUNCH_PROBE = 1 << 4,    /* only take up room, until the stop */
    RD_LAUNCH_ONE_CALL = 1 << 5, /* give `first_lane` a turn, then stop with no signal */
};

/* The kernel's one parameter. */
struct rd_launch {
    void *states[RD_MAX_STATES]; /* first, so that a handler's context leads here */
    struct rd_control_block *control;
    struct rd_signals *signals;
    uint32_t *wrote;                           /* in host memory; see RD_WRITES_WATCHED */
    uint8_t *staged_requests, *staged_replies; /* each the grid's part, then each block's */
    const uint8_t *constants;
    uint8_t *workspace;
    uint64_t host_ns;
    uint64_t key_seed;      /* so that a caller cannot choose keys that collide */
    uint64_t epoch;         /* of its state; 48 bits */
    uint64_t writes_offset; /* what replies add to the control block's count */
    uint32_t serial;
    uint32_t generation; /* the engine's */
    uint32_t blocks;
    uint32_t flags;
    uint32_t opening;    /* the last of a lane's entry before this launch */
    uint32_t first_lane; /* a live lane with work, plus 1; or 0 */
};

/*
 * Staging is device memory for payloads that do not fit in a block's shared memory. A launch has
 * it on loan. The part for replies comes zeroed, and the loop leaves it so.
 */
struct rd_staging_size {
    uint32_t requests, replies;
};

/* A compiled kernel exports this as `ringd_needs`. */
struct rd_needs {
    struct rd_staging_size grid_staging, block_staging;
    uint32_t messages_per_count; /* messages that one odd handler count may span, its own as one */
    uint32_t has_access_lock;
};

/*
 * Per-key state is one allocation: values, entries, chain heads, then the table's head. Values,
 * and the entries' keys and times, are the truth; chains and the free list are derived.
 */
struct rd_key_entry {
    uint64_t key;
    uint64_t used_ns; /* on its table's clock; 0 if the entry is free */
    uint32_t next;    /* in its chain or the free list: an index plus 1, or 0 */
    uint32_t unused;
};

/*
 * What a table's keys go idle by: a clock that runs only while their kernel can serve. It follows
 * the host's up to a limit, which the engine keeps a short lease ahead. So it stops by itself when
 * the engine dies, is stopped, or pauses the kernel, and it survives with the state. Zeros are a
 * valid clock. A reader that sees half of a renewal is wrong by one lease at most.
 */
struct rd_key_clock {
    uint64_t offset_ns; /* from the host's clock, modulo 2^64 */
    uint64_t limit_ns;
};

/* Never 0, which marks a free entry. */
RD_SHARED_FN uint64_t rd_key_time(uint64_t host_ns, uint64_t offset_ns, uint64_t limit_ns)
{
    return 1 + (host_ns + offset_ns < limit_ns ? host_ns + offset_ns : limit_ns);
}

struct rd_key_table {
    struct rd_key_clock clock;
    uint64_t free;     /* an index plus 1, and above it a count of pops, against ABA */
    uint64_t sweep_ns; /* no sweep for idle keys before then */
    uint32_t fresh;    /* entries from here on were never used */
    uint32_t freed;    /* how many are on the free list; for the metrics */
};

RD_SHARED_FN uint32_t rd_key_chains(uint32_t per_key)
{
    uint32_t chains = RD_MIN_CHAINS;

    while (chains < per_key && chains < 1u << 30)
        chains *= 2;
    return chains;
}

RD_SHARED_FN uint64_t rd_key_entries_at(uint32_t per_key, uint64_t value_bytes)
{
    return (per_key * value_bytes + 127) / 128 * 128;
}

RD_SHARED_FN uint64_t rd_key_chains_at(uint32_t per_key, uint64_t value_bytes)
{
    return rd_key_entries_at(per_key, value_bytes) + per_key * sizeof(struct rd_key_entry);
}

RD_SHARED_FN uint64_t rd_key_table_at(uint32_t per_key, uint64_t value_bytes)
{
    return rd_key_chains_at(per_key, value_bytes) + rd_key_chains(per_key) * sizeof(uint32_t);
}

RD_SHARED_FN uint64_t rd_key_table_bytes(uint32_t per_key, uint64_t value_bytes)
{
    return rd_key_table_at(per_key, value_bytes) + sizeof(struct rd_key_table);
}

#endif
