/* A queue's requests and replies, packed into and unpacked from batches of frames. */
#include "client/lib/transport/pending.h"

#include <stdlib.h>
#include <string.h>

#include "proto/wire/frame.h"

/* A batch stays well within the broker's default limits. */
#define BATCH_FRAMES 256u
#define BATCH_BYTES (1u << 20)
#define BATCH_REPLY_BYTES (24u << 20)
#define REPLY_ALLOWANCE (2 * RD_HEADER_BYTES) /* for its header, or for an error in its place */

/* A batch joins others in flight only if it has this many frames, */
#define OVERLAP_FRAMES 128u
/* each this small with its largest reply, which keeps all within the default connection_bytes. */
#define OVERLAP_BYTES 4096u

/* `data` is the request until it is sent, and later the reply or the cause of a failure. */
struct rd_pending_entry {
    struct rd_lane_request request;
    void *data;
    uint32_t len;
    int32_t status;
    bool ordered;
    uint64_t started_ns, run_ns;
    uint64_t epoch, writes;
};

static struct rd_pending_entry *entry_at(const struct rd_pending_requests *pending, uint32_t seq)
{
    return &pending->entries[seq & (pending->slots - 1)];
}

int rd_pending_init(struct rd_pending_requests *pending, const struct rd_queue_limits *limits,
                    struct rd_error *err)
{
    *pending = (struct rd_pending_requests){
        .limits = limits,
        .slots = 1,
        .max_in_flight = 1,
        .batch_bytes = BATCH_BYTES,
        .batch_reply_bytes = BATCH_REPLY_BYTES,
        .reply_timeout_us = (uint64_t)RINGD_FOREVER,
    };
    while (pending->slots < limits->capacity)
        pending->slots *= 2;
    pending->entries = calloc(pending->slots, sizeof *pending->entries);
    return pending->entries ? RINGD_OK : rd_fail(err, RINGD_E_SYSTEM, "out of memory");
}

void rd_pending_free(struct rd_pending_requests *pending)
{
    for (uint32_t seq = pending->taken; seq != pending->submitted; seq++)
        free(entry_at(pending, seq)->data);
    free(pending->entries);
}

bool rd_pending_has_room(const struct rd_pending_requests *pending)
{
    return pending->submitted - pending->taken < pending->limits->capacity &&
           pending->unsent_bytes < RD_HELD_BYTES;
}

static bool may_overlap(const struct rd_queue_limits *limits, const struct rd_lane_request *request,
                        uint32_t len)
{
    const struct rd_message_limits *message = &limits->messages[request->type];

    return limits->out_of_order && message->pure &&
           !(request->flags & (RD_REQUEST_BARRIER | RD_REQUEST_CHAIN)) &&
           (uint64_t)len + rd_reply_limit(message, len) <= OVERLAP_BYTES;
}

uint32_t rd_pending_add(struct rd_pending_requests *pending, const struct rd_lane_request *request,
                        void *data, uint32_t len)
{
    bool ordered = !may_overlap(pending->limits, request, len);

    *entry_at(pending, pending->submitted) = (struct rd_pending_entry){
        .request = *request, .data = data, .len = len, .ordered = ordered};
    pending->ordered += ordered;
    pending->unsent_bytes += len;
    return pending->submitted++;
}

/* Gives a request that has been sent its outcome, with a copy of `data`. */
static void set_outcome(struct rd_pending_entry *entry, int status, const void *data, uint32_t len)
{
    entry->status = status;
    if (!data)
        return;
    if ((entry->data = malloc(len ? len : 1))) {
        memcpy(entry->data, data, len);
        entry->len = len;
    } else if (!status) {
        entry->status = RINGD_E_SYSTEM;
    }
}

/* Lets the oldest unanswered request be taken. It has its outcome. */
static void answer_next(struct rd_pending_requests *pending)
{
    const struct rd_pending_entry *entry = entry_at(pending, pending->answered++);

    pending->ordered -= entry->ordered;
    pending->untaken_bytes += entry->len;
    pending->last_status = entry->status;
}

static void mark_next_sent(struct rd_pending_requests *pending)
{
    struct rd_pending_entry *entry = entry_at(pending, pending->sent++);

    pending->unsent_bytes -= entry->len;
    free(entry->data);
    entry->data = NULL;
    entry->len = 0;
}

void rd_pending_refuse(struct rd_pending_requests *pending, int status)
{
    entry_at(pending, pending->sent)->status = status;
    mark_next_sent(pending);
    answer_next(pending);
}

static bool has_expired(const struct rd_pending_entry *entry, uint64_t now)
{
    return entry->request.deadline_ns && entry->request.deadline_ns < now + RD_US;
}

/* The broker cannot see the failure that ended the batch before, so a chain is followed here. */
static int reason_not_to_send(const struct rd_pending_requests *pending, bool connected)
{
    const struct rd_pending_entry *entry = entry_at(pending, pending->sent);

    if (pending->last_status && entry->request.flags & RD_REQUEST_CHAIN)
        return RINGD_E_CANCELLED;
    if (!connected)
        return RINGD_E_UNAVAILABLE;
    return has_expired(entry, pending->sent_ns) ? RINGD_E_EXPIRED : RINGD_OK;
}

/* Returns the batch's bytes. It stops short of an expired request, which is answered in turn. */
static size_t measure_batch(struct rd_pending_requests *pending)
{
    uint32_t waiting = pending->submitted - pending->sent, frames = 0;
    size_t bytes = 0, reply_bytes = 0;

    for (; frames < waiting && frames < BATCH_FRAMES; frames++) {
        const struct rd_pending_entry *entry = entry_at(pending, pending->sent + frames);
        size_t grown = bytes + RD_HEADER_BYTES + entry->len;

        reply_bytes += REPLY_ALLOWANCE +
                       rd_reply_limit(&pending->limits->messages[entry->request.type], entry->len);
        if (frames && (grown > pending->batch_bytes || reply_bytes > pending->batch_reply_bytes ||
                       has_expired(entry, pending->sent_ns)))
            break;
        bytes = grown;
    }
    pending->planned = frames;
    return bytes;
}

static bool has_room_in_flight(const struct rd_pending_requests *pending)
{
    return !pending->ordered && pending->started - pending->finished < pending->max_in_flight &&
           pending->submitted - pending->sent >= OVERLAP_FRAMES;
}

size_t rd_pending_plan(struct rd_pending_requests *pending, bool connected)
{
    bool alone = pending->finished == pending->started;

    if (!(alone || has_room_in_flight(pending)) || pending->untaken_bytes >= RD_HELD_BYTES)
        return 0;

    while (pending->sent != pending->submitted) {
        int status;

        pending->sent_ns = rd_now_ns();
        if (!(status = reason_not_to_send(pending, connected)))
            return measure_batch(pending);
        if (!alone) /* its answer has to wait for those before it */
            break;
        rd_pending_refuse(pending, status);
    }
    return 0;
}

uint32_t rd_pending_pack(struct rd_pending_requests *pending, void *batch)
{
    char *out = batch;
    uint32_t id = pending->started++ % pending->max_in_flight;
    const struct rd_queue_limits *limits = pending->limits;
    struct rd_request_header header = {
        .raw = true, .schema = limits->schema, .priority = limits->priority};

    pending->in_flight[id] = (struct rd_sent_batch){pending->sent, pending->sent + pending->planned,
                                                    pending->sent_ns, .awaited = true};
    memcpy(header.kernel, limits->kernel, sizeof header.kernel);
    for (uint32_t i = 0; i < pending->planned; i++) {
        const struct rd_pending_entry *entry = entry_at(pending, pending->sent);
        const struct rd_lane_request *request = &entry->request;

        header.len = entry->len;
        header.type = request->type;
        header.id = pending->sent;
        header.key = request->key;
        header.has_key = limits->messages[request->type].keyed;
        header.profile = request->flags & RD_REQUEST_PROFILE;
        header.barrier = request->flags & RD_REQUEST_BARRIER;
        header.chain = request->flags & RD_REQUEST_CHAIN;
        header.timeout_us =
            request->deadline_ns ? (request->deadline_ns - pending->sent_ns) / RD_US : 0;
        if (rd_is_finite(pending->reply_timeout_us) &&
            (!header.timeout_us || header.timeout_us > pending->reply_timeout_us))
            header.timeout_us = pending->reply_timeout_us;
        rd_frame_write_request(out, &header);
        memcpy(out + RD_HEADER_BYTES, entry->data, entry->len);
        out += RD_HEADER_BYTES + entry->len;
        mark_next_sent(pending);
    }
    return id;
}

static struct rd_sent_batch *find_awaited(struct rd_pending_requests *pending, uint32_t id)
{
    return id < RD_MAX_IN_FLIGHT && pending->in_flight[id].awaited ? &pending->in_flight[id] : NULL;
}

static void set_failure(struct rd_pending_entry *entry, const struct rd_error *err)
{
    set_outcome(entry, err->status, *err->text ? err->text : NULL, (uint32_t)strlen(err->text) + 1);
}

/* Fails a batch's requests from number `seq` on, and answers all that no older batch holds up. */
static void finish(struct rd_pending_requests *pending, struct rd_sent_batch *sent, uint32_t seq,
                   const struct rd_error *err)
{
    for (; seq != sent->end; seq++)
        set_failure(entry_at(pending, seq), err);
    sent->awaited = false;

    for (; pending->finished != pending->started; pending->finished++) {
        const struct rd_sent_batch *oldest =
            &pending->in_flight[pending->finished % pending->max_in_flight];

        if (oldest->awaited)
            break;
        while (pending->answered != oldest->end)
            answer_next(pending);
    }
}

void rd_pending_fail(struct rd_pending_requests *pending, uint32_t id, const struct rd_error *err)
{
    struct rd_sent_batch *sent = find_awaited(pending, id);

    if (sent)
        finish(pending, sent, sent->first, err);
}

int rd_pending_unpack(struct rd_pending_requests *pending, uint32_t id, const void *replies,
                      size_t len)
{
    struct rd_sent_batch *sent = find_awaited(pending, id);
    struct rd_batch batch = rd_batch_of(replies, len);
    struct rd_error err = {0};
    uint32_t seq;

    if (!sent)
        return RINGD_OK;
    for (seq = sent->first; seq != sent->end && !batch.done; seq++) {
        struct rd_pending_entry *entry = entry_at(pending, seq);
        struct rd_reply_header header;
        const void *payload;

        err.status = RINGD_OK;
        if (rd_batch_next_reply(&batch, &header, &payload, &err) ||
            (!header.status && header.id != seq)) {
            err.status = RINGD_OK;
            break;
        }
        if (header.has_profile) {
            entry->started_ns = sent->sent_ns + header.queue_ns;
            entry->run_ns = header.run_ns;
        }
        if (header.has_state) {
            entry->epoch = header.epoch;
            entry->writes = header.writes;
        }
        if (header.status) {
            rd_frame_read_error(&header, payload, &err);
            set_failure(entry, &err);
        } else {
            set_outcome(entry, RINGD_OK, payload, header.len);
        }
    }
    /* The broker may refuse the rest of a batch with one error. Any other gap is malformed. */
    if (seq != sent->end && err.status >= 0)
        rd_fail(&err, RINGD_E_DISCONNECTED,
                "the daemon's answer is malformed; the outcome is unknown");
    finish(pending, sent, seq, &err);
    return entry_at(pending, sent->end - 1)->status;
}

bool rd_pending_take(struct rd_pending_requests *pending, struct rd_lane_reply *reply)
{
    const struct rd_pending_entry *entry;

    if (pending->taken == pending->answered)
        return false;
    entry = entry_at(pending, pending->taken);
    *reply = (struct rd_lane_reply){
        .seq = pending->taken++,
        .status = entry->status,
        .data = entry->data,
        .len = entry->len,
        .started_ns = entry->started_ns,
        .run_ns = entry->run_ns,
        .epoch = entry->epoch,
        .writes = entry->writes,
    };
    pending->untaken_bytes -= entry->len;
    return true;
}
