/*
 * What carries a queue's messages. A transport numbers requests from 0 and gives each exactly one
 * reply. It never waits: the queue does that, on `fd`. Times are this process's.
 */
#ifndef RD_TRANSPORT_H
#define RD_TRANSPORT_H

#include "client/lib/terms.h"
#include "proto/caller.h"

struct rd_transport {
    const struct rd_transport_ops *ops;
    uint32_t slots; /* a power of two; outstanding requests differ in their number modulo this */
    int fd;         /* readable after arm(), once a reply can be taken */
    int ended;      /* nonzero once it serves no more: why. `fd` may then be readable for good */
};

struct rd_transport_ops {
    const char *name;
    bool worth_spinning; /* replies come sooner than a sleeper wakes */

    /* Gives room that lasts until submit() or the next reserve(); else RINGD_E_FULL or _SYSTEM. */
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

/* What ringd_open() asks of a transport, and gets back. */
struct rd_opening {
    const char *kernel;
    const ringd_queue_options *options;
    uint64_t deadline;
    struct rd_terms *terms; /* filled in; it outlives the transport */
    struct rd_transport *transport;
};

/* `dir` is a daemon's public directory. */
int rd_open_lane(struct rd_opening *opening, const char *dir, struct rd_error *err);
int rd_open_socket(struct rd_opening *opening, const char *url, struct rd_error *err);

#endif
