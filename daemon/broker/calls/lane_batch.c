/*
 * Frames to lane requests, and lane replies to frames. Any thread, one at a time for each lane
 * batch.
 */
#include "daemon/broker/calls/lane_batch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/clock.h"
#include "proto/schema/codec.h"
#include "proto/wire/lane_memory.h"

/* Between two looks at whether others wait, so that a long batch holds nobody up for its length. */
#define TURN_FRAMES 64

uint64_t rd_frame_deadline(const struct rd_frame *frame)
{
    uint64_t timeout_us = frame->header.timeout_us;

    if (timeout_us == 0 || timeout_us > (UINT64_MAX - frame->received_ns) / RD_US)
        return 0;
    return frame->received_ns + timeout_us * RD_US;
}

bool rd_lane_batch_serves(const struct rd_lane_batch *lane_batch, const struct rd_frame *frame)
{
    return lane_batch->lane && !lane_batch->lane->caller.ended && !lane_batch->yielding &&
           strcmp(lane_batch->version->plan.id, frame->header.kernel) == 0;
}

int rd_lane_batch_check(const struct rd_lane_batch *lane_batch, const struct rd_frame *frame,
                        struct rd_error *err)
{
    const struct rd_request_header *header = &frame->header;
    const struct rd_schema *schema = lane_batch->version->description.schema;
    uint64_t deadline = rd_frame_deadline(frame);
    int type;

    if (header->schema && header->schema != schema->hash &&
        header->schema != lane_batch->version->description.strict_schema)
        return rd_fail(err, RINGD_E_SCHEMA,
                       "'%s' has schema %" PRIu64 ", not %" PRIu64 "; describe it again",
                       header->kernel, schema->hash, header->schema);
    type = rd_schema_select(schema, header->type_name, header->type, err);
    if (type < 0)
        return rd_error_prefix(err, "%s: ", header->kernel);
    if (lane_batch->version->description.messages[type].access == RD_ACCESS_KEYED &&
        !header->has_key)
        return rd_fail(err, RINGD_E_BAD_FRAME, "%s.%s is keyed, so its header needs a 'key'",
                       header->kernel, schema->messages[type].name);
    if (deadline && deadline <= rd_now_ns())
        return rd_fail(err, RINGD_E_EXPIRED,
                       "its %" PRIu64 " us ran out before it could start; it never ran",
                       header->timeout_us);
    return type;
}

static int priority_of(const struct rd_lane_batch *lane_batch, const struct rd_frame *frame)
{
    return frame->header.has_priority ? frame->header.priority
                                      : lane_batch->version->description.queue.priority;
}

/* Room in the lane for the packed request, or NULL. */
static void *reserve(struct rd_lane_batch *lane_batch, const struct rd_frame *frame, uint32_t type)
{
    uint32_t limit = lane_batch->version->description.messages[type].max_request_bytes;

    return rd_lane_client_reserve(&lane_batch->lane->caller,
                                  frame->header.raw ? frame->header.len : limit);
}

bool rd_lane_batch_fits(struct rd_lane_batch *lane_batch, const struct rd_frame *frame,
                        uint32_t type)
{
    return priority_of(lane_batch, frame) == lane_batch->priority &&
           reserve(lane_batch, frame, type);
}

/* Puts the packed request in the lane. */
static int pack(struct rd_lane_batch *lane_batch, const struct rd_frame *frame, uint32_t type,
                size_t *len, struct rd_error *err)
{
    const struct rd_request_header *header = &frame->header;
    const struct rd_type *request = lane_batch->version->description.schema->messages[type].request;
    uint32_t limit = lane_batch->version->description.messages[type].max_request_bytes;
    void *room;

    if (header->raw && header->len > limit)
        return rd_fail(err, RINGD_E_TOO_BIG, "the payload has %u bytes, over the limit of %u",
                       header->len, limit);
    room = reserve(lane_batch, frame, type);
    if (!room)
        return RINGD_E_AGAIN;
    if (!header->raw)
        return rd_codec_to_struct(request, frame->payload, header->len, room, limit, len, err);
    /* The kernel checks too, but cannot name the field. */
    if (rd_codec_check(request, frame->payload, header->len, err))
        return err->status;
    *len = header->len;
    memcpy(room, frame->payload, *len);
    return 0;
}

static uint32_t reply_layout(const struct rd_version *version, uint32_t type)
{
    return (uint32_t)version->description.schema->messages[type].reply->hash;
}

/* Before its request is submitted, which publishes it. */
static void write_tag(const struct rd_lane_batch *lane_batch, const struct rd_frame *frame,
                      uint32_t type)
{
    const struct rd_lane_client *caller = &lane_batch->lane->caller;
    struct rd_receipt_tag *tag = rd_tag_of(caller->head, caller->submitted);

    if (frame->entry) {
        *tag = rd_dedup_tag(frame->entry);
        tag->layout = reply_layout(lane_batch->version, type);
    } else {
        RD_STORE(tag->client, 0, RELAXED);
    }
}

int rd_lane_batch_submit(struct rd_lane_batch *lane_batch, const struct rd_frame *frame,
                         uint32_t type, struct rd_error *err)
{
    const struct rd_request_header *header = &frame->header;
    struct rd_lane_client *caller = &lane_batch->lane->caller;
    struct rd_lane_request request = {type, 0, header->key, rd_frame_deadline(frame)};
    int priority = priority_of(lane_batch, frame);
    bool first = rd_lane_client_outstanding(caller) == 0;
    struct rd_pending_reply *pending;
    size_t len = 0;
    int status;

    /* A priority is the whole lane's. */
    if (!first && priority != lane_batch->priority)
        return RINGD_E_AGAIN;
    status = pack(lane_batch, frame, type, &len, err);
    if (status)
        return status;
    if (first) {
        lane_batch->priority = priority;
        rd_lane_client_set_priority(caller, priority);
    } else {
        /* Never on the first: the message before it on this lane may be a stranger's. */
        request.flags |= header->barrier ? RD_REQUEST_BARRIER : 0;
        request.flags |= header->chain ? RD_REQUEST_CHAIN : 0;
    }
    if (header->profile || lane_batch->version->description.queue.profiling)
        request.flags |= RD_REQUEST_PROFILE;
    if (request.deadline_ns)
        request.flags |= RD_REQUEST_ANNOUNCE;

    write_tag(lane_batch, frame, type);
    pending =
        &lane_batch->lane
             ->pending[rd_lane_client_submit(caller, &request, (uint32_t)len) % RD_POOL_CAPACITY];
    pending->type = type;
    pending->most_bytes =
        RD_HEADER_BYTES + rd_largest_reply(&lane_batch->version->description, type, len);
    lane_batch->promised = (first ? 0 : lane_batch->promised) + pending->most_bytes;
    pending->deadline_ns = request.deadline_ns;
    pending->entry = frame->entry;
    pending->reply = rd_reply_to(header);
    pending->reply.raw |= frame->wants_packed_reply;
    pending->reply.has_profile = request.flags & RD_REQUEST_PROFILE;
    lane_batch->withdrawn_ns = 0;
    if (++lane_batch->frames % TURN_FRAMES == 0)
        lane_batch->yielding = rd_pool_is_wanted(lane_batch->version->pool);
    return 0;
}

static int explain(const struct rd_version *version, uint32_t type, int status,
                   struct rd_error *err)
{
    if (status == RINGD_E_TOO_BIG)
        return rd_fail(err, status, "the reply would be over the limit of %u bytes",
                       version->description.messages[type].max_reply_bytes);
    if (status == RINGD_E_SCHEMA)
        return rd_fail(err, status,
                       "the kernel was replaced by one with other types; it never ran");
    return rd_statuses_explain(&version->description.statuses, status, err);
}

static int append_reply(const struct rd_version *version, const struct rd_pending_reply *pending,
                        const struct rd_lane_reply *reply, struct rd_buffer *out,
                        struct rd_error *err)
{
    size_t start = rd_frame_begin(out);

    if (pending->reply.raw) {
        rd_buffer_append(out, reply->data, reply->len);
    } else if (rd_codec_to_msgpack(version->description.schema->messages[pending->type].reply,
                                   reply->data, reply->len, out, err)) {
        out->len = start;
        return rd_error_prefix(err, "it ran, but its reply is malformed: ");
    }
    rd_frame_end_reply(out, start, &pending->reply);
    return 0;
}

static void append_failure(const struct rd_version *version, const struct rd_pending_reply *pending,
                           struct rd_error *err, struct rd_buffer *out)
{
    rd_error_prefix(err, "%s.%s: ", version->plan.id,
                    version->description.schema->messages[pending->type].name);
    rd_frame_append_error(out, &pending->reply, err->status, err->text);
}

static bool never_ran(const struct rd_lane_client *caller, const struct rd_lane_reply *reply)
{
    int status = reply->status;

    if (reply->from_handler)
        return false;
    if (status && status == caller->ended)
        return status != RINGD_E_DISCONNECTED;
    return status == RINGD_E_EXPIRED || status == RINGD_E_CANCELLED ||
           status == RINGD_E_TABLE_FULL || status == RINGD_E_QUARANTINED ||
           status == RINGD_E_UNFILLED || status == RINGD_E_UNDONE || status == RINGD_E_DISK;
}

/* Returns the status of what it has appended. */
static int append_outcome(const struct rd_version *version, struct rd_pending_reply *pending,
                          const struct rd_lane_reply *reply, struct rd_buffer *out)
{
    struct rd_error err;
    int status;

    pending->reply.has_state = reply->epoch != 0;
    pending->reply.epoch = reply->epoch;
    pending->reply.writes = reply->writes;
    status = reply->status ? explain(version, pending->type, reply->status, &err)
                           : append_reply(version, pending, reply, out, &err);
    if (status)
        append_failure(version, pending, &err, out);
    return status;
}

int rd_append_recalled(const struct rd_version *version, const struct rd_request_header *request,
                       const struct rd_receipt *receipt, struct rd_buffer *out)
{
    struct rd_pending_reply pending = {.reply = rd_reply_to(request)};
    struct rd_error err;
    int type = version ? rd_schema_select(version->description.schema, request->type_name,
                                          request->type, &err)
                       : -1;

    if (type >= 0 && receipt->has_reply &&
        receipt->tag.layout == reply_layout(version, pending.type = (uint32_t)type))
        return append_outcome(version, &pending,
                              &(struct rd_lane_reply){.status = receipt->status,
                                                      .data = receipt + 1,
                                                      .len = receipt->len,
                                                      .epoch = receipt->epoch,
                                                      .writes = receipt->writes},
                              out);
    rd_fail(&err, RINGD_E_TOO_BIG,
            "it ran when it was first sent, with status %d, but its reply has not outlasted the "
            "daemon's restart",
            receipt->status);
    rd_frame_append_error(out, &pending.reply, err.status, err.text);
    return err.status;
}

bool rd_lane_batch_collect(struct rd_counter_table *counter_table, struct rd_lane_batch *lane_batch,
                           uint64_t received_ns, struct rd_buffer *out, int *status)
{
    const struct rd_version *version = lane_batch->version;
    struct rd_lane_reply reply;
    size_t start = out->len;
    struct rd_pending_reply *pending;

    if (!rd_lane_client_take(&lane_batch->lane->caller, &reply))
        return false;
    /* The device counts the replies that it wrote, and those of an ended lane are not its. */
    if (reply.status && !reply.from_handler && reply.status == lane_batch->lane->caller.ended)
        rd_counters_add_answer(counter_table, version->plan.id, reply.status);
    pending = &lane_batch->lane->pending[reply.seq % RD_POOL_CAPACITY];
    lane_batch->promised -= pending->most_bytes;
    if (pending->reply.has_profile) {
        pending->reply.has_profile = reply.started_ns != 0;
        pending->reply.queue_ns =
            reply.started_ns > received_ns ? reply.started_ns - received_ns : 0;
        pending->reply.run_ns = reply.run_ns;
    }
    *status = append_outcome(version, pending, &reply, out);
    if (pending->entry && never_ran(&lane_batch->lane->caller, &reply))
        rd_dedup_abandon(pending->entry);
    else if (pending->entry)
        rd_dedup_complete(pending->entry, *status, out, start);
    return true;
}

/*
 * ---- Expiring ----
 *
 * A request with a deadline has RD_REQUEST_ANNOUNCE, so the kernel stamps the lane just before it
 * checks that deadline and runs it. Once the deadline has passed, we withdraw the request, by
 * moving the deadline in its slot to the distant past, and wait WITHDRAWAL_NS. If there is no stamp
 * by then, it never runs: a block that reads the slot later finds it expired whatever its own clock
 * says, and one that had read it already has yet to look at the clock. This spares the kernel a
 * fence.
 */

#define WITHDRAWAL_NS (2 * RD_MS) /* a store crosses PCIe in a thousandth of this */

static void withdraw(struct rd_lane_client *caller, uint32_t seq)
{
    struct rd_cell *cells = rd_lane_cells(caller->head, rd_request_slot_at(&caller->shape, seq));

    /* The low word first: with the top cleared, its old value might read as no deadline. */
    RD_STORE(cells[1].word[2], 1, RELAXED);
    RD_STORE(cells[0].word[1], RD_LOAD(cells[0].word[1], RELAXED) & 0xffff, RELEASE);
}

static bool has_started(const struct rd_lane_client *caller, uint32_t seq)
{
    const uint32_t *stamp = (void *)((char *)caller->head + rd_start_stamp_at(seq));

    return RD_LOAD(*stamp, RELAXED) == rd_stamp(seq);
}

/* A lane batch whose frames have been answered `expired`, until the kernel has refused them too. */
struct expired_batch {
    struct rd_lane_batch lane_batch;
    struct rd_task task;
};

static void discard_replies(struct rd_task *task)
{
    struct expired_batch *expired = RD_OWNER(task, struct expired_batch, task);
    struct rd_lane_reply reply;

    while (rd_lane_client_take(&expired->lane_batch.lane->caller, &reply))
        continue;
    if (rd_lane_batch_outstanding(&expired->lane_batch)) {
        rd_pool_sleep(expired->lane_batch.lane, task);
    } else {
        rd_lane_batch_end(&expired->lane_batch);
        free(expired);
    }
}

/* 0 if any has none. */
static uint64_t last_deadline(const struct rd_pooled_lane *lane)
{
    uint64_t last = 0;

    for (uint32_t seq = lane->caller.oldest; seq != lane->caller.submitted; seq++) {
        uint64_t deadline = lane->pending[seq % RD_POOL_CAPACITY].deadline_ns;

        if (!deadline)
            return 0;
        last = deadline > last ? deadline : last;
    }
    return last;
}

static bool none_will_run(struct rd_lane_batch *lane_batch, uint64_t *retry_ns)
{
    struct rd_pooled_lane *lane = lane_batch->lane;

    *retry_ns = last_deadline(lane);
    if (!*retry_ns || rd_now_ns() < *retry_ns)
        return false;
    if (!lane_batch->withdrawn_ns) {
        for (uint32_t seq = lane->caller.oldest; seq != lane->caller.submitted; seq++)
            withdraw(&lane->caller, seq);
        lane_batch->withdrawn_ns = rd_now_ns();
    }
    *retry_ns = lane_batch->withdrawn_ns + WITHDRAWAL_NS;
    if (rd_now_ns() < *retry_ns)
        return false;
    *retry_ns = 0;
    for (uint32_t seq = lane->caller.oldest; seq != lane->caller.submitted; seq++)
        if (has_started(&lane->caller, seq))
            return false;
    return true;
}

uint32_t rd_lane_batch_expire(struct rd_lane_batch *lane_batch, struct rd_buffer *out,
                              uint64_t *retry_ns)
{
    uint32_t count = rd_lane_batch_outstanding(lane_batch);
    struct expired_batch *expired;
    struct rd_error err;

    if (!none_will_run(lane_batch, retry_ns) || !(expired = malloc(sizeof *expired)))
        return 0;
    for (uint32_t seq = lane_batch->lane->caller.oldest; seq != lane_batch->lane->caller.submitted;
         seq++) {
        struct rd_pending_reply *pending = &lane_batch->lane->pending[seq % RD_POOL_CAPACITY];

        pending->reply.has_profile = false;
        explain(lane_batch->version, pending->type, RINGD_E_EXPIRED, &err);
        append_failure(lane_batch->version, pending, &err, out);
        if (pending->entry)
            rd_dedup_abandon(pending->entry);
    }
    rd_pool_detach_borrower(lane_batch->lane);
    *expired = (struct expired_batch){*lane_batch, {.run = discard_replies}};
    *lane_batch = (struct rd_lane_batch){0};
    discard_replies(&expired->task);
    return count;
}

void rd_lane_batch_end(struct rd_lane_batch *lane_batch)
{
    if (lane_batch->lane)
        rd_pool_give_back(lane_batch->lane);
    if (lane_batch->version)
        rd_version_unref(lane_batch->version);
    *lane_batch = (struct rd_lane_batch){0};
}
