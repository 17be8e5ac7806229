/*
 * A client's put or get of a kernel's arrays, a step for each message that it sends. The loop's
 * thread only. Nothing changes before a put's last message, and any failure ends the transfer.
 *
 *   state_open {"kernel", "names"} -> {"kernel": its description, "arrays": [their entries in it]}
 *   state_put {"rows": [for each]}, or state_get {} -> {"rows", "in_place", "window_bytes"},
 *       with a descriptor of the window. Rows count only for arrays that have a `length`, and for
 *       per-key state, whose rows are each a u64 key and its value.
 *   state_move {}: the next bytes of the arrays, in order, pass through the window. They are a
 *       windowful, or the rest of one array.
 *   state_end {}: commits a put, and is answered once that is on the disk.
 */
#ifndef RD_BROKER_MANAGE_TRANSFER_H
#define RD_BROKER_MANAGE_TRANSFER_H

#include "daemon/broker/manage/snapshots.h"
#include "daemon/broker/manage/supervisor.h"
#include "proto/base/packet.h"
#include "proto/wire/frame.h"

struct rd_state_transfer;

struct rd_transfer_client {
    struct rd_transfers *transfers;
    struct rd_state_transfer *transfer; /* NULL between transfers */
    bool stalled;                       /* the last one was ended for that */
    struct rd_completion saving;        /* the snapshot that makes a put last */

    /* Called once for each message, as a completion is. `fds` is lent, and may be NULL. */
    void (*answer)(struct rd_transfer_client *client, const struct rd_error *err,
                   json_object *result, const struct rd_fds *fds);
};

/* What all transfers share. Starts zeroed but for the first two. */
struct rd_transfers {
    struct rd_supervisor *supervisor;
    struct rd_snapshotter *snapshotter;

    uint32_t timeout_ms; /* how long a kernel may stay stopped for a client that sends nothing */
    uint32_t last_serial;
};

bool rd_is_transfer_message(const char *name);

/* Takes one of those messages, once the last is answered. The frame need not outlive the call. */
void rd_transfer_ask(struct rd_transfer_client *client, const struct rd_request_header *header,
                     const void *payload);

/* For a client that has gone, and that awaits no answer. */
void rd_transfer_abandon(struct rd_transfer_client *client);

#endif
