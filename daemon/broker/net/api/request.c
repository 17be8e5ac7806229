/* The steps of a request to an HTTP or gRPC listener. Its client's thread, unless it says so. */
#include "daemon/broker/net/api/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

/* What conversion may add to a request before that is charged too. */
#define FREE_GROWTH_BYTES (64u << 10)
#define FIRST_INFLATED_BYTES (16u << 10)

static struct rd_callers *callers_of(const struct rd_api_request *request)
{
    return request->client->clients->callers;
}

/* ---- Room ---- */

static void give_room_back(struct rd_api_request *request)
{
    struct rd_requester *requester = &request->client->requester;

    if (request->extra_cost)
        rd_request_budget_give_back(&callers_of(request)->budget, requester, request->extra_cost);
    if (request->has_room)
        rd_request_budget_give_back(&callers_of(request)->budget, requester, request->cost);
    request->has_room = false;
    request->extra_cost = 0;
}

int rd_api_reserve(struct rd_api_request *request, uint64_t len, bool may_wait)
{
    struct rd_callers *callers = callers_of(request);
    struct rd_requester *requester = &request->client->requester;
    size_t bytes = sizeof *request + len;
    uint8_t *body;

    if (len > callers->max_message_bytes)
        return rd_fail(&request->error, RINGD_E_TOO_BIG,
                       "a request has at most %" PRIu32 " bytes (limits.message_bytes)",
                       callers->max_message_bytes);
    give_room_back(request);
    if (may_wait && callers->budget.started) {
        if (!rd_request_budget_take(&callers->budget, requester, bytes, &request->cost))
            return RINGD_E_AGAIN;
    } else if (!rd_request_budget_try(&callers->budget, requester, bytes, &request->cost)) {
        return rd_fail(&request->error, RINGD_E_LIMIT,
                       "there is no room for a request of %" PRIu64
                       " bytes now (limits.request_bytes); it never ran, so send it again",
                       len);
    }
    request->has_room = true;
    if (!(body = realloc(request->body, len + 1)))
        return rd_fail_memory(&request->error);
    request->body = body;
    request->room = len;
    return 0;
}

/* The result goes after the compressed bytes, so that the budget counts both. */
int rd_api_inflate(struct rd_api_request *request, size_t len)
{
    const size_t most = callers_of(request)->max_message_bytes;
    z_stream stream = {0};
    int result = inflateInit2(&stream, MAX_WBITS + 32); /* with gzip's header or zlib's */

    while (result == Z_OK) {
        size_t used = len + stream.total_out;

        if (used == request->room &&
            rd_api_reserve(request, MAX(used + 1, MIN(2 * used + FIRST_INFLATED_BYTES, most)),
                           false))
            break;
        stream.next_in = request->body + stream.total_in;
        stream.avail_in = (uInt)(len - stream.total_in);
        stream.next_out = request->body + used;
        stream.avail_out = (uInt)(request->room - used);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    if (result == Z_STREAM_END && stream.total_in == len)
        memmove(request->body, request->body + len, request->room = stream.total_out);
    else if (!request->error.status)
        rd_fail(&request->error, RINGD_E_BAD_PAYLOAD,
                "the request is not one whole gzip or deflate stream");
    inflateEnd(&stream);
    return request->error.status;
}

/* ---- Starting ---- */

/* Returns whether the request is to be served. */
static bool accept_request(struct rd_api_request *request)
{
    struct rd_callers *callers = callers_of(request);

    if (!callers->budget.started)
        rd_fail(&request->error, RINGD_E_UNAVAILABLE,
                "the daemon is starting; the request never ran");
    request->peer = request->client->peer;
    request->accepted = rd_callers_receive(callers, request->peer, request->room, &request->error);
    return request->accepted;
}

/* The loop's thread, and the next too. */
static void make_report(struct rd_task *task)
{
    struct rd_api_request *request = RD_OWNER(task, struct rd_api_request, task);

    request->report = rd_report(request->client->clients->admin, &request->client->who,
                                &request->query, &request->error);
    request->done(request);
}

static void sample_and_report(struct rd_task *task)
{
    struct rd_api_request *request = RD_OWNER(task, struct rd_api_request, task);

    task->run = make_report;
    rd_sampler_refresh(request->client->clients->admin->sampler, task);
}

void rd_api_report(struct rd_api_request *request, const struct rd_report_query *query)
{
    struct rd_scratch *scratch = &request->infer.scratch;

    request->kind = RD_API_REPORT;
    request->query = *query;
    request->query.model = rd_scratch_text(scratch, query->model, strlen(query->model));
    request->query.version = rd_scratch_text(scratch, query->version, strlen(query->version));
    if (!request->query.model || !request->query.version)
        rd_fail_memory(&request->error);
    /* A probe must be answered while the daemon starts and stops, and when it is full. */
    if (!rd_report_is_probe(query->kind))
        accept_request(request);
    request->task.run = query->kind == RD_REPORT_STATISTICS ? sample_and_report : make_report;
    if (request->error.status)
        request->done(request);
    else
        rd_post(callers_of(request)->batches->loop, &request->task);
}

/* Any thread. */
static void on_replies(struct rd_call_batch *batch)
{
    struct rd_api_request *request = RD_OWNER(batch, struct rd_api_request, batch);

    request->done(request);
}

/* Runs the frames, unless the request has been refused. */
static void run(struct rd_api_request *request, const char *kernel)
{
    struct rd_call_batches *batches = callers_of(request)->batches;
    size_t len = request->frames.len;

    free(request->body);
    request->body = NULL;
    if (!request->error.status && len > request->room + FREE_GROWTH_BYTES &&
        !rd_account_take(request->client->requester.account, RD_REQUEST_BYTES, len - request->room,
                         &request->error))
        request->extra_cost = len - request->room;
    if (request->error.status) {
        rd_counters_add_answer(&batches->registry->counter_table, kernel, request->error.status);
        rd_peer_count_frames(request->peer, 1, 1, 0, NULL);
        request->done(request);
        return;
    }
    request->batch.batches = batches;
    request->batch.peer = request->peer;
    request->batch.finished = on_replies;
    request->batch.frame.wants_packed_reply = request->kind == RD_API_INFER;
    rd_call_batch_start(&request->batch, request->frames.data, len);
}

void rd_api_infer(struct rd_api_request *request, const char *model, const char *version,
                  const struct rd_infer_request *infer)
{
    const struct rd_admin *admin = request->client->clients->admin;
    struct rd_api_model *found = &request->model;
    struct rd_error *err = &request->error;

    request->kind = RD_API_INFER;
    if (infer->id && *infer->id &&
        !(request->infer.id =
              rd_scratch_text(&request->infer.scratch, infer->id, strlen(infer->id))))
        rd_fail_memory(err);
    if (accept_request(request) &&
        !rd_api_model_find(found, admin, &request->client->who, model, version, err) &&
        rd_infer_begin(&request->infer, infer, &found->kernel->description, found->message,
                       callers_of(request)->batches->batch_frames, &request->frames, err))
        rd_error_prefix(err, "%s: ", found->name);
    run(request, found->kernel ? found->kernel->plan.id : model);
}

/* A frame always has a priority, so the kernel's own is put there. Any failure is the batch's. */
static int32_t default_priority(struct rd_registry *registry, const char *id)
{
    struct rd_error ignored;
    struct rd_version *kernel = rd_registry_ref(registry, id, &ignored);
    int32_t priority = kernel ? kernel->description.queue.priority : 0;

    if (kernel)
        rd_version_unref(kernel);
    return priority;
}

void rd_api_call(struct rd_api_request *request, struct rd_request_header header,
                 const struct rd_buffer *payload)
{
    request->kind = RD_API_CALL;
    if (accept_request(request)) {
        size_t start = rd_frame_begin(&request->frames);

        if (!header.has_priority)
            header.priority =
                default_priority(callers_of(request)->batches->registry, header.kernel);
        rd_buffer_append(&request->frames, payload->data, payload->len);
        rd_frame_end_request(&request->frames, start, &header);
        rd_buffer_check(&request->frames, &request->error);
    }
    run(request, header.kernel);
}

/* ---- Ending ---- */

int rd_api_finish(struct rd_api_request *request)
{
    const struct rd_buffer *replies = &request->batch.replies;
    struct rd_batch batch = rd_batch_of(replies->data, replies->len);
    struct rd_error *err = &request->error;

    rd_buffer_free(&request->frames);
    if (err->status || request->kind == RD_API_REPORT || rd_buffer_check(replies, err))
        return err->status;
    if (request->kind == RD_API_INFER)
        return rd_infer_end(&request->infer, replies, err);
    return rd_next_reply(&batch, &request->reply, &request->reply_len, err);
}

static void free_result(struct rd_api_request *request)
{
    free(request->body);
    rd_buffer_free(&request->batch.replies);
    rd_infer_free(&request->infer);
    json_object_put(request->report);
    rd_api_model_release(&request->model);
    give_room_back(request);
    request->body = NULL;
    request->report = NULL;
}

bool rd_api_answer(struct rd_api_request *request, size_t response_bytes)
{
    struct rd_callers *callers = callers_of(request);
    bool stays_open = !request->peer || rd_peer_reply(request->peer, request->room, response_bytes);

    free_result(request);
    request->answered = true;
    request->response_bytes = response_bytes;
    callers->unsent++;
    callers->running -= request->accepted;
    return stays_open;
}

void rd_api_free(struct rd_api_request *request)
{
    if (!request->answered) {
        free_result(request);
        return;
    }
    if (request->peer)
        rd_peer_sent(request->peer, request->response_bytes);
    callers_of(request)->unsent--;
}

/* Clients retry 429, 503 and UNAVAILABLE, so those are kept for requests that had no effect. */
struct rd_api_codes rd_api_codes_of(int status)
{
    enum {
        UNKNOWN = 2,
        INVALID_ARGUMENT = 3,
        DEADLINE_EXCEEDED = 4,
        NOT_FOUND = 5,
        PERMISSION_DENIED = 7,
        RESOURCE_EXHAUSTED = 8,
        UNIMPLEMENTED = 12,
        INTERNAL = 13,
        UNAVAILABLE = 14,
    };

    switch (status > 0 ? RINGD_E_INVALID : status) {
    case RINGD_OK:
        return (struct rd_api_codes){200, 0};
    case RINGD_E_BAD_FRAME:
    case RINGD_E_BAD_PAYLOAD:
    case RINGD_E_INVALID:
        return (struct rd_api_codes){400, INVALID_ARGUMENT};
    case RINGD_E_DENIED:
        return (struct rd_api_codes){403, PERMISSION_DENIED};
    case RINGD_E_UNKNOWN_KERNEL:
    case RINGD_E_UNKNOWN_TYPE:
        return (struct rd_api_codes){404, NOT_FOUND};
    case RINGD_E_TOO_BIG:
        return (struct rd_api_codes){413, RESOURCE_EXHAUSTED};
    case RINGD_E_FULL:
    case RINGD_E_BUSY:
    case RINGD_E_LIMIT:
    case RINGD_E_TABLE_FULL:
        return (struct rd_api_codes){429, RESOURCE_EXHAUSTED};
    case RINGD_E_UNSUPPORTED:
        return (struct rd_api_codes){501, UNIMPLEMENTED};
    case RINGD_E_SCHEMA:
    case RINGD_E_UNAVAILABLE:
    case RINGD_E_QUARANTINED:
    case RINGD_E_UNFILLED:
    case RINGD_E_UNDONE:
    case RINGD_E_DISK:
        return (struct rd_api_codes){503, UNAVAILABLE};
    case RINGD_E_EXPIRED:
        return (struct rd_api_codes){504, DEADLINE_EXCEEDED};
    case RINGD_E_INTERRUPTED:
    case RINGD_E_DISCONNECTED:
        return (struct rd_api_codes){500, UNKNOWN};
    default:
        return (struct rd_api_codes){500, INTERNAL};
    }
}
