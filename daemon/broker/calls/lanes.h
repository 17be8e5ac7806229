/*
 * The daemon's end of every lane: its memory, its place in the engine, and its connection, whose
 * hang-up ends it. The broker's own pooled lanes are no different. The loop's thread only.
 */
#ifndef RD_LANES_H
#define RD_LANES_H

#include "daemon/broker/guard/identity.h"
#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/supervision/engine.h"

/* The indexes that each kernel keeps for its pool. */
#define RD_POOL_LANES 8u

struct rd_lane_order {
    char kernel[RD_KERNEL_NAME_MAX + 1];
    uint32_t capacity; /* the kernel's own is the ceiling */
    uint32_t bytes;
    bool pooled;
    const struct rd_identity *caller; /* lent until `done`; NULL for a pooled lane */
    int socket; /* the daemon's end of the connection; the lane takes a duplicate */

    /*
     * Called once the engine has the lane, with its memory and its kernel's version, both lent; or
     * with a NULL version and the reason.
     */
    void (*done)(struct rd_lane_order *order, int memfd, const struct rd_version *version,
                 const struct rd_error *err);

    struct rd_command command;
    struct rd_lane *lane;
};

void rd_lane_open(struct rd_lane_order *order);

/* What the engine knows it by, beside its index, which other lanes have had. */
uint32_t rd_lane_serial(const struct rd_lane *lane);

/* Whose requests it holds. False if it is not the lane of that serial, or nobody has borrowed it.
 */
bool rd_lane_user(const struct rd_lane *lane, uint32_t serial, struct rd_identity *user);

/*
 * Writes the command that gives the lane to a new engine, or returns false if its caller has
 * left.
 */
bool rd_lane_restore(struct rd_lane *lane, struct rd_engine_command *message, struct rd_fds *fds);

/*
 * Ends a lane that no engine has. `status` tells the caller that its unanswered requests never ran;
 * where that is not known, pass RINGD_E_DISCONNECTED. A lane that still holds requests from before
 * an engine's death gets that in any case.
 */
void rd_lane_end(struct rd_lane *lane, int status);
void rd_lanes_end(struct rd_kernel *kernel, int status);

#endif
