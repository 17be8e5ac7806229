/*
 * The broker's end of every lane. The loop's thread only.
 *
 * A lane is a sealed memfd that a caller and the engine both map, and a socket whose hang-up ends
 * it. Its index is its slot in its kernel's table, and is reused; its serial is not. A pooled lane
 * is one whose caller is the broker itself. An order is a request to open a lane.
 *
 * 1. Open: when the order's turn comes in the engine's queue, the memory is made, counted against
 *    the caller's quota, and sent with RD_OP_ATTACH. The answer puts the lane in the table.
 * 2. Serve: the broker takes no part. It keeps both descriptors, to give them to the next engine if
 *    this one dies (rd_lane_restore).
 * 3. Close: the caller hangs up, RD_OP_DETACH has the engine unmap it, and only then is the memory
 *    freed. If the kernel goes first, rd_lane_end writes a last status in the lane and hangs up.
 */
#ifndef RD_BROKER_CALLS_LANES_H
#define RD_BROKER_CALLS_LANES_H

#include "daemon/broker/auth/identity.h"
#include "daemon/broker/auth/lane_grant.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/calls/spare_lanes.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/version.h"

/* The indexes that each kernel keeps for its pool. */
#define RD_POOL_LANES 8u

struct rd_lane_order {
    char kernel[RD_KERNEL_NAME_MAX + 1];
    uint32_t capacity; /* the kernel's own is the ceiling */
    uint32_t bytes;
    const struct rd_identity *caller; /* lent until `done`; NULL for a pooled lane */
    int socket; /* the daemon's end of the connection; the lane takes a duplicate */

    /*
     * Called once the engine has the lane, with its memory and its kernel's version, both lent; or
     * with a NULL version and the reason.
     */
    void (*done)(struct rd_lane_order *order, int memfd, const struct rd_version *version,
                 const struct rd_error *err);

    struct rd_lane_table *lane_table; /* set by the owner, like all above */

    struct rd_command command;
    struct rd_broker_lane *lane;
    int lent; /* its memory, for `done` */
};

/* What all lanes share. The owner sets the pointers, and opens `spares`. */
struct rd_lane_table {
    struct rd_loop *loop;
    struct rd_engine_proxy *engine;
    struct rd_registry *registry;
    struct rd_lane_grants *grants;

    struct rd_spare_lanes spares;
    uint32_t last_serial;
};

void rd_lane_open(struct rd_lane_order *order);

/* What the engine knows it by, beside its index, which other lanes have had. */
uint32_t rd_lane_serial(const struct rd_broker_lane *lane);

/*
 * Whose requests it holds. False if it is not the lane of that serial, or nobody has borrowed it.
 */
bool rd_lane_user(const struct rd_broker_lane *lane, uint32_t serial, struct rd_identity *user);

/*
 * Writes the command that gives the lane to a new engine, or returns false if its caller has
 * left.
 */
bool rd_lane_restore(struct rd_broker_lane *lane, struct rd_engine_command *message,
                     struct rd_fds *fds);

/*
 * Ends a lane that no engine has. `status` tells the caller that its unanswered requests never ran;
 * where that is not known, pass RINGD_E_DISCONNECTED. A lane that still holds requests from before
 * an engine's death gets that in any case.
 */
void rd_lane_end(struct rd_broker_lane *lane, int status);
void rd_lanes_end(struct rd_loaded_kernel *kernel, int status);

#endif
