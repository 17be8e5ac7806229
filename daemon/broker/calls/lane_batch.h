/*
 * A lane batch: consecutive frames of one batch, for one kernel, in flight together on a borrowed
 * lane. It turns frames into lane requests and lane replies into frames. Any thread, one at a time.
 */
#ifndef RD_BROKER_CALLS_LANE_BATCH_H
#define RD_BROKER_CALLS_LANE_BATCH_H

#include "daemon/broker/calls/dedup.h"
#include "daemon/broker/calls/pool.h"
#include "daemon/broker/registry/counters.h"
#include "daemon/broker/registry/version.h"

struct rd_frame {
    struct rd_request_header header;
    const void *payload;
    uint64_t received_ns;
    bool wants_packed_reply;      /* whatever its header says of `raw`; the batch's owner sets it */
    struct rd_dedup_entry *entry; /* or NULL; the lane batch's once the frame is submitted */
};

struct rd_lane_batch {
    struct rd_version *version;  /* a reference, or NULL */
    struct rd_pooled_lane *lane; /* borrowed from its pool, or NULL */
    int priority;
    uint32_t frames;
    size_t promised;       /* the sum of `most_bytes`, while any are outstanding */
    bool yielding;         /* its lane goes to another connection once its replies are in */
    uint64_t withdrawn_ns; /* when all that is outstanding was withdrawn, or 0 */
};

/* 0 if it has none. */
uint64_t rd_frame_deadline(const struct rd_frame *frame);

static inline uint32_t rd_lane_batch_outstanding(const struct rd_lane_batch *lane_batch)
{
    return lane_batch->lane ? rd_lane_client_outstanding(&lane_batch->lane->caller) : 0;
}

/* Whether the lane batch has a live lane to the frame's kernel, and may go on using it. */
bool rd_lane_batch_serves(const struct rd_lane_batch *lane_batch, const struct rd_frame *frame);

/* Checks all that needs no lane. Returns the index of the frame's message, or a status. */
int rd_lane_batch_check(const struct rd_lane_batch *lane_batch, const struct rd_frame *frame,
                        struct rd_error *err);

/* Whether a checked frame has the priority of those outstanding, and room behind them. */
bool rd_lane_batch_fits(struct rd_lane_batch *lane_batch, const struct rd_frame *frame,
                        uint32_t type);

/*
 * Submits a checked frame. RINGD_E_AGAIN, which leaves `err` alone, asks for replies to be
 * taken.
 */
int rd_lane_batch_submit(struct rd_lane_batch *lane_batch, const struct rd_frame *frame,
                         uint32_t type, struct rd_error *err);

/* Appends the next reply to `out` and gives its status, or returns false if it is not there yet. */
bool rd_lane_batch_collect(struct rd_counter_table *counter_table, struct rd_lane_batch *lane_batch,
                           uint64_t received_ns, struct rd_buffer *out, int *status);

/*
 * The loop's thread, with frames outstanding. A kernel refuses an expired request only when it gets
 * to it, which may be behind a long handler. So if all have expired and none has started, this
 * appends their replies, ends the lane batch, and returns how many they were. Else it returns 0,
 * and gives the time at which to try again, or 0 if only a reply can change that.
 */
uint32_t rd_lane_batch_expire(struct rd_lane_batch *lane_batch, struct rd_buffer *out,
                              uint64_t *retry_ns);

/* Appends the reply that a receipt tells of, and gives its status. `version` may be NULL. */
int rd_append_recalled(const struct rd_version *version, const struct rd_request_header *request,
                       const struct rd_receipt *receipt, struct rd_buffer *out);

/* Gives back the lane and the version. Nothing may be outstanding. */
void rd_lane_batch_end(struct rd_lane_batch *lane_batch);

#endif
