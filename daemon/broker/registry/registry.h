/*
 * The table of loaded kernels, as the engine has them. rd_registry_ref is for any thread, and all
 * else for the loop's.
 */
#ifndef RD_BROKER_REGISTRY_REGISTRY_H
#define RD_BROKER_REGISTRY_REGISTRY_H

#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/name_index.h"
#include "daemon/broker/registry/counters.h"
#include "daemon/broker/registry/quarantine.h"
#include "daemon/broker/registry/version.h"
#include "proto/base/packet.h"

/* A kernel's latest snapshot. */
struct rd_saved {
    uint64_t taken_ms; /* 0: it has none */
    uint64_t writes;
    struct rd_error error; /* what has gone wrong since */
    bool in_place;
};

/* The reasons why a kernel is kept from running. `ringctl resume` lifts all of them. */
enum rd_hold {
    RD_HOLD_OPERATOR = 1 << 0, /* `ringctl pause` */
    RD_HOLD_BAD_HOOK = 1 << 1,
    RD_HOLD_QUARANTINE = 1 << 2,
};

/* A new load of a kernel that has one of these lifts all of its holds. */
#define RD_FAULT_HOLDS (RD_HOLD_BAD_HOOK | RD_HOLD_QUARANTINE)

struct rd_broker_lane;

struct rd_loaded_kernel {
    uint32_t index;
    struct rd_name_entry by_id;
    struct rd_version *version; /* a reference; NULL while the index is free */
    struct rd_fds memory;       /* the control block and the states, which outlive any engine */
    uint32_t pack_at;           /* see struct rd_engine_answer */
    struct rd_lineage lineage;  /* of those states */
    unsigned epochs_expected;   /* see epochs.h */
    struct rd_saved saved;
    struct rd_kernel_counters *counters;
    unsigned holds;         /* a set of rd_hold; it is paused unless that is empty */
    bool interrupted_write; /* its state may hold part of one */
    unsigned callers;       /* lanes, not counting the pool's */
    struct rd_broker_lane *lanes[RD_MAX_LANES];
};

#define RD_BAD_HOOK "its on_launch hook crashed or hung"

struct rd_registry {
    struct rd_loop *loop;
    atomic_bool engine_is_cpu; /* the supervisor sets it, and any thread may read it */

    /*
     * Guards each `version`, `by_id`, `used` and `closed`. The loop alone writes them, so it reads
     * them freely.
     */
    pthread_mutex_t lock;
    struct rd_loaded_kernel table[RD_MAX_KERNELS];
    struct rd_name_index by_id;
    uint32_t used; /* no kernel has been above this, so those pages stay untouched */
    bool closed;

    uint32_t loads;   /* that have been sent to an engine */
    uint64_t changes; /* loads, unloads, pauses and resumes */
    SLIST_HEAD(, rd_describe_waiter) describe_waiters;
    struct rd_counter_table counter_table;
    struct rd_quarantine_table quarantine;
};

void rd_registry_init(struct rd_registry *registry, struct rd_loop *loop);

/* The current version of `id`, as a new reference, or NULL. */
struct rd_version *rd_registry_ref(struct rd_registry *registry, const char *id,
                                   struct rd_error *err);

/* NULL if no such kernel is loaded. */
struct rd_loaded_kernel *rd_registry_find(struct rd_registry *registry, const char *id,
                                          struct rd_error *err);

/* The first loaded kernel at or after `index`, or NULL. */
struct rd_loaded_kernel *rd_registry_from(struct rd_registry *registry, uint32_t index);

#define RD_EACH_LOADED(registry, kernel)                                          \
    for (struct rd_loaded_kernel *kernel = rd_registry_from(registry, 0); kernel; \
         (kernel) = rd_registry_from(registry, (kernel)->index + 1))

/* A free place in the table, or NULL. It stays free until something is published there. */
struct rd_loaded_kernel *rd_registry_free_slot(struct rd_registry *registry, struct rd_error *err);

/* Gives a version that is about to be loaded there the tag that its events will carry. */
void rd_registry_tag(struct rd_registry *registry, const struct rd_loaded_kernel *kernel,
                     struct rd_version *version);

/* NULL unless it is the current version of a kernel. */
const struct rd_version *rd_registry_by_tag(const struct rd_registry *registry, uint32_t tag);

/* Takes over the reference to `version`, or NULL, and returns that to the one before. */
struct rd_version *rd_registry_publish(struct rd_registry *registry,
                                       struct rd_loaded_kernel *kernel, struct rd_version *version);

/* Takes the descriptors of an engine's answer as the kernel's memory. */
void rd_registry_keep_memory(struct rd_loaded_kernel *kernel, const struct rd_engine_answer *answer,
                             struct rd_fds *fds);

/* For snapshots that the engine takes by itself. One that is no newer than the last is ignored. */
void rd_registry_note_saved(struct rd_loaded_kernel *kernel, uint64_t taken_ms, uint64_t writes);

/* Sets `interrupted_write`, and the mark on the disk by which that outlasts a restart. */
void rd_registry_flag_interrupted(struct rd_loaded_kernel *kernel, const char *state_dir,
                                  bool interrupted);

/* From now on a kernel that is not there is `unavailable` rather than unknown. */
void rd_registry_close(struct rd_registry *registry);

#endif
