/*
 * All that the broker and an engine know of each other: fixed structs, with descriptors, over a
 * SOCK_SEQPACKET socket that the engine finds as descriptor 3.
 *
 * The engine waits for its start signal, and sends a hello. Then each command gets one answer with
 * its tag. Commands take effect in order, and only detaches, snapshots and restores are answered
 * late. The engine keeps nothing that matters: its memory is descriptors that the broker holds. To
 * replace a dead one, start another, load each kernel with its kept memory, have it attribute the
 * fault, attach each lane, and start. An engine whose socket closes stops its kernels, saves their
 * state and exits. Its argument is the state directory; see emergency_save.c for a second.
 */
#ifndef RD_ENGINE_PROTOCOL_H
#define RD_ENGINE_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>

#include "daemon/abi/device_figures.h"
#include "daemon/abi/history.h"
#include "daemon/abi/messaging_plan.h"
#include "daemon/abi/sources.h"
#include "proto/base/error.h"
#include "proto/wire/lane.h"

/* Raise it with any change to daemon/abi: an upgrade can replace the engine under a live broker. */
#define RD_ENGINE_PROTOCOL_VERSION 1

#define RD_ENGINE_FD 3
#define RD_STATS_FD 4           /* see shared_stats.h */
#define RD_ENGINE_LOCK_FD 5     /* the state directory's lock file */
#define RD_EVENT_RING_FD 6      /* the memory of an rd_event_ring, */
#define RD_EVENT_RING_BELL_FD 7 /* and an eventfd that has the broker read it */
#define RD_TRANSFER_CHUNK_BYTES RD_DIGEST_BLOCK_BYTES /* what one step of a put or a get moves */

/* The exit status of an engine that saw a handler crash or hang. It has logged which. */
#define RD_ENGINE_EXIT_FAULT 70

/* Until this comes, an engine holds nothing of the device and touches none of its descriptors. */
typedef uint32_t rd_start_signal;

struct rd_engine_hello {
    uint32_t version; /* RD_ENGINE_PROTOCOL_VERSION; the first word in every version */
    /* RINGD_E_UNSUPPORTED: this machine has no GPU. Any other failure: it has a broken one. */
    struct rd_error error;
    char device[128];
    struct rd_device_figures figures;
    uint32_t capability;   /* 90 for 9.0; 0 on the CPU */
    uint32_t driver;       /* 13000 for CUDA 13.0; 0 on the CPU */
    char compute_mode[24]; /* "default", "exclusive_process" or "prohibited" */
};

struct rd_state_plan {
    char name[64];
    char scalar[8];   /* what a .npy file for it holds, such as "f32"; empty for a struct */
    uint64_t bytes;   /* of the array, or of one key's value */
    uint64_t layout;  /* the hash of its type */
    uint32_t per_key; /* how many keys; 0 for an array */
    uint32_t idle_ms; /* after which a key goes; 0 for never */
    uint32_t rank;
    bool growable;   /* only some of its rows are in use, */
    uint32_t length; /* as many as the u64 state of this index says */
    uint64_t shape[RD_MAX_RANK];
    uint64_t unsaved_rows; /* its last ones, which no snapshot holds */
    double row_range[2];   /* that a file's rows must keep to; see rd_npy_limit_rows() */
    char file[1024];       /* the .npy file that fills it; empty for zeros */
    bool required;         /* the kernel may not run until it is filled */
    bool declared_writes;  /* its handlers flag the pages that they write */
    bool whole_folder;     /* every .npy file beside that must be some state's */
};

/* Of its array, what a snapshot may hold; or of one key's value. */
static inline uint64_t rd_saved_bytes(const struct rd_state_plan *state)
{
    return state->bytes -
           (state->unsaved_rows ? state->bytes / state->shape[0] * state->unsaved_rows : 0);
}

#define RD_STATE_TYPES_BYTES 8192

struct rd_kernel_plan {
    char id[64];
    char
        image[48]; /* kernels whose images have one name share it; empty if it must not be shared */
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t scratch_bytes;
    uint64_t constants_bytes, workspace_bytes;
    uint32_t max_run_ms;
    uint32_t idle_ms;
    bool event_driven;
    bool has_hook;
    bool writes;      /* some message may change its state, */
    bool durable;     /* and is then answered only once that is on the disk */
    bool cooperative; /* launch so that cooperative groups work */
    bool prints;      /* flush the handlers' printf output soon after they run */
    uint32_t state_count;
    struct rd_state_plan states[RD_MAX_STATES];
    char types[RD_STATE_TYPES_BYTES]; /* theirs; see daemon/storage/state_types.h */
    uint32_t from_files;              /* a bit for each state that has a file, */
    uint32_t required; /* and for each that must be filled before the kernel may run */
    struct rd_param_records params;
    struct rd_messaging_plan messaging;
};

enum rd_engine_op {
    /*
     * Loads a kernel, or replaces the one at that index between two messages; on failure the old
     * one serves on. Descriptors: the compiled image, then with RD_LOAD_KEPT the kernel's memory,
     * and last the file of its constants if it has any.
     * The answer's descriptors are its memory from now on: the control block, its states',
     * and its inboxes if it has any.
     */
    RD_OP_LOAD,
    RD_OP_UNLOAD, /* stops it between messages, saves or discards its state, and frees its lanes */
    RD_OP_ATTACH, /* descriptors: the lane's memfd and its connection */
    /* Answered once its messages have finished. Then the index is free, and its memory a spare. */
    RD_OP_DETACH,
    RD_OP_PAUSE, /* answered once it has stopped; requests wait in their lanes */
    RD_OP_RESUME,
    RD_OP_ATTRIBUTE_FAULT, /* once a dead engine's kernels are loaded, and before its lanes are
                              attached */
    RD_OP_START,           /* nothing runs before this */
    RD_OP_STOP,        /* stops every kernel at a message boundary, for good, and saves all state */
    RD_OP_LOADS_DONE,  /* the kernels that were loading together have all come, or never will */
    RD_OP_END_CAREFUL, /* relaunches the kernels without the fences of RD_START_CAREFUL */
    RD_OP_STATS,
    /*
     * Into the shared stats: the first kernel from that index on that may have changed since its
     * last sample, or if there is none, the device.
     */
    RD_OP_SAMPLE,
    RD_OP_SNAPSHOT, /* as `snapshot_kind`; answered once it is on the disk */
    /*
     * With RD_RESTORE_READ, reads `snapshot_kind`. Then without, swaps that in, and answers as a
     * load does. No other restore and no snapshot is sent until that answer, or a failure.
     */
    RD_OP_RESTORE,
    /* Takes the files that have changed. Its flags and its answer's descriptors are a load's. */
    RD_OP_REFILL,

    /*
     * A transfer, of which a kernel has one at a time: a put or a get, RD_OP_PREPARE until an
     * answer says `prepared` and brings a shared buffer's descriptor, a move for each chunk, and a
     * commit or a drop. A failure ends it, as does the kernel's load, unload or restore.
     */
    RD_OP_PUT,
    RD_OP_GET,
    RD_OP_PREPARE,
    RD_OP_MOVE,
    RD_OP_COMMIT, /* the answer's descriptors are as a load's */
    RD_OP_DROP,
};

#define RD_IS_ANSWERED_LATE(op) \
    ((op) == RD_OP_DETACH || (op) == RD_OP_SNAPSHOT || (op) == RD_OP_RESTORE)

enum {
    RD_LOAD_KEPT = 1 << 0,        /* into a new engine, with the memory that a dead one had */
    RD_LOAD_PAUSED = 1 << 1,      /* a replaced kernel stays as it was */
    RD_LOAD_RESET_STATE = 1 << 2, /* else its states must hold those of the old code or snapshot */
    RD_LOAD_DROP_LANES = 1 << 3,  /* the old lanes do not suit the new code: let go of them */
    RD_START_CAREFUL = 1 << 4, /* fence around every handler, so that a fault shows while it runs */
    RD_LOAD_TRY_HOOK = 1 << 5, /* with RD_LOAD_KEPT: run it with no lanes, so a fault is its own */
    RD_LOAD_RESUME = 1 << 6,   /* a replaced kernel is no longer paused */
    RD_START_HALTED = 1 << 7,  /* run nothing: the engine is only there to save */

    /* What becomes of a state whose file has changed; the engine's refill.c has the rules. */
    RD_LOAD_BY_ADMIN = 1 << 8,        /* an unknown source is a conflict, as an admin can choose */
    RD_LOAD_KEEP_STATE = 1 << 9,      /* take no file */
    RD_LOAD_TAKE_FILES = 1 << 10,     /* take every file, changed or not */
    RD_LOAD_FILES_MAY_LACK = 1 << 11, /* if one is missing, take none, and give a warning */
    /* The same, whatever is wrong with them. And its parameters are newer than any snapshot's. */
    RD_LOAD_STORED = 1 << 12,
};

enum {
    RD_DEATH_FAULT = 1 << 0,   /* the last engine that served crashed, rather than being killed */
    RD_DEATH_CAREFUL = 1 << 1, /* it was still careful, and no other has come since */
};

enum {
    RD_ATTACH_QUARANTINED =
        1 << 0,                /* refuse its requests until the kernel is resumed or replaced */
    RD_ATTACH_POOLED = 1 << 1, /* its caller is the broker, so its tags can be trusted */
};

/*
 * Which kernel and lane caused the last engine's death, as far as a new one can tell.
 * What it finds of each kernel is in the shared stats.
 */
struct rd_attribution {
    bool has_kernel; /* the fault was this kernel's, */
    bool has_lane;   /* and this lane's */
    bool proven;     /* by a trial or a hang, and not just by being all that ran */
    bool idle;       /* nothing at all was running */
    uint32_t kernel, lane, serial;
    uint32_t suspects; /* reads that are to be tried alone */
};

enum {
    RD_DISCARD_STATE = 1 << 0,       /* unload, restore: keep no snapshot of what goes */
    RD_SNAPSHOT_IF_CHANGED = 1 << 1, /* since the last one */
    RD_SNAPSHOT_IF_FIRST = 1 << 2,
    RD_SNAPSHOT_DROP_UNDO = 1 << 3, /* once this one is on the disk */
    RD_RESTORE_READ = 1 << 4,
};

/* A kernel's snapshots. docs/state.md says what each holds. */
enum rd_snapshot_kind {
    RD_SNAPSHOT_LATEST,
    RD_SNAPSHOT_PREVIOUS,
    RD_SNAPSHOT_CHECKPOINT,
    RD_SNAPSHOT_UNDO,
};

/* The arrays of a transfer, in the order in which they move. */
struct rd_parts {
    uint32_t count;
    uint32_t state[RD_MAX_STATES];
    uint64_t rows[RD_MAX_STATES]; /* of those that are growable */
};

/*
 * What the broker keeps with a kernel's memory. Both change by one answer, and until it is sent the
 * engine leaves the old memory as it is, so that a death leaves all of a change or none.
 */
struct rd_lineage {
    struct rd_history history;
    struct rd_sources sources;
    uint64_t writes_offset; /* `writes` less the control block's, which only handlers change */
};

struct rd_engine_command {
    uint32_t op;
    uint32_t tag;
    uint32_t flags;
    uint32_t kernel; /* below RD_MAX_KERNELS */
    uint32_t lane;   /* below RD_MAX_LANES; the lowest free one keeps the GPU's scan short */
    /*
     * Attach: nonzero, and another for each lane. Start and load: how many engines came before.
     * The steps of a transfer: the same in all, and another for each transfer.
     */
    uint32_t serial;
    uint32_t probation_ms; /* start: serve one lane at a time for this long */
    uint32_t snapshot_kind;
    struct rd_lane_shape shape;
    uint64_t memory_id; /* attach: the same for each lane that has this memory */
    uint64_t
        unpin_until; /* attach: unless 0, first unpin the spares with a `spare_since` up to it */
    struct rd_parts parts;

    /* Sent with a load only. */
    struct rd_kernel_plan plan;
    struct rd_lineage lineage; /* with RD_LOAD_KEPT, */
    uint32_t pack_at;          /* as is this, from the answer that had the memory */
};

#define RD_COMMAND_BYTES(op)                               \
    ((op) == RD_OP_LOAD ? sizeof(struct rd_engine_command) \
                        : offsetof(struct rd_engine_command, plan))

enum rd_kernel_state {
    RD_STATE_RUNNING,
    RD_STATE_PARKED,
    RD_STATE_PAUSED,
};

/* Where a kernel is, and why. */
enum rd_placement {
    RD_PLACEMENT_RESIDENT,  /* on the device */
    RD_PLACEMENT_ON_DEMAND, /* its room was needed, and its next request launches it */
    RD_PLACEMENT_WAITING,   /* for other kernels to make room */
    RD_PLACEMENT_PARKED,    /* idle, as its mode asks; its next request launches it */
    RD_PLACEMENT_HELD,      /* paused, unfilled, or stopped for work on its state */
};

/* The counts are this engine's. */
struct rd_scheduling {
    enum rd_placement placement;
    uint64_t evictions;
    uint64_t waited_ns; /* for a launch, with no hold on it */
};

struct rd_engine_answer {
    uint32_t tag;
    struct rd_error error; /* RINGD_E_NO_ROOM from a load gives the numbers */

    struct rd_attribution attribution;
    uint64_t spare_since; /* of a detach; 0 if the lane's memory is not pinned */

    /* Stats. */
    uint32_t state;
    uint64_t launches; /* by this engine */
    struct rd_scheduling scheduling;
    uint64_t messages; /* answered since the kernel was first loaded */

    /* Stats, loads, snapshots, restores and commits. */
    struct rd_lineage lineage;
    uint32_t pack_at; /* with memory: where the small states start in their descriptor's */
    uint64_t writes;
    uint64_t saved_ms, saved_writes; /* of the last snapshot that this engine wrote or read */
    uint64_t saved_bytes, wait_ns;   /* of a snapshot; 0 if none was needed */
    bool went_back;                  /* a load's snapshot was not known to be final */
    bool interrupted_write;          /* of a load: the state is marked as holding part of one */
    struct rd_error notice;          /* of a load: what is wrong with the kernel's snapshots */

    /* Loads and refills. */
    bool changed;            /* the states, their sources or the parameters: a snapshot is due */
    bool conflict;           /* the error is that a changed file would replace what was written */
    struct rd_error warning; /* why files were not taken */

    /* A transfer's beginning. */
    bool prepared;
    bool in_place; /* a get or a snapshot found no room for copies, so the kernel waits */
    struct rd_parts parts;
};

#endif
