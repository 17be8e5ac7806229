/*
 * An exchange: the frames of one NNG message on their way to one reply each, in order.
 *
 * It starts on the NNG thread that received the message, and usually ends there within
 * microseconds, having touched no other thread. If it has to wait (for a lane, for a slow handler,
 * or for the broker's own answer) it moves to the loop for good. One thread has it at a time.
 */
#ifndef RD_EXCHANGE_H
#define RD_EXCHANGE_H

#include "daemon/broker/calls/peers.h"
#include "daemon/broker/calls/run.h"
#include "daemon/broker/control.h"

struct rd_exchange {
    /* The owner's, who starts with all of it zeroed. */
    struct rd_peer *peer;
    const struct rd_identity *sender; /* whom to blame for a fault, if not the whole peer */
    struct rd_error refusal;          /* if it holds a failure, that is the answer to every frame */
    struct rd_buffer replies;         /* cut short if the peer has closed */
    void (*finished)(struct rd_exchange *exchange);

    struct rd_batch unread;
    uint32_t frames_read, frames_failed;
    bool has_frame; /* `frame` is read, and neither answered nor submitted */
    struct rd_frame frame;
    struct rd_error error;         /* what `frame` is to be answered with, if that is known */
    struct rd_resend resend;       /* `frame` as the resend window knows it */
    size_t held_bytes, next_audit; /* of `replies`, against the budget for them */
    bool last_failed;
    bool draining; /* nothing more joins the run until its replies are in */
    struct rd_run run;

    struct rd_task resume;
    struct rd_inquirer inquirer;
    struct rd_waiter waiter;
    bool waiting;
    uint64_t wake_ns; /* while it waits for replies: when to see whether they have expired */
    LIST_ENTRY(rd_exchange) link;
};

/* The loop's thread, before the first exchange and after the last. */
void rd_exchanges_open(void);
void rd_exchanges_close(void);

/* Any thread. Has those that wait see whether they still need to. */
void rd_exchanges_review(void);

/* Any thread. `message` must last until `finished`, which may be called before this returns. */
void rd_exchange_start(struct rd_exchange *exchange, const void *message, size_t len);

#endif
