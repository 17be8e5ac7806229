/* Whether a batch's next frame may start. Any thread, one at a time for each batch. */
#include "daemon/broker/calls/admission.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/broker/calls/publishes.h"
#include "daemon/broker/events/publish.h"

/* How far replies grow between two looks at the budget, which takes locks. */
#define CHECK_BYTES (16u << 10)

/* With the budget spent, a connection that holds less is still served, a frame at a time. */
#define ALLOWANCE_BYTES (64u << 10)

void rd_admission_read(struct rd_call_batch *batch)
{
    struct rd_frame *frame = &batch->frame;
    struct rd_error *err = &batch->error;

    batch->has_frame = true;
    err->status = 0;
    rd_batch_next_request(&batch->unread, &frame->header, &frame->payload, err);
    if (++batch->frames_read > batch->batches->batch_frames) {
        batch->unread.done = true;
        rd_fail(err, RINGD_E_LIMIT,
                "a message holds at most %u frames (limits.batch_frames); neither this one nor any "
                "after it ran",
                batch->batches->batch_frames);
    } else if (batch->refusal.status) {
        *err = batch->refusal;
    } else if (!err->status && rd_may_be_resent(&frame->header)) {
        batch->dedup_key =
            rd_dedup_key_of(rd_peer_account(batch->peer), &frame->header, frame->payload);
    }
}

static int check_budget(struct rd_call_batch *batch, bool alone, struct rd_error *err)
{
    size_t len = batch->replies.len, held;
    struct rd_error refusal;

    if (len < batch->next_check)
        return 0;
    held = rd_peer_hold_replies(batch->peer, (int64_t)(len - batch->held_bytes));
    batch->held_bytes = len;
    if (!rd_account_check(rd_peer_account(batch->peer), RD_REPLY_BYTES, 1, &refusal)) {
        /* Without a lane it may have a long wait ahead, and then has to look again. */
        if (batch->lane_batch.lane || len)
            batch->next_check = len + CHECK_BYTES;
        return 0;
    }
    if (alone && held < ALLOWANCE_BYTES)
        return 0;
    *err = refusal;
    return err->status;
}

int rd_admission_reply_room(struct rd_call_batch *batch, struct rd_error *err)
{
    size_t outstanding = rd_lane_batch_outstanding(&batch->lane_batch);
    size_t promised = outstanding ? batch->lane_batch.promised : 0;

    if (batch->replies.len + promised < batch->batches->batch_reply_bytes)
        return check_budget(batch, !outstanding, err);
    return rd_fail(err, RINGD_E_LIMIT,
                   "the replies to this message have reached %u bytes "
                   "(limits.batch_reply_bytes); it never ran, so send it in another",
                   batch->batches->batch_reply_bytes);
}

/* A payload is read by its type, and refused where it first goes deeper than that. */
int rd_admission_message(const struct rd_call_batch *batch, struct rd_error *err)
{
    const struct rd_request_header *header = &batch->frame.header;
    int type = rd_lane_batch_check(&batch->lane_batch, &batch->frame, err);
    const struct rd_message *message;

    if (type < 0)
        return type;
    message = &batch->lane_batch.version->description.schema->messages[type];
    if (header->raw || message->request->nesting <= batch->batches->nesting)
        return type;
    return rd_fail(err, RINGD_E_LIMIT,
                   "%s.%s nests %u deep, and MessagePack may only %u (limits.nesting); send it raw",
                   header->kernel, message->name, message->request->nesting,
                   batch->batches->nesting);
}

/* Puts a reply in the place of the receipt that ends the batch's replies. */
static enum rd_dedup_result answer_from_receipt(struct rd_call_batch *batch, size_t start,
                                                int *status)
{
    const struct rd_request_header *header = &batch->frame.header;
    struct rd_error absent;
    struct rd_version *version = rd_registry_ref(batch->batches->registry, header->kernel, &absent);
    struct {
        struct rd_receipt head;
        uint8_t reply[RD_RECEIPT_REPLY_BYTES];
    } receipt;

    memcpy(&receipt, batch->replies.data + start, MIN(batch->replies.len - start, sizeof receipt));
    batch->replies.len = start;
    *status = rd_is_publish(header)
                  ? rd_publishes_recall(header, &receipt.head, &batch->replies)
                  : rd_append_recalled(version, header, &receipt.head, &batch->replies);
    if (version)
        rd_version_unref(version);
    return RD_DEDUP_ANSWERED;
}

enum rd_dedup_result rd_admission_claim(struct rd_call_batch *batch, bool answer)
{
    struct rd_frame *frame = &batch->frame;
    const size_t start = batch->replies.len;
    enum rd_dedup_result result;
    int status = 0;

    if (!rd_may_be_resent(&frame->header) || frame->entry)
        return RD_DEDUP_FIRST;
    result = rd_dedup_claim(&batch->batches->dedup, &batch->dedup_key, &frame->entry,
                            answer ? &batch->replies : NULL, &status, &batch->error);
    if (result == RD_DEDUP_RECALLED)
        result = answer_from_receipt(batch, start, &status);
    if (result == RD_DEDUP_ANSWERED)
        batch->last_failed = status != RINGD_OK;
    return result;
}

void rd_admission_complete(struct rd_call_batch *batch, size_t start)
{
    if (batch->frame.entry)
        rd_dedup_complete(batch->frame.entry, RINGD_OK, &batch->replies, start);
    batch->frame.entry = NULL;
}

void rd_admission_abandon(struct rd_call_batch *batch)
{
    if (batch->frame.entry)
        rd_dedup_abandon(batch->frame.entry);
    batch->frame.entry = NULL;
}

void rd_admission_end(struct rd_call_batch *batch)
{
    rd_admission_abandon(batch);
    if (batch->held_bytes)
        rd_peer_hold_replies(batch->peer, -(int64_t)batch->held_bytes);
    batch->held_bytes = batch->next_check = 0;
}
