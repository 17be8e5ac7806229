/* Whether an exchange's next frame may start. Any thread, one at a time for each exchange. */
#include "daemon/broker/calls/screen.h"

#include <stdatomic.h>

/* How far replies grow between two looks at the budget, which takes locks. */
#define AUDIT_BYTES (16u << 10)

/* With the budget spent, a connection that holds less is still served, a frame at a time. */
#define ALLOWANCE_BYTES (64u << 10)

static atomic_uint batch_frames, batch_reply_bytes, nesting;

void rd_screen_set_limits(const struct rd_limits *limits)
{
    batch_frames = limits->batch_frames;
    batch_reply_bytes = limits->batch_reply_bytes;
    nesting = limits->nesting;
}

void rd_screen_read(struct rd_exchange *exchange)
{
    struct rd_frame *frame = &exchange->frame;
    struct rd_error *err = &exchange->error;

    exchange->has_frame = true;
    err->status = 0;
    rd_batch_next_request(&exchange->unread, &frame->header, &frame->payload, err);
    if (++exchange->frames_read > batch_frames) {
        exchange->unread.done = true;
        rd_fail(err, RINGD_E_LIMIT,
                "a message holds at most %u frames (limits.batch_frames); neither this one nor any "
                "after it ran",
                batch_frames);
    } else if (exchange->refusal.status) {
        *err = exchange->refusal;
    } else if (!err->status && rd_may_be_resent(&frame->header)) {
        exchange->resend =
            rd_resend_of(rd_peer_account(exchange->peer), &frame->header, frame->payload);
    }
}

static int check_budget(struct rd_exchange *exchange, bool alone, struct rd_error *err)
{
    size_t len = exchange->replies.len, held;
    struct rd_error refusal;

    if (len < exchange->next_audit)
        return 0;
    held = rd_peer_hold_replies(exchange->peer, (int64_t)(len - exchange->held_bytes));
    exchange->held_bytes = len;
    if (!rd_account_check(rd_peer_account(exchange->peer), RD_REPLY_BYTES, 1, &refusal)) {
        /* Without a lane it may have a long wait ahead, and then has to look again. */
        if (exchange->run.lane || len)
            exchange->next_audit = len + AUDIT_BYTES;
        return 0;
    }
    if (alone && held < ALLOWANCE_BYTES)
        return 0;
    *err = refusal;
    return err->status;
}

int rd_screen_reply_room(struct rd_exchange *exchange, struct rd_error *err)
{
    size_t outstanding = rd_run_outstanding(&exchange->run);
    size_t promised =
        outstanding ? outstanding * (RD_HEADER_BYTES +
                                     exchange->run.version->description.traits.max_reply_bytes)
                    : 0;

    if (exchange->replies.len + promised < batch_reply_bytes)
        return check_budget(exchange, !outstanding, err);
    return rd_fail(err, RINGD_E_LIMIT,
                   "the replies to this message have reached %u bytes "
                   "(limits.batch_reply_bytes); it never ran, so send it in another",
                   batch_reply_bytes);
}

/* A payload is read by its type, and refused where it first goes deeper than that. */
int rd_screen_message(const struct rd_exchange *exchange, struct rd_error *err)
{
    const struct rd_request_header *header = &exchange->frame.header;
    int type = rd_run_check(&exchange->run, &exchange->frame, err);
    const struct rd_message *message;

    if (type < 0)
        return type;
    message = &exchange->run.version->description.schema->messages[type];
    if (header->raw || message->request->nesting <= nesting)
        return type;
    return rd_fail(err, RINGD_E_LIMIT,
                   "%s.%s nests %u deep, and MessagePack may only %u (limits.nesting); send it raw",
                   header->kernel, message->name, message->request->nesting, nesting);
}

enum rd_sighting rd_screen_claim(struct rd_exchange *exchange, bool answer)
{
    struct rd_frame *frame = &exchange->frame;
    enum rd_sighting sighting;
    int status = 0;

    if (!rd_may_be_resent(&frame->header) || frame->ticket)
        return RD_FIRST;
    sighting = rd_resend_claim(&exchange->resend, &frame->ticket,
                               answer ? &exchange->replies : NULL, &status, &exchange->error);
    if (sighting == RD_ANSWERED)
        exchange->last_failed = status != RINGD_OK;
    return sighting;
}

void rd_screen_settle(struct rd_exchange *exchange, size_t start)
{
    if (exchange->frame.ticket)
        rd_ticket_settle(exchange->frame.ticket, RINGD_OK, &exchange->replies, start);
    exchange->frame.ticket = NULL;
}

void rd_screen_abandon(struct rd_exchange *exchange)
{
    if (exchange->frame.ticket)
        rd_ticket_abandon(exchange->frame.ticket);
    exchange->frame.ticket = NULL;
}

void rd_screen_end(struct rd_exchange *exchange)
{
    rd_screen_abandon(exchange);
    if (exchange->held_bytes)
        rd_peer_hold_replies(exchange->peer, -(int64_t)exchange->held_bytes);
    exchange->held_bytes = exchange->next_audit = 0;
}
