/*
 * What carries a queue's requests and replies. There are two kinds: a lane (lane/), and batches
 * over a channel (batching.c), which serves for every address that is a URL.
 */
#ifndef RD_TRANSPORT_H
#define RD_TRANSPORT_H

#include "client/lib/base/endpoint.h"
#include "client/lib/base/queue_limits.h"
#include "proto/wire/lane_client.h"

/* As on a lane, bytes are bounded apart from messages: past this, each direction waits. */
#define RD_HELD_BYTES (2u << 20)

/*
 * It numbers requests from 0 and gives each exactly one reply. It never waits: the queue does
 * that, on `fd`. Times are on this process's clock.
 */
struct rd_queue_transport {
    const struct rd_transport_ops *ops;
    const char *name;
    uint32_t slots;  /* a power of two; outstanding requests differ in their number modulo this */
    int fd;          /* readable after arm(), once a reply can be taken */
    int ended;       /* nonzero once it serves no more: why. `fd` may then be readable for good */
    bool to_gpu;     /* a GPU reads requests where they were reserved */
    bool needs_take; /* a request may be waiting for the room of the last reply */
    const uint32_t *liveness; /* the daemon's word (proto/wire/liveness.h), or NULL */
};

struct rd_transport_ops {
    bool worth_spinning; /* replies come sooner than a sleeping thread could wake */

    /*
     * Gives room that lasts until submit() or the next reserve(). Else RINGD_E_FULL or _SYSTEM, or
     * `ended`, which it may have just set.
     */
    int (*reserve)(struct rd_queue_transport *transport, uint32_t len, void **data);

    /* Sends the first `len` reserved bytes, and returns the request's number. */
    uint32_t (*submit)(struct rd_queue_transport *transport, const struct rd_lane_request *request,
                       uint32_t len);

    /* Releases the previous reply and takes the next. A failure's data is its cause, or NULL. */
    bool (*take)(struct rd_queue_transport *transport, struct rd_lane_reply *reply);

    void (*arm)(struct rd_queue_transport *transport);

    /* Consumes wake-ups, if there are any, and notices a daemon that has gone. */
    void (*wake)(struct rd_queue_transport *transport);

    /* Notices a daemon that has gone, and otherwise leaves `fd` as it is. One system call. */
    void (*probe)(struct rd_queue_transport *transport);

    /* If `inherited`, this is a forked child, which must leave the parent's queue working. */
    void (*close)(struct rd_queue_transport *transport, bool inherited);
};

/* The arguments and the results of opening a transport for a queue. */
struct rd_queue_setup {
    struct rd_endpoint *endpoint;
    const char *kernel;
    ringd_queue_options options;
    uint64_t began_ns, deadline;
    struct rd_error fallback; /* why a lane was tried in vain, if one was */

    bool lane_offered; /* the daemon had a lane to give, so a socket would fare no better */
    struct rd_queue_limits limits;
    struct rd_queue_transport *transport;
};

#endif
