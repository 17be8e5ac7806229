/* Where lanes get their memory, and where it waits for another. The loop's thread only. */
#ifndef RD_BROKER_CALLS_SPARE_LANES_H
#define RD_BROKER_CALLS_SPARE_LANES_H

#include <sys/queue.h>

#include "daemon/broker/auth/identity.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/registry/sampler.h"

struct rd_lane_file {
    uint64_t id; /* what the engine knows it by */
    int memfd;
    struct rd_lane_shape shape;
    bool pooled;
    struct rd_identity caller; /* unless it is pooled */
    bool revoked;              /* that caller may still be reading replies */
    uint64_t spare_since;      /* by the engine's clock */
    TAILQ_ENTRY(rd_lane_file) link;
};

struct rd_spare_lanes {
    const struct rd_sampler *sampler;
    TAILQ_HEAD(rd_lane_files, rd_lane_file) files; /* the oldest first */
    uint64_t count, bytes;
    uint64_t last_id;
    uv_timer_t timer;
};

void rd_spare_lanes_init(struct rd_spare_lanes *spares, struct rd_loop *loop,
                         const struct rd_sampler *sampler);

/*
 * Returns an empty lane's memory, spare or new, or NULL. `caller` is NULL for the broker's own.
 * `lent` gets the descriptor to hand over, and then to close.
 */
struct rd_lane_file *rd_lane_file_take(struct rd_spare_lanes *spares,
                                       const struct rd_identity *caller,
                                       const struct rd_lane_shape *shape, uint32_t capacity,
                                       int *lent, struct rd_error *err);

/* `spare_since` is from the answer to its detach. If 0, no engine has it, and it is freed. */
void rd_lane_file_return(struct rd_spare_lanes *spares, struct rd_lane_file *file,
                         uint64_t spare_since);

/* Leaves its pages to whoever still has them. */
void rd_lane_file_close(struct rd_lane_file *file);

/*
 * Frees spares if they take more than `room` bytes. Returns the `unpin_until` that the engine must
 * then be sent, or 0.
 */
uint64_t rd_spare_lanes_fit(struct rd_spare_lanes *spares, uint64_t room);

void rd_spare_lanes_close(struct rd_spare_lanes *spares);

#endif
