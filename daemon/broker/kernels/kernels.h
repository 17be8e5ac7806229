/*
 * The table of loaded kernels, as the engine has them. rd_kernels_hold is for any thread, and all
 * else for the loop's.
 */
#ifndef RD_KERNELS_H
#define RD_KERNELS_H

#include "daemon/broker/kernels/version.h"
#include "proto/base/packet.h"

/* A kernel's latest snapshot. */
struct rd_saved {
    uint64_t taken_ms; /* 0: it has none */
    uint64_t writes;
    struct rd_error error; /* what has gone wrong since */
    bool in_place;
};

struct rd_kernel {
    uint32_t index;
    struct rd_version *version; /* held; NULL while the index is free */
    struct rd_fds memory;       /* the board and the states, which outlive any engine */
    struct rd_origin origin;    /* of those states */
    unsigned epochs_expected;   /* see state/epochs.h */
    struct rd_saved saved;
    bool paused;
    bool bad_hook, quarantined; /* why it is paused */
    bool interrupted_write;     /* its state may hold part of one */
    unsigned callers;           /* lanes, not counting the pool's */
    struct rd_lane *lanes[RD_MAX_LANES];
};

#define RD_BAD_HOOK "its on_launch hook crashed or hung"

/* The current version of `id`, for the caller to drop, or NULL. */
struct rd_version *rd_kernels_hold(const char *id, struct rd_error *err);

/* NULL if no such kernel is loaded. */
struct rd_kernel *rd_kernels_find(const char *id, struct rd_error *err);

/* The first loaded kernel at or after `index`, or NULL. */
struct rd_kernel *rd_kernels_from(uint32_t index);

#define RD_EACH_LOADED(kernel)                                  \
    for (struct rd_kernel *kernel = rd_kernels_from(0); kernel; \
         (kernel) = rd_kernels_from((kernel)->index + 1))

/* A free place in the table, or NULL. It stays free until something is published there. */
struct rd_kernel *rd_kernels_vacancy(struct rd_error *err);

/* Takes over the hold on `version`, which may be NULL, and hands back that on the one before. */
struct rd_version *rd_kernels_publish(struct rd_kernel *kernel, struct rd_version *version);

/* Takes the descriptors of an engine's answer as the kernel's memory. */
void rd_kernels_keep_memory(struct rd_kernel *kernel, struct rd_fds *fds);

/* From now on a kernel that is not there is `unavailable` rather than unknown. */
void rd_kernels_close(void);

#endif
