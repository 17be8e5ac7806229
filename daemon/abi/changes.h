/*
 * How a commit finds what has changed in a kernel's states. C and the GPU both read this file.
 *
 *   unit        a page of an array, or a slot of a per-key state: one key with its value.
 *   tail        what follows a state's data in memory: a flag for each unit, and then a shadow.
 *   flag        a byte that a handler or the dispatch loop sets for a unit that it may write.
 *   shadow      the hash that a unit had at the last commit.
 *   extent      how much of a state is in use: an array's bytes, or a table's slots. Flags and
 *               shadows beyond the last commit's extent mean nothing, so a tail needs no zeroing.
 *   collection  one run of the collector (daemon/dispatch/collect.h), while no write runs. It
 *               copies the units that differ from their shadows to host memory, as *items*.
 */
#ifndef RD_CHANGES_H
#define RD_CHANGES_H

#include "daemon/abi/limits.h"
#include "proto/wire/lane.h"

#define RD_PAGE_BYTES 1024u /* the journal's format depends on it */
#define RD_NO_UNIT (~0ull)
#define RD_DROPPED (~0ull) /* as a key's age: it is gone */

/* `data_bytes` are the array's, or the whole key table's. */
RD_SHARED_FN uint64_t rd_flags_at(uint64_t data_bytes)
{
    return (data_bytes + 15) / 16 * 16;
}

RD_SHARED_FN uint64_t rd_pages_in(uint64_t bytes)
{
    return (bytes + RD_PAGE_BYTES - 1) / RD_PAGE_BYTES;
}

struct rd_shadow {
    alignas(16) uint64_t hash; /* 0 for a free slot, and for a page that must be collected again */
    uint64_t tag;              /* a slot's key; the commit that last collected a page */
};

/* What the dispatch loop does with a message that writes or sends. */
enum {
    RD_WRITES_WATCHED = 1 << 0, /* the engine is told that one has run, or wants to */
    RD_WRITES_HELD = 1 << 1,    /* its reply gets RD_REPLY_HELD */
    RD_WRITES_WAIT = 1 << 2,    /* it does not start */
    RD_WRITES_REFUSED = 1 << 3, /* a caller's gets RINGD_E_DISK, and another kernel's waits */
};

/* Where a kernel's commits stand. It is in the control block, so it outlives the engine. */
struct rd_commit_marks {
    alignas(128) uint32_t write_mode; /* RD_WRITES_* */
    uint32_t undoing;                 /* from the start of an undo until its lanes are settled */
    uint64_t base; /* the commit that the shadows began at; 0 if memory does not follow the disk */
    uint64_t cut;  /* the last commit begun since, which may not have reached the disk; or 0 */
    uint64_t empty_cut; /* equals `cut` if that has no entry for this kernel */
    uint64_t seed;      /* of the hashes */
    /* As of the last whole collection. */
    uint64_t writes; /* the control block's count */
    uint64_t extents[RD_MAX_STATES];
    uint64_t clocks[RD_MAX_STATES]; /* of key tables */
};

/* The collector's working memory in the control block. It leaves it zeroed. */
struct rd_collector_counts {
    alignas(128) uint64_t reserved, filled; /* bytes of items */
    uint32_t arrived, admission;            /* see admit() */
    uint32_t finished;                      /* blocks */
    uint64_t remaining[RD_MAX_STATES];      /* units, counted from the extent, that found no room */
};

enum rd_collection_mode {
    RD_COLLECT_CHANGES, /* gives the changed units, and updates their shadows */
    RD_COLLECT_NOTHING, /* makes every shadow and clears every flag */
    RD_COLLECT_STRAYS,  /* names the pages that may differ from commit `commit`, for an undo */
    RD_COLLECT_MENDED,  /* after that undo: makes those pages' shadows again */
};

struct rd_collected_state {
    uint8_t *data; /* NULL: leave this state out */
    uint8_t *flags;
    struct rd_shadow *shadows;
    const uint64_t *length; /* of a growable array */
    uint64_t bytes;         /* of an array's saved rows, or of one key's value */
    uint64_t row_bytes;
    uint64_t first; /* the unit to go on from */
    uint32_t per_key;
    uint32_t flagged; /* only units whose flags are set can have changed */
};

/* An item's data follows, padded to 16 bytes. A stray has none. */
struct rd_item {
    alignas(16) uint64_t index; /* of a page, or a key */
    uint64_t age_ns;            /* of a key, or RD_DROPPED */
    uint32_t state;
    uint32_t bytes; /* with this head */
};

#define RD_ITEMS_BYTES (8u << 20)

/* Host memory that the device maps. */
struct rd_collection_result {
    alignas(128) uint32_t started, finished; /* the collection's serial */
    uint32_t shut_out;   /* it did not get the access lock, and has done nothing */
    uint32_t overflowed; /* some items found no room */
    uint64_t filled;
    uint64_t writes, old_writes;
    struct {
        uint64_t extent, old_extent;
        uint64_t elapsed_ns; /* on a key table's clock, since the last commit */
        uint64_t next;       /* the `first` of a further collection; RD_NO_UNIT if none is needed */
    } states[RD_MAX_STATES];
    alignas(128) uint8_t items[RD_ITEMS_BYTES];
};

/* The collector's one parameter. It runs `blocks` blocks for each state. */
struct rd_collection {
    struct rd_control_block *control;
    struct rd_collection_result *result;
    uint64_t commit;
    uint64_t host_ns;
    uint32_t mode, serial;
    uint32_t beside;  /* the loop runs: it takes the access lock, and keeps that if it overflows */
    uint32_t resumed; /* it goes on from one that ran out of room */
    uint32_t blocks, state_count;
    struct rd_collected_state states[RD_MAX_STATES];
};

RD_SHARED_FN int rd_goes_by_flags(const struct rd_collection *collection,
                                  const struct rd_collected_state *state)
{
    return collection->mode == RD_COLLECT_MENDED ||
           (collection->mode == RD_COLLECT_CHANGES && state->flagged);
}

#define RD_COLLECTOR_THREADS 128u
#define RD_FLAGS_AT_ONCE 8u /* what one thread reads, where flags count */

#endif
