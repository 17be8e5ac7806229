/* Answers `publish` frames, at once or when their events have been delivered. */
#include "daemon/broker/calls/publishes.h"

#include <msgpack.h>
#include <stdio.h>

#include "daemon/broker/events/publish.h"

struct awaited {
    struct rd_reply_header reply;
    struct rd_dedup_entry *entry;
};

static void append_success(struct rd_buffer *replies, struct rd_reply_header reply)
{
    size_t begun = rd_frame_begin(replies);
    msgpack_packer packer = rd_buffer_packer(replies);

    msgpack_pack_map(&packer, 0);
    rd_frame_end_reply(replies, begun, &reply);
}

static void answer(struct rd_call_batch *batch, const struct awaited *frame, int cause)
{
    int status = cause ? RINGD_E_UNDELIVERED : RINGD_OK;
    size_t start = batch->replies.len;

    if (cause) {
        struct rd_error why;

        rd_fail(&why, status,
                "publish: of the events sent together with this one, a kernel that subscribes may "
                "have missed some (%s)",
                rd_status_name(cause));
        rd_frame_append_error(&batch->replies, &frame->reply, status, why.text);
    } else {
        append_success(&batch->replies, frame->reply);
    }
    if (frame->entry)
        rd_dedup_complete(frame->entry, status, &batch->replies, start);
    rd_counters_add_answer(&batch->batches->registry->counter_table, RD_BROKER_KERNEL, status);
    batch->last_failed = cause;
    batch->frames_failed += batch->last_failed;
}

static void on_settled(void *batches)
{
    rd_call_batches_review(batches);
}

static int await(struct rd_call_batch *batch, const struct awaited *frame, struct rd_error *err)
{
    if (!batch->delivery && (batch->delivery = malloc(sizeof *batch->delivery)))
        *batch->delivery = (struct rd_delivery){1, 0, on_settled, batch->batches};
    if (batch->delivery)
        rd_buffer_append(&batch->awaited, frame, sizeof *frame);
    if (!batch->delivery || batch->awaited.failed)
        return rd_fail(err, RINGD_E_SYSTEM, "publish: no memory to wait for its subscribers");
    return 0;
}

int rd_publishes_add(struct rd_call_batch *batch, struct rd_error *err)
{
    struct rd_frame *frame = &batch->frame;
    const struct awaited awaited = {rd_reply_to(&frame->header), frame->entry};
    struct rd_topics *topics = batch->batches->topics;
    struct rd_receipt_tag tag = {0};
    struct rd_publication event;

    if (rd_publish_check(batch->batches->acl, rd_peer_identity(batch->peer), &frame->header,
                         frame->payload, &event, err))
        return err->status;
    if (!batch->delivery && !rd_publish_is_awaited(topics, &event))
        answer(batch, &awaited, RINGD_OK);
    else if (await(batch, &awaited, err))
        return err->status;
    if (batch->delivery && frame->entry) {
        tag = rd_dedup_tag(frame->entry);
        tag.subscribers = rd_topics_count_awaited_sinks(topics, event.topic);
    }
    rd_publish(topics, &event, batch->delivery, &tag);
    frame->entry = NULL;
    batch->has_frame = false;
    return 0;
}

bool rd_publishes_answer(struct rd_call_batch *batch, bool give_up)
{
    const struct awaited *frames = (const void *)batch->awaited.data;
    bool settled;
    int cause;

    rd_publish_flush(batch->batches->topics);
    settled = rd_delivery_is_settled(batch->delivery);
    if (!settled && !give_up)
        return false;
    cause = settled ? atomic_load(&batch->delivery->failure) : RINGD_E_DISCONNECTED;
    for (size_t i = 0; i < batch->awaited.len / sizeof *frames; i++)
        answer(batch, &frames[i], cause);
    rd_buffer_free(&batch->awaited);
    rd_delivery_release(batch->delivery, 0);
    batch->delivery = NULL;
    return true;
}

/* Each subscriber commits by itself, so one's receipt says nothing of the others. */
int rd_publishes_recall(const struct rd_request_header *request, const struct rd_receipt *receipt,
                        struct rd_buffer *out)
{
    const struct rd_reply_header reply = rd_reply_to(request);

    if (receipt->tag.subscribers == 1) {
        append_success(out, reply);
        return RINGD_OK;
    }
    rd_frame_append_error(out, &reply, RINGD_E_UNDELIVERED,
                          "publish: a kernel ran this event before the daemon restarted, so it is "
                          "not published again; others that subscribe may have missed it");
    return RINGD_E_UNDELIVERED;
}
