/*
 * What carries a queue's messages. A transport numbers requests from 0 and gives each exactly one
 * reply. It never waits: the queue does that, on `fd`. Times are this process's.
 */
#ifndef RD_TRANSPORT_H
#define RD_TRANSPORT_H

#include "client/lib/target.h"
#include "client/lib/terms.h"
#include "proto/caller.h"

struct rd_transport {
    const struct rd_transport_ops *ops;
    const char *name;
    uint32_t slots; /* a power of two; outstanding requests differ in their number modulo this */
    int fd;         /* readable after arm(), once a reply can be taken */
    int ended;      /* nonzero once it serves no more: why. `fd` may then be readable for good */
    bool to_gpu;    /* a GPU reads requests where they were reserved */
};

struct rd_transport_ops {
    bool worth_spinning; /* replies come sooner than a sleeper wakes */

    /*
     * Gives room that lasts until submit() or the next reserve(). Else RINGD_E_FULL or _SYSTEM, or
     * `ended`, which it may have just set.
     */
    int (*reserve)(struct rd_transport *transport, uint32_t len, void **data);

    /* Sends the first `len` reserved bytes, and returns their number. */
    uint32_t (*submit)(struct rd_transport *transport, const struct rd_lane_request *request,
                       uint32_t len);

    /* Releases the previous reply and takes the next. A failure's data is its cause, or NULL. */
    bool (*take)(struct rd_transport *transport, struct rd_lane_reply *reply);

    void (*arm)(struct rd_transport *transport);

    /* Consumes wake-ups, if there are any, and notices a daemon that has gone. */
    void (*wake)(struct rd_transport *transport);

    /* If `inherited`, this is a forked child, which must leave the parent's queue working. */
    void (*close)(struct rd_transport *transport, bool inherited);
};

/* What a queue asks of a transport, and gets back. */
struct rd_opening {
    struct rd_target *target;
    const char *kernel;
    ringd_queue_options options;
    uint64_t began_ns, deadline;
    struct rd_error fallback; /* why a lane was tried in vain, if one was */

    bool lane_offered; /* so a failure is not for want of one */
    struct rd_terms terms;
    struct rd_transport *transport;
};

static inline void rd_opening_init(struct rd_opening *opening, struct rd_target *target,
                                   const char *kernel, const ringd_queue_options *options)
{
    *opening = (struct rd_opening){target, kernel, *options, rd_now_ns(),
                                   .deadline = rd_target_deadline(target)};
}

static inline bool rd_opening_lacks_only_a_lane(const struct rd_opening *opening,
                                                const struct rd_error *err)
{
    return !opening->lane_offered && rd_denies_only_a_lane(err->status);
}

/* The two steps to a lane, on a connection to attach.sock that is the lane's once both succeed. */
int rd_request_lane(const struct rd_opening *opening, int socket, struct rd_error *err);
int rd_receive_lane(struct rd_opening *opening, int socket, struct rd_error *err);

int rd_open_socket(struct rd_opening *opening, struct rd_error *err);
int rd_open_nats(struct rd_opening *opening, struct rd_error *err);

/* Opens the link that the target's URL calls for. */
static inline int rd_open_remote(struct rd_opening *opening, struct rd_error *err)
{
    return (rd_url_is_nats(opening->target->url) ? rd_open_nats : rd_open_socket)(opening, err);
}

#endif
