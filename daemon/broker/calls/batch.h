/*
 * The path of a socket call.
 *
 * - A frame is one request: a header and a payload. A batch is the frames of one NNG or NATS
 *   message. Each frame gets one reply, in order, and the replies go back as one message.
 * - A lane batch (lane_batch.h) is consecutive frames for one kernel, in flight together on a lane
 *   that is borrowed from the kernel's pool (pool.h).
 *
 * For each frame, a batch:
 * 1. reads the header, and checks the access rules and the limits (admission.h);
 * 2. asks the dedup cache whether it is a resend, and if so copies the first reply (dedup.h);
 * 3. adds it to the lane batch, or else waits for that one's replies and begins another;
 * 4. spins briefly for replies, and appends them.
 * A frame to kernel `ringd` is answered by the broker itself, in place of steps 3 and 4.
 *
 * A batch that has waited for a lane may share it with others that still wait (guests.h).
 *
 * A batch starts on the thread that received the message, and usually ends there within
 * microseconds. If it has to wait (for a lane, a slow handler, a resend's first copy, a kernel that
 * subscribes, or a control message) it moves to the loop for good. One thread has it at a time.
 */
#ifndef RD_BROKER_CALLS_BATCH_H
#define RD_BROKER_CALLS_BATCH_H

#include "daemon/broker/auth/acl.h"
#include "daemon/broker/auth/identity.h"
#include "daemon/broker/base/completion.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/settings.h"
#include "daemon/broker/calls/dedup.h"
#include "daemon/broker/calls/lane_batch.h"
#include "daemon/broker/calls/peers.h"
#include "daemon/broker/calls/pool.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/registry/registry.h"

struct rd_call_batch {
    /* The owner's, who starts with all of it zeroed. */
    struct rd_call_batches *batches;
    struct rd_peer *peer;
    const struct rd_identity *sender; /* whom to blame for a fault, if not the whole peer */
    struct rd_error refusal;          /* if it holds a failure, that is the answer to every frame */
    struct rd_buffer replies;         /* cut short if the peer has closed */
    void (*finished)(struct rd_call_batch *batch);

    struct rd_batch unread;
    uint32_t frames_read, frames_failed;
    bool has_frame; /* `frame` is read, and neither answered nor submitted */
    struct rd_frame frame;
    uint32_t type;                 /* of `frame`, once that is checked */
    struct rd_error error;         /* what `frame` is to be answered with, if that is known */
    struct rd_dedup_key dedup_key; /* `frame` as the dedup cache knows it */
    size_t held_bytes, next_check; /* of `replies`, against the budget for them */
    bool last_failed;
    bool draining; /* nothing more joins the lane batch until its replies are in */
    struct rd_lane_batch lane_batch;
    struct rd_buffer awaited; /* frames; see publishes.h */
    struct rd_delivery *delivery;

    struct rd_task resume;
    struct rd_completion control; /* of a control message */
    struct rd_pool_waiter waiter;
    bool on_loop, waiting;
    struct rd_call_batch *next_guest; /* the first of its own, or as a guest the one after it */
    uint32_t guests;                  /* whose frames are the last of those outstanding */
    uint64_t wake_ns; /* while it waits for replies: when to see whether they have expired */
    LIST_ENTRY(rd_call_batch) link;
};

/* What all batches share. */
struct rd_call_batches {
    struct rd_loop *loop;
    struct rd_registry *registry;
    struct rd_acl *acl;
    struct rd_topics *topics;

    /* Those that wait on the loop. One timer is set for the earliest deadline. */
    LIST_HEAD(, rd_call_batch) waiting;
    uv_timer_t alarm_timer;
    uint64_t alarm_ns;
    atomic_flag review_posted;
    struct rd_task review_task;
    struct rd_dedup dedup;
    atomic_uint batch_frames, batch_reply_bytes, nesting; /* the limits of those names */

    /* The owner's. Answers a frame to kernel `ringd`, on the loop's thread. */
    void (*on_control)(struct rd_call_batches *batches, struct rd_peer *peer,
                       const struct rd_frame *frame, struct rd_completion *completion);
};

void rd_call_batches_init(struct rd_call_batches *batches, struct rd_loop *loop,
                          struct rd_registry *registry, struct rd_acl *acl,
                          struct rd_topics *topics);

/* Any thread. */
void rd_call_batches_set_limits(struct rd_call_batches *batches, const struct rd_limits *limits);

/* Any thread. Has those that wait see whether they still need to. */
void rd_call_batches_review(struct rd_call_batches *batches);

/* Any thread. `message` must last until `finished`, which may be called before this returns. */
void rd_call_batch_start(struct rd_call_batch *batch, const void *message, size_t len);

#endif
