/* The rules for sharing a lane. The loop's thread. */
#include "daemon/broker/calls/guests.h"

/*
 * It must be the batch's last frame, and a read that runs at the same time as its neighbours, so
 * that the host does not wait for its guests one by one. A deadline is enforced for a whole lane,
 * a barrier or a chain refers to the frame before, and a resend must first be claimed.
 */
static bool may_share(const struct rd_call_batch *batch)
{
    const struct rd_request_header *header = &batch->frame.header;
    const struct rd_message_description *message =
        &batch->lane_batch.version->description.messages[batch->type];

    return batch->unread.done && message->access == RD_ACCESS_READ &&
           (message->batch || message->scope == RD_SCOPE_THREAD) && !header->timeout_us &&
           !header->barrier && !header->chain && !rd_may_be_resent(header);
}

/* A fault is blamed on the lane's borrower, so its guests must be the same user and process. */
static bool is_same_caller(const struct rd_call_batch *a, const struct rd_call_batch *b)
{
    return !a->sender && !b->sender && rd_peer_account(a->peer) == rd_peer_account(b->peer) &&
           rd_peer_identity(a->peer)->pid == rd_peer_identity(b->peer)->pid;
}

static bool suits(struct rd_pool_waiter *waiter, void *arg)
{
    struct rd_call_batch *host = arg, *each = RD_OWNER(waiter, struct rd_call_batch, waiter);

    return each->lane_batch.version == host->lane_batch.version && each->type == host->type &&
           may_share(each) && is_same_caller(host, each) &&
           rd_lane_batch_fits(&host->lane_batch, &each->frame, each->type);
}

struct rd_call_batch *rd_next_guest(struct rd_call_batch *host)
{
    const struct rd_lane_batch *lane_batch = &host->lane_batch;
    struct rd_pool_waiter *waiter;

    if (!may_share(host) || host->guests + 1 >= lane_batch->version->description.max_batch)
        return NULL;
    waiter = rd_pool_take_waiter(lane_batch->lane, suits, host);
    return waiter ? RD_OWNER(waiter, struct rd_call_batch, waiter) : NULL;
}
