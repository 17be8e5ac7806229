/*
 * Memory that the broker shares with each of its engines, as RD_STATS_FD, for what it cannot see
 * itself: the engine's heartbeat, and what the device has counted. But for its first two words and
 * `journal`, the engine writes it only between an RD_OP_SAMPLE, RD_OP_UNLOAD or
 * RD_OP_ATTRIBUTE_FAULT and its answer.
 */
#ifndef RD_SHARED_STATS_H
#define RD_SHARED_STATS_H

#include "daemon/abi/control_block.h"
#include "daemon/abi/engine_protocol.h"

struct rd_lane_sample {
    uint32_t serial;           /* 0: there is no lane */
    uint32_t finished, failed; /* the device's counts, which wrap */
    uint32_t depth;            /* as its caller has it, but no more than it can hold */
    int32_t pid;
    uint32_t uid;
};

struct rd_kernel_sample {
    bool taken; /* the broker clears it */
    uint32_t index;
    uint32_t state;
    struct rd_scheduling scheduling;
    uint64_t saved_ms, saved_writes; /* of its latest snapshot, if this engine knows it */
    uint64_t messages, writes, inbox_depth;
    struct rd_counters counters;
    uint64_t device_bytes, pinned_bytes;
    uint64_t in_use[RD_MAX_STATES]; /* keys, or the rows of an array with a length */
    uint32_t lane_end;
    struct rd_lane_sample lanes[RD_MAX_LANES];
};

/* The rest of an attribution, by each kernel's index. */
struct rd_findings {
    bool suspected[RD_MAX_KERNELS];   /* the one at fault, else those that ran, else all */
    bool interrupted[RD_MAX_KERNELS]; /* a write was cut short */
};

/* The engine writes this at any time. The counts go on from one engine to the next. */
struct rd_journal_stats {
    uint64_t syncs, written_bytes;
    uint64_t bytes;        /* on the disk */
    bool refusing;         /* writes, */
    struct rd_error cause; /* which changes only while that is false */
};

struct rd_shared_stats {
    uint64_t heartbeat_ns;   /* renewed at least every second, within long commands too */
    uint64_t unpinned_until; /* no spare with a `spare_since` up to this is still pinned */
    uint64_t free_bytes, total_bytes;
    struct rd_journal_stats journal;
    alignas(128) struct rd_kernel_sample kernel;
    struct rd_findings findings;
};

#endif
