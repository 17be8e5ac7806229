/* Where a subscription's PUB messages come from. A feed connects again whenever it must. */
#ifndef RD_FEED_H
#define RD_FEED_H

#include "client/lib/target.h"
#include "proto/buffer.h"

struct rd_feed {
    /* Never waits. The message is valid until the next call. After false, `fd` says when to ask. */
    bool (*take)(struct rd_feed *feed, const void **message, size_t *len);
    bool (*is_connected)(struct rd_feed *feed);
    void (*close)(struct rd_feed *feed, bool inherited);
    int fd;
    bool mixes_epochs; /* a topic has several sources at once, and each numbers its own events */
};

/*
 * Each returns once the daemon, or the NATS server, has listed the subscriber. `prefixes` has a NUL
 * after each; a feed may give messages of other topics too.
 */
int rd_open_local_feed(const char *path, const struct rd_buffer *prefixes, uint64_t deadline,
                       struct rd_feed **feed, struct rd_error *err);
int rd_open_remote_feed(const struct rd_target *target, const char *url,
                        const struct rd_buffer *prefixes, uint64_t deadline, struct rd_feed **feed,
                        struct rd_error *err);
int rd_open_nats_feed(struct rd_target *target, const char *url, const struct rd_buffer *prefixes,
                      uint64_t deadline, struct rd_feed **feed, struct rd_error *err);

#endif
