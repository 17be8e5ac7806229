/* The engine's state: its kernels and their lanes. Only the engine's one thread uses it. */
#ifndef RD_ENGINE_H
#define RD_ENGINE_H

#include <sched.h>
#include <sys/queue.h>

#include "daemon/abi/shared_stats.h"
#include "daemon/engine/core/states.h"
#include "daemon/engine/device/device.h"
#include "daemon/storage/snapshot_dir.h"
#include "proto/base/buffer.h"
#include "proto/base/packet.h"
#include "proto/base/stopwatch.h"
#include "proto/wire/lane_memory.h"

/* Memory that is pinned for a lane. See spare_memory.c. */
struct rd_lane_pages {
    uint64_t id; /* the broker's */
    void *host, *device_address;
    uint32_t bytes;
    uint64_t spare_since;
    TAILQ_ENTRY(rd_lane_pages) link; /* among the spares */
};

struct rd_lane {
    struct rd_kernel *kernel;
    struct rd_lane_pages *pages; /* the memory that its caller shares, */
    struct rd_lane_head *head;   /* and the start of that */
    struct rd_lane_entry *entry; /* in the control block, so on the device */
    struct rd_lane_shape shape;
    uint32_t index, serial;
    int socket; /* -1 once the caller has gone */

    bool sleeping;
    uint64_t asleep_since;
    struct rd_lane *next_sleeper;

    bool quarantined; /* the dispatch loop does not see it, and the engine refuses its requests */
    bool pooled;      /* see RD_ATTACH_POOLED */
    bool suspect;     /* it may hold a read that waits for its trial */

    bool detached;
    bool may_be_running; /* though detached, a message of its own; as of the last look */
    uint32_t detach_tag; /* of the command to answer once it is freed */
    uint64_t detached_at, look_at;
    uint64_t finished_at; /* when its last message was first seen to be counted; 0 until then */
    TAILQ_ENTRY(rd_lane) detached_link;
};

/* One version of a kernel's code, with the memory that only that version uses. */
struct rd_code {
    struct rd_kernel_plan plan;
    struct rd_module *module; /* see code.h; the next two are copied from it */
    struct rd_program *program;
    struct rd_program_info info;
    struct rd_handler_timer *timers; /* one for each block */
    struct rd_memory constants;
};

/* A block's count of handler entries and exits, as last read, and when it was first read so. */
struct rd_handler_timer {
    uint32_t count;
    uint64_t since; /* by its kernel's `run_time` */
};

/* A kernel's inboxes, for messages from other kernels. See daemon/abi/inbox_layout.h. */
struct rd_inbox_set {
    struct rd_device *device;
    char id[RD_KERNEL_NAME_MAX + 1];
    struct rd_messaging_plan plan;
    struct rd_memory memory;
    struct rd_inboxes shape; /* as the dispatch loops see them */
    uint32_t shards, count;
    bool closed;     /* it is going, so other kernels no longer find it */
    bool cut_short;  /* the last engine died in one of its write or keyed messages */
    bool unexported; /* the broker has yet to get its memory, so it would not outlive a death */
    bool changed;    /* its own routing table is out of date, and those of its senders */
    uint32_t target_count;
    uint16_t targets[RD_MAX_ROUTES * RD_MAX_SUBSCRIBERS]; /* the kernels that its table leads to */
    struct rd_buffer saved;   /* the messages of a snapshot that has been read */
    struct rd_buffer started; /* those that were running when the last engine died; see inboxes.h */
};

/*
 *               no holds               room                stop signal
 *   RD_STOPPED ---------> RD_WAITING -------> RD_LAUNCHED ------------> RD_STOPPING
 *     ^    ^               |                                               |
 *     |    +-- any hold ---+                                               |
 *     +-------------------------- its last block has left -----------------+
 *
 * A launch for one call needs no stop signal.
 */
enum rd_run_state {
    RD_STOPPED,
    RD_WAITING,
    RD_LAUNCHED,
    RD_STOPPING,
};

/* The reasons not to launch a kernel. Each is removed by whatever added it. */
enum rd_hold_reason {
    RD_HOLD_STOP = 1 << 0,        /* it was slow to stop, and a stop of all is under way */
    RD_HOLD_PARKED = 1 << 1,      /* it is idle or evicted, until a wake-up */
    RD_HOLD_PAUSED = 1 << 2,      /* by the broker */
    RD_HOLD_UNFILLED = 1 << 3,    /* a required state is not filled, so its calls are refused */
    RD_HOLD_NO_TARGET = 1 << 4,   /* a kernel that it sends to is yet to be loaded */
    RD_HOLD_LOAD = 1 << 5,        /* a load, a refill or an unload, until that is answered */
    RD_HOLD_TRANSFER = 1 << 6,    /* a get reads its arrays, or a put swaps them */
    RD_HOLD_SNAPSHOT = 1 << 7,    /* a snapshot reads its states */
    RD_HOLD_RESTORE = 1 << 8,     /* a restore saves its states and swaps them */
    RD_HOLD_FINAL = 1 << 9,       /* its final snapshot is taken, so it must not run again */
    RD_HOLD_UNEXPORTED = 1 << 10, /* a death would lose the inboxes that it sends to */
    RD_HOLD_COMMIT = 1 << 11,     /* a commit collects what it has changed, or undoes that */
    RD_HOLDS_ON_STATE =
        RD_HOLD_LOAD | RD_HOLD_TRANSFER | RD_HOLD_SNAPSHOT | RD_HOLD_RESTORE | RD_HOLD_FINAL,
};

/* What the scheduler remembers of a kernel. */
enum rd_past {
    RD_PAST_DEMANDED = 1 << 0,     /* since its last launch it was unparked */
    RD_PAST_CALLED_AGAIN = 1 << 1, /* since its last launch it has had a further request */
    RD_PAST_EVICTED = 1 << 2,      /* and has not stayed resident for long since */
    RD_PAST_PINNED = 1 << 3,       /* its last stop had to wait for a long handler */
    RD_PAST_STUCK = 1 << 4,        /* its last launch found no room, though the totals fitted */
    RD_PAST_STUCK_AGAIN = 1 << 5,  /* and so did the one before */
    RD_PAST_QUIET = 1 << 6,        /* it had been stopped for a while when a call woke it */
};

/* Device memory that is lent to launches; see staging.h. */
enum rd_pool_kind {
    RD_POOL_STAGING,
    RD_POOL_WORKSPACE,
    RD_POOL_COUNT,
};

struct rd_memory_pool {
    struct rd_memory memory;
    struct rd_kernel *borrowers;
};

/* A kernel's range in a pool. */
struct rd_loan {
    uint64_t at, bytes; /* no bytes: it has none */
    struct rd_kernel *next;
};

TAILQ_HEAD(rd_kernel_list, rd_kernel);

/* A kernel's part in commits. journal/commit.c has the terms. */
struct rd_kernel_commits {
    struct rd_kernel *next; /* in the ring of its group; NULL if it is alone */
    uint32_t write_mode;    /* as its control block has it */
    bool quiesced;
    struct rd_commit *commit; /* that is under way, or NULL */

    struct rd_kernel_list *list; /* of changed kernels that it is in, or NULL */
    TAILQ_ENTRY(rd_kernel) link;
    uint64_t due_at;
    struct rd_lull *lull; /* that it waits for, or NULL */
    uint64_t cut_ns;      /* how long its last commit took to collect */

    uint64_t base;        /* 0: it has none */
    uint64_t read_commit; /* during its load: what is to be its base */
    uint64_t next_base;   /* likewise, once a snapshot that is under way is on the disk */
    uint64_t snapshot_at; /* the engine takes none for a base before then */
    bool unsaved;         /* the last such snapshot failed */

    uint64_t empty_cut;          /* its last commit that gave it no entry */
    uint64_t messages_digest;    /* of those in its last entry; 0 if unknown */
    uint64_t weight, weighed_in; /* its share of the journal's weight, in that generation */

    /* What a new engine has found, until its start. */
    bool cut_landed, undone, torn;
};

struct rd_kernel {
    uint32_t index;
    struct rd_device *device;
    struct rd_code *code;
    struct rd_memory control;
    struct rd_states states;
    struct rd_inbox_set inboxes;
    bool watched; /* it is among the router's senders */
    TAILQ_ENTRY(rd_kernel) sender_link;
    struct rd_lineage lineage;
    struct rd_kernel_commits commits;
    struct rd_signals *signals, *device_signals;
    struct rd_lane *lanes[RD_MAX_LANES];
    uint32_t lane_end;
    uint32_t opening;             /* the number of the last opening of a lane's entry */
    struct rd_transfer *transfer; /* NULL: none */
    uint32_t died_busy;           /* blocks that were in a handler when the last engine died */

    enum rd_run_state run_state;
    uint32_t holds;                  /* a set of enum rd_hold_reason */
    uint32_t next_flags;             /* RD_LAUNCH_HOOK, _FRESH and _REBUILD, for its next launch */
    uint32_t first_lane;             /* likewise: the lane that woke it, plus 1; or 0 */
    uint32_t serial, launch_flags;   /* of its last launch */
    uint32_t past;                   /* a set of enum rd_past */
    TAILQ_ENTRY(rd_kernel) link;     /* among the engine's waiting or launched kernels */
    struct rd_device_stream *stream; /* of its launch */
    struct rd_loan loans[RD_POOL_COUNT];
    uint64_t state_since, launched_at;
    uint64_t ready_at; /* when its launch was first seen to be past the hook; 0 until then */
    uint64_t launches, evictions, waited_ns;
    uint64_t sampled; /* a summary of it at its last sample; 0 for none */

    struct rd_snapshot_dir snapshots;
    struct rd_snapshot_stamp saved; /* its latest snapshot, as far as this engine knows */
    uint64_t saved_messages;
    bool unsaved; /* its state may differ from that in ways that `writes` does not show */

    uint32_t submitted; /* summed over its lanes, when its activity was last noted */
    uint64_t active_at, keys_renewed_at;

    struct rd_stopwatch run_time; /* what handlers are timed by */
    uint64_t checked_at;          /* for a hang, by `run_time` */
};

struct rd_router {
    TAILQ_HEAD(, rd_kernel) senders; /* launched with routes, and not seen since to have left */
    bool serving;                    /* the engine's, when routes were last written */
    uint64_t busy_at;                /* when a kernel was last launched, or heard from */
    struct rd_event_ring *event_ring,
        *device_event_ring;         /* NULL until some kernel has a route or an inbox */
    struct rd_memory memory;        /* a struct rd_router_memory */
    uint64_t names[RD_MAX_KERNELS]; /* a Bloom filter of each kernel's id and topics */
    uint32_t released, lost;        /* of the event ring, as last seen */
};

/* The only calls from the core to the layers above it. tick.c registers them. */
struct rd_engine;
struct rd_engine_hooks {
    void (*before_resume)(struct rd_engine *engine);       /* while all kernels are stopped */
    uint64_t (*poll_messaging)(struct rd_engine *engine);  /* returns when to call it again */
    uint64_t (*poll_commits)(struct rd_engine *engine);    /* likewise */
    void (*watch)(struct rd_engine *engine, uint64_t now); /* the heartbeat, faults and hangs */
    void (*undo_failed_commits)(struct rd_engine *engine, const struct rd_kernel *unread);
};

struct rd_engine {
    struct rd_device *device;
    struct rd_device_info device_info;
    struct rd_engine_hooks hooks;
    struct rd_shared_stats *stats;
    struct rd_kernel *kernels[RD_MAX_KERNELS];
    uint32_t kernel_end; /* no kernel has been at or above this */
    LIST_HEAD(, rd_module) modules;
    struct rd_signals *signals, *device_signals;
    struct rd_router router;
    struct rd_pack_room pack_room;
    uint64_t key_seed;
    uint32_t generation;
    bool serving; /* from RD_OP_START to RD_OP_STOP */
    bool careful; /* see RD_START_CAREFUL */

    struct rd_kernel_list waiting, launched; /* each in the order of coming */
    bool all_stopped;                        /* from rd_stop_all() to rd_resume_all() */
    uint64_t rescheduled_at;                 /* when any kernel's run state last changed */
    uint64_t shortage_until;                 /* a while after room last ran short */
    struct rd_memory_pool pools[RD_POOL_COUNT];

    bool isolating;         /* the dispatch loops see a lane only while it is isolated */
    uint64_t trials_at;     /* when suspects are next tried; 0 if there are none */
    uint64_t probation_end; /* 0 if there is none */

    const char *state_dir;
    struct rd_journal *journal;
    uint32_t *device_wrote;     /* the journal's `wrote`, as the device sees it */
    bool cutting;               /* a commit has stopped some kernel, for microseconds */
    struct rd_save *save;       /* the snapshot under way, or NULL */
    struct rd_restore *restore; /* likewise */

    int events;     /* an epoll descriptor */
    int job_events; /* an eventfd */
    bool commanded; /* the broker's connection is readable */
    bool job_ended; /* since the save and the restore were last polled */

    struct rd_lane *sleepers;
    int caller_core;    /* of the last to wake a kernel, or -1 */
    bool beside_caller; /* the thread is bound to that core, and otherwise to `usual_cores` */
    cpu_set_t usual_cores;

    TAILQ_HEAD(, rd_lane) detached;     /* lanes that wait to be freed, the oldest first */
    TAILQ_HEAD(, rd_lane_pages) spares; /* likewise, their memory that waits to be unpinned */
    uint64_t traffic_at; /* of any kernel; kept up only while there are some of those */

    uint64_t relaunch_ns; /* nonzero: no launch may last much longer */
    bool memcheck;        /* it runs under compute-sanitizer */
    uint64_t watched_at, stopped_at;
    uint64_t sweep_at, keys_due_at; /* when tick.c next looks at all lanes, and at all key clocks */
    bool printed;                   /* a kernel that prints has run since the last flush */
};

#define RD_EACH_KERNEL(engine, kernel)                                          \
    for (struct rd_kernel *const *kernel##_at = (engine)->kernels, *kernel;     \
         kernel##_at < (engine)->kernels + (engine)->kernel_end; kernel##_at++) \
        if ((kernel = *kernel##_at))

/* The body must not end a launch. */
#define RD_EACH_LAUNCHED(engine, kernel)                                      \
    for (struct rd_kernel *kernel = TAILQ_FIRST(&(engine)->launched); kernel; \
         kernel = TAILQ_NEXT(kernel, link))

#define RD_EACH_LANE(kernel, lane)                                      \
    for (struct rd_lane *const *lane##_at = (kernel)->lanes, *lane;     \
         lane##_at < (kernel)->lanes + (kernel)->lane_end; lane##_at++) \
        if ((lane = *lane##_at))

/* The control block's address on the device, for taking addresses within it. */
static inline struct rd_control_block *rd_control_of(const struct rd_kernel *kernel)
{
    return kernel->control.address;
}

static inline void rd_add_kernel(struct rd_engine *engine, struct rd_kernel *kernel)
{
    engine->kernels[kernel->index] = kernel;
    if (engine->kernel_end <= kernel->index)
        engine->kernel_end = kernel->index + 1;
}

/* Whether it has any of these holds. */
static inline bool rd_is_held(const struct rd_kernel *kernel, uint32_t holds)
{
    return kernel->holds & holds;
}

/* Whether its blocks may be on the device, as they still are while it is stopping. */
static inline bool rd_is_launched(const struct rd_kernel *kernel)
{
    return kernel->run_state >= RD_LAUNCHED;
}

#endif
