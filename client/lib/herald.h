/*
 * A herald: a publisher's way into NATS. It numbers its events under an epoch of its own, and sends
 * them as a daemon does those that it mirrors, so the server's permissions decide who may.
 */
#ifndef RD_HERALD_H
#define RD_HERALD_H

#include "client/lib/target.h"
#include "proto/buffer.h"

struct rd_herald;

/* `target` must outlast it. Close *herald whatever the status. */
int rd_herald_open(const struct rd_target *target, struct rd_herald **herald, struct rd_error *err);

/* NULL is allowed. */
void rd_herald_close(struct rd_herald *herald);

void rd_herald_hold(struct rd_herald *herald, struct rd_buffer *batch, const char *topic,
                    const void *data, size_t len, bool raw);

/* Waits until the server has the batch, and gives the first failure in it. */
int rd_herald_send(struct rd_herald *herald, const struct rd_buffer *batch, uint64_t deadline,
                   struct rd_error *err);

#endif
