/*
 * An `infer` as frames: one for each row, and for a sequence that starts or ends, a `reset` before
 * or after them. Any thread.
 */
#include "daemon/broker/net/api/infer.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"

/* Triton's priorities run from 1, the highest. This one is the kernel's own. */
#define DEFAULT_PRIORITY_LEVEL 2

/* ---- Parameters ---- */

int rd_refuse_extension(const char *name, struct rd_error *err)
{
    return rd_fail(err, RINGD_E_UNSUPPORTED, "ringd does not have the '%s' extension", name);
}

int rd_refuse_parameter(const char *name, struct rd_error *err)
{
    char shown[RD_VALUE_TEXT];

    rd_refuse_extension(rd_starts_with(name, "shared_memory_") ? "shared_memory"
                        : strcmp(name, "classification") == 0  ? "classification"
                                                               : "parameters",
                        err);
    return rd_error_prefix(err, "the parameter '%s' is not known: ",
                           rd_printable(shown, sizeof shown, name, strlen(name)));
}

static int mistyped(const char *name, const char *wanted, const msgpack_object *value,
                    struct rd_error *err)
{
    char text[RD_VALUE_TEXT];

    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the parameter '%s' must be %s, not %s", name, wanted,
                   rd_value_describe(value, text));
}

static int read_number(const char *name, const msgpack_object *value, uint64_t *number,
                       struct rd_error *err)
{
    return rd_value_unsigned(value, UINT64_MAX, number) && !rd_value_is_inexact(value)
               ? 0
               : mistyped(name, "an integer from 0 up", value, err);
}

static int read_flag(const char *name, const msgpack_object *value, bool *flag,
                     struct rd_error *err)
{
    return rd_value_bool(value, flag) ? 0 : mistyped(name, "true or false", value, err);
}

int rd_infer_parameter(struct rd_infer_request *request, const char *name,
                       const msgpack_object *value, struct rd_error *err)
{
    const char *text;
    size_t len;

    if (strcmp(name, "binary_data_output") == 0)
        return read_flag(name, value, &request->binary_output, err);
    if (strcmp(name, "sequence_id") == 0) {
        if (!rd_value_bytes(value, &text, &len))
            return read_number(name, value, &request->sequence_id, err);
        request->sequence_id = len ? XXH3_64bits(text, len) : 0;
        return 0;
    }
    if (strcmp(name, "sequence_start") == 0)
        return read_flag(name, value, &request->sequence_start, err);
    if (strcmp(name, "sequence_end") == 0)
        return read_flag(name, value, &request->sequence_end, err);
    if (strcmp(name, "priority") == 0)
        return read_number(name, value, &request->priority, err);
    if (strcmp(name, "timeout") == 0)
        return read_number(name, value, &request->timeout_us, err);
    /* Every request has one response, which is final, so there is never need of an empty one. */
    if (strcmp(name, "triton_enable_empty_final_response") == 0)
        return read_flag(name, value, &(bool){false}, err);
    return rd_refuse_parameter(name, err);
}

/* ---- Frames ---- */

static struct rd_request_header default_header(const struct rd_description *kernel,
                                               unsigned message)
{
    struct rd_request_header header = {
        .type = message, .schema = kernel->schema->hash, .priority = kernel->queue.priority};

    memccpy(header.kernel, kernel->id, '\0', sizeof header.kernel - 1);
    return header;
}

/* The index of the keyed message `reset`, with no fields, that drops a key's state; or below 0. */
static int find_reset(const struct rd_description *kernel)
{
    int index = rd_schema_find(kernel->schema, "reset");

    return index >= 0 && kernel->messages[index].access == RD_ACCESS_KEYED &&
                   !kernel->schema->messages[index].request->count
               ? index
               : -1;
}

static void append_reset(struct rd_buffer *frames, struct rd_request_header header, int reset)
{
    header.type = (uint32_t)reset;
    rd_frame_end_request(frames, rd_frame_begin(frames), &header);
}

static int append_frames(struct rd_infer_result *result, const struct rd_infer_request *request,
                         const struct rd_description *kernel, unsigned message,
                         struct rd_inputs *inputs, struct rd_buffer *frames, struct rd_error *err)
{
    struct rd_request_header header = default_header(kernel, message);
    bool keyed = kernel->messages[message].access == RD_ACCESS_KEYED;
    int reset = keyed ? find_reset(kernel) : -1;

    if (!request->sequence_id && (keyed || request->sequence_start || request->sequence_end))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "%s, so the request needs a sequence_id, other than 0",
                       keyed ? "it is keyed" : "a sequence starts or ends");
    header.key = request->sequence_id;
    header.has_key = request->sequence_id != 0;
    header.timeout_us = request->timeout_us;
    if (request->priority) {
        int level = (int)MIN(request->priority, UINT16_MAX);

        header.priority =
            MAX(INT8_MIN, MIN(INT8_MAX, header.priority + DEFAULT_PRIORITY_LEVEL - level));
    }

    /* Writes are chained, so that none runs after one that has failed. */
    result->changes_state = kernel->messages[message].access != RD_ACCESS_READ;
    result->resets_first = reset >= 0 && request->sequence_start;
    header.chain = result->changes_state;
    if (result->resets_first)
        append_reset(frames, header, reset);
    for (uint64_t row = 0; row < inputs->rows; row++) {
        size_t start = rd_frame_begin(frames);

        if (rd_inputs_pack_row(inputs, frames, err))
            return err->status;
        rd_frame_end_request(frames, start, &header);
    }
    header.timeout_us = 0; /* the rows have run, so their sequence must end */
    if (reset >= 0 && request->sequence_end)
        append_reset(frames, header, reset);
    return rd_buffer_check(frames, err);
}

static int prepare_result(struct rd_infer_result *result, const struct rd_infer_request *request,
                          struct rd_callee callee, struct rd_error *err)
{
    if (rd_outputs_open(&result->outputs, callee, result->batched ? result->rows : 0,
                        &result->scratch, err))
        return err->status;
    for (size_t i = 0; i < request->output_count; i++) {
        const struct rd_wanted_output *each = &request->outputs[i];
        bool binary = each->form ? each->form == RD_FORM_BINARY : request->binary_output;

        if (rd_outputs_want(&result->outputs, each->name, binary, err))
            return err->status;
    }
    return request->output_count
               ? 0
               : rd_outputs_want(&result->outputs, NULL, request->binary_output, err);
}

int rd_infer_begin(struct rd_infer_result *result, const struct rd_infer_request *request,
                   const struct rd_description *kernel, unsigned message, uint32_t max_frames,
                   struct rd_buffer *frames, struct rd_error *err)
{
    struct rd_callee callee = {kernel, message};
    uint32_t resets = request->sequence_start + request->sequence_end;
    struct rd_inputs inputs;

    if (rd_inputs_open(&inputs, callee, request->inputs, request->input_count, &result->scratch,
                       err))
        return err->status;
    if (inputs.rows + resets > max_frames)
        return rd_fail(err, RINGD_E_TOO_BIG,
                       "a batch of %" PRIu64 " is over %" PRIu32
                       " frames (limits.batch_frames); send it in parts",
                       inputs.rows, max_frames);
    result->rows = inputs.rows;
    result->batched = inputs.batched;
    if (prepare_result(result, request, callee, err))
        return err->status;
    return append_frames(result, request, kernel, message, &inputs, frames, err);
}

/* ---- Replies ---- */

int rd_next_reply(struct rd_batch *replies, const void **payload, size_t *len, struct rd_error *err)
{
    struct rd_reply_header header;

    if (replies->done || rd_batch_next_reply(replies, &header, payload, err))
        return rd_fail(err, RINGD_E_DISCONNECTED, "%s", rd_status_text(RINGD_E_DISCONNECTED));
    *len = header.len;
    return header.status ? rd_frame_read_error(&header, *payload, err) : 0;
}

int rd_infer_end(struct rd_infer_result *result, const struct rd_buffer *replies,
                 struct rd_error *err)
{
    struct rd_batch batch = rd_batch_of(replies->data, replies->len);
    const void *payload = NULL;
    size_t len = 0;

    if (result->resets_first && rd_next_reply(&batch, &payload, &len, err))
        return err->status;
    for (uint64_t row = 0; row < result->rows; row++) {
        if (!rd_next_reply(&batch, &payload, &len, err)) {
            if (rd_outputs_add_row(&result->outputs, payload, len, err))
                return rd_error_prefix(err, "it ran, but ");
            continue;
        }
        if (!row || !result->changes_state)
            return result->batched ? rd_error_prefix(err, "row %" PRIu64 ": ", row) : err->status;
        /* No status that invites a retry of the whole may stand for this. */
        err->status = RINGD_E_UNDELIVERED;
        return rd_error_prefix(err,
                               "the rows before row %" PRIu64 " ran, and none after it: ", row);
    }
    if (batch.done || !rd_next_reply(&batch, &payload, &len, err))
        return 0;
    err->status = RINGD_E_UNDELIVERED;
    return rd_error_prefix(err, "it ran, but its sequence did not end: ");
}

void rd_infer_free(struct rd_infer_result *result)
{
    rd_outputs_free(&result->outputs);
    rd_scratch_free(&result->scratch);
}
