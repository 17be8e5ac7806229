/*
 * An `infer` against a random schema, whose kernel sends each request back. The first byte says
 * what the input is, and the second chooses the message.
 */
#include "daemon/broker/net/grpc/messages.h"
#include "daemon/broker/net/http/json.h"
#include "daemon/broker/net/http/routes.h"
#include "proto/schema/codec.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/random_schema.h"

#define SCHEMAS 32
#define LIMIT (1 << 20)

enum input {
    JSON,
    PROTOBUF,
    PATH,
    DAMAGE, /* to the JSON of a random value */
    INPUTS,
};

static struct rd_description kernel = {.id = "k"};
static uint8_t packed[LIMIT];

static unsigned choose_message(uint8_t choice)
{
    static struct rd_schema *schemas[SCHEMAS];
    struct rd_schema **schema = &schemas[choice % SCHEMAS];
    unsigned message;

    if (!*schema)
        *schema = random_schema(choice % SCHEMAS);
    kernel.schema = *schema;
    message = choice / SCHEMAS % (*schema)->message_count;
    (*schema)->messages[message].reply = (*schema)->messages[message].request;
    return message;
}

/* As the broker and the kernel would. */
static void echo(const struct rd_type *type, const struct rd_buffer *frames,
                 struct rd_buffer *replies)
{
    for (struct rd_batch batch = rd_batch_of(frames->data, frames->len); !batch.done;) {
        struct rd_request_header header;
        const void *payload;
        struct rd_error err;
        size_t len, start;

        REQUIRE(!rd_batch_next_request(&batch, &header, &payload, &err));
        if (rd_codec_to_struct(type, payload, header.len, packed, LIMIT, &len, &err)) {
            rd_frame_append_error(replies, &(struct rd_reply_header){0}, err.status, err.text);
            continue;
        }
        start = rd_frame_begin(replies);
        rd_buffer_append(replies, packed, len);
        rd_frame_end_reply(replies, start, &(struct rd_reply_header){.raw = true});
    }
}

/* Appends the HTTP response, unless it is refused. */
static int serve(const struct rd_infer_request *request, unsigned message, struct rd_buffer *out,
                 struct rd_error *err)
{
    struct rd_buffer frames = {0}, replies = {0}, protobuf = {0};
    struct rd_infer_result result = {0};
    int status = rd_infer_begin(&result, request, &kernel, message, 64, &frames, err);

    if (!status) {
        echo(kernel.schema->messages[message].request, &frames, &replies);
        status = rd_infer_end(&result, &replies, err);
    }
    rd_grpc_write_streamed(&result, "k", "1", status ? err->text : NULL, &protobuf);
    if (!status)
        status = rd_infer_write_json(&result, "k", "1", out, &(size_t){0}, err);
    rd_infer_free(&result);
    rd_buffer_free(&frames);
    rd_buffer_free(&replies);
    rd_buffer_free(&protobuf);
    return status;
}

/* Any binary tensors follow `json_len` bytes. */
static int serve_json(const uint8_t *body, size_t json_len, size_t len, unsigned message,
                      struct rd_buffer *out, struct rd_error *err)
{
    struct rd_infer_request request = {0};
    struct rd_scratch scratch = {0};
    int status = rd_infer_read_json(&request, body, json_len, len, &scratch, err);

    request.binary_output |= json_len < len;
    if (!status)
        status = serve(&request, message, out, err);
    rd_scratch_free(&scratch);
    return status;
}

static int serve_protobuf(const uint8_t *data, size_t size, unsigned message, struct rd_buffer *out,
                          struct rd_error *err)
{
    struct rd_infer_request request = {0};
    struct rd_scratch scratch = {0};
    int status =
        rd_grpc_read_infer(&request, &(struct rd_report_query){0}, data, size, &scratch, err);

    if (!status)
        status = serve(&request, message, out, err);
    rd_scratch_free(&scratch);
    return status;
}

/* A random value as a response, with binary tensors. Gives 0 if no tensors can hold it. */
static size_t write_random(unsigned message, uint64_t seed, struct rd_buffer *out)
{
    const struct rd_type *type = kernel.schema->messages[message].request;
    struct rd_infer_result result = {0};
    struct rd_buffer value = {0};
    size_t len, json_len = 0;
    struct rd_error err;

    random_value(type, seed, &value);
    if (!rd_codec_to_struct(type, value.data, value.len, packed, LIMIT, &len, &err) &&
        !rd_outputs_open(&result.outputs, (struct rd_callee){&kernel, message}, 0, &result.scratch,
                         &err) &&
        !rd_outputs_want(&result.outputs, NULL, true, &err) &&
        !rd_outputs_add_row(&result.outputs, packed, len, &err))
        REQUIRE(!rd_infer_write_json(&result, "k", "1", out, &json_len, &err));
    rd_infer_free(&result);
    rd_buffer_free(&value);
    return json_len;
}

/* A response whose "outputs" are renamed "inputs" is a request, and is answered by that response.
 */
static int serve_damaged(const uint8_t *data, size_t size, unsigned message, struct rd_buffer *out,
                         struct rd_error *err)
{
    struct rd_buffer response = {0}, request = {0};
    size_t json_len = write_random(message, *data, &response);
    int status = 0;

    if (json_len && json_len < response.len) {
        rd_buffer_append(&request, response.data, response.len);
        memcpy(memmem(request.data, json_len, "\"outputs", 8), " \"inputs", 8);
        REQUIRE(!serve_json(request.data, json_len, request.len, message, out, err));
        REQUIRE(out->len == response.len && memcmp(out->data, response.data, json_len) == 0);
        for (size_t i = 1; i + 2 < size && i < 13; i += 3)
            request.data[(data[i] | (size_t)data[i + 1] << 8) % request.len] = data[i + 2];
        status = serve_json(request.data, json_len, request.len, message, out, err);
    }
    rd_buffer_free(&response);
    rd_buffer_free(&request);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;

    enum input input = data[0] % INPUTS;
    unsigned message = choose_message(data[1]);
    char *text = strndup((const char *)data + 2, size - 2);
    struct rd_buffer out = {0};
    struct rd_error err;

    data += 2;
    size -= 2;
    if (input == JSON       ? serve_json(data, strlen(text), size, message, &out, &err)
        : input == PROTOBUF ? serve_protobuf(data, size, message, &out, &err)
        : input == PATH     ? rd_http_route(&(struct rd_route_match){0}, text, &err)
                            : serve_damaged(data, size, message, &out, &err))
        require_explained(&err);
    rd_buffer_free(&out);
    free(text);
    return 0;
}
