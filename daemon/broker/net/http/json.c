/*
 * Reads and writes the bodies of an `infer`. The JSON is read by way of MessagePack, and its
 * numbers are converted as a payload's are. Any thread.
 */
#include "daemon/broker/net/http/json.h"

#include <inttypes.h>
#include <string.h>

#include "proto/base/json.h"
#include "proto/base/json_write.h"
#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"
#include "proto/schema/scalar.h"

/* ---- Reading ---- */

struct reading {
    struct rd_reader json;
    const uint8_t *binary; /* what no input has taken yet */
    size_t binary_left;
    struct rd_scratch *scratch;
    struct rd_error *err;
};

/* What an input's object holds besides, since its members come in any order. */
struct input_parts {
    struct rd_input *input;
    struct rd_reader data; /* zeros if it has none */
    bool is_binary;
    uint64_t binary_size;
};

/* Reads the value of the member `key`, which is next. */
typedef int member_reader(struct reading *r, const char *key, void *target);

static int unexpected(struct reading *r, const char *what, const char *wanted,
                      const msgpack_object *value)
{
    char text[RD_VALUE_TEXT];

    rd_fail(r->err, RINGD_E_BAD_PAYLOAD, "%s must be %s, not %s", what, wanted,
            rd_value_describe(value, text));
    return RINGD_E_BAD_PAYLOAD;
}

/* The MessagePack is our own, so reading it cannot fail. */
static msgpack_object next(struct reading *r)
{
    msgpack_object value;

    rd_reader_next(&r->json, &value, r->err);
    return value;
}

static int skip(struct reading *r)
{
    msgpack_object value = next(r);

    return rd_reader_skip(&r->json, &value, r->err);
}

static int read_text(struct reading *r, const char *what, const char **text)
{
    msgpack_object value = next(r);

    if (value.type != MSGPACK_OBJECT_STR || memchr(value.via.str.ptr, 0, value.via.str.size))
        return unexpected(r, what, "a string", &value);
    *text = rd_scratch_text(r->scratch, value.via.str.ptr, value.via.str.size);
    return *text ? 0 : rd_fail_memory(r->err);
}

static int read_unsigned(struct reading *r, const char *what, uint64_t *number)
{
    msgpack_object value = next(r);

    return rd_value_unsigned(&value, INT64_MAX, number)
               ? 0
               : unexpected(r, what, "an integer from 0 up", &value);
}

/* A null member is an absent one. */
static int read_object(struct reading *r, const char *what, member_reader *read, void *target)
{
    msgpack_object value = next(r);

    if (value.type != MSGPACK_OBJECT_MAP)
        return unexpected(r, what, "an object", &value);
    for (uint32_t left = value.via.map.size; left; left--) {
        msgpack_object key = next(r);
        struct rd_reader member = r->json;
        char name[RD_VALUE_TEXT];
        const char *text = "";
        size_t len = 0;

        if (next(r).type == MSGPACK_OBJECT_NIL)
            continue;
        r->json = member;
        rd_value_bytes(&key, &text, &len);
        if (read(r, rd_printable(name, sizeof name, text, len), target))
            return r->err->status;
    }
    return 0;
}

/* Opens an array, and returns zeroed room for its items, or NULL. `earlier` is that of a repeat. */
static void *open_array(struct reading *r, const char *what, const void *earlier, size_t most,
                        size_t item_size, size_t *count)
{
    msgpack_object value = next(r);
    void *items = NULL;

    if (earlier)
        rd_fail(r->err, RINGD_E_BAD_PAYLOAD, "%s is given twice", what);
    else if (value.type != MSGPACK_OBJECT_ARRAY)
        unexpected(r, what, "an array", &value);
    else if ((*count = value.via.array.size) > most)
        rd_fail(r->err, RINGD_E_BAD_PAYLOAD, "%s has more than %zu items", what, most);
    else if (!(items = rd_scratch_alloc(r->scratch, *count, item_size)))
        rd_fail_memory(r->err);
    return items;
}

static int store_element(struct reading *r, const struct rd_type *element,
                         const msgpack_object *value, uint8_t *out, size_t *len)
{
    const char *bytes;
    size_t count;

    if (element->size) {
        if (out && rd_input_store(element, *len / element->size, value, out, r->err))
            return r->err->status;
        *len += element->size;
        return 0;
    }
    if (!rd_value_bytes(value, &bytes, &count))
        return unexpected(r, "an element of BYTES", "a string", value);
    if (out)
        memcpy(mempcpy(out + *len, &(uint32_t){(uint32_t)count}, sizeof(uint32_t)), bytes, count);
    *len += sizeof(uint32_t) + count;
    return 0;
}

/* Stores the elements of `data`, however they nest. Without `out` it only measures them. */
static int flatten(struct reading *r, struct rd_reader data, const struct rd_type *element,
                   uint8_t *out, size_t *len)
{
    *len = 0;
    for (uint64_t pending = 1; pending; pending--) {
        msgpack_object value;

        rd_reader_next(&data, &value, r->err);
        if (value.type == MSGPACK_OBJECT_ARRAY)
            pending += value.via.array.size;
        else if (value.type == MSGPACK_OBJECT_MAP)
            return unexpected(r, "'data'", "an array of values", &value);
        else if (store_element(r, element, &value, out, len))
            return r->err->status;
    }
    return 0;
}

static int take_data(struct reading *r, const struct input_parts *parts)
{
    struct rd_input *input = parts->input;
    uint8_t *room;

    if (!input->datatype || !input->shape)
        return rd_fail(r->err, RINGD_E_BAD_PAYLOAD, "it has no '%s'",
                       input->datatype ? "shape" : "datatype");
    if (parts->is_binary == (parts->data.next != NULL))
        return rd_fail(r->err, RINGD_E_BAD_PAYLOAD,
                       "it needs either 'data' or the parameter binary_data_size");
    if (parts->binary_size > r->binary_left)
        return rd_fail(r->err, RINGD_E_BAD_PAYLOAD,
                       "its binary_data_size is %" PRIu64 ", but only %zu bytes are left after the "
                       "JSON, whose length is Inference-Header-Content-Length",
                       parts->binary_size, r->binary_left);
    if (parts->is_binary) {
        input->data = r->binary;
        input->len = parts->binary_size;
        r->binary += input->len;
        r->binary_left -= input->len;
        return 0;
    }
    if (flatten(r, parts->data, &input->datatype->element, NULL, &input->len))
        return r->err->status;
    if (!(input->data = room = rd_scratch_alloc(r->scratch, input->len, 1)))
        return rd_fail_memory(r->err);
    return flatten(r, parts->data, &input->datatype->element, room, &input->len);
}

static int read_input_parameter(struct reading *r, const char *key, void *target)
{
    struct input_parts *parts = target;

    if (strcmp(key, "binary_data_size") != 0)
        return rd_refuse_parameter(key, r->err);
    parts->is_binary = true;
    return read_unsigned(r, key, &parts->binary_size);
}

static int read_shape(struct reading *r, struct rd_input *input)
{
    uint64_t *shape =
        open_array(r, "'shape'", input->shape, RD_API_MAX_RANK, sizeof *shape, &input->rank);

    if (!(input->shape = (int64_t *)shape))
        return r->err->status;
    for (size_t axis = 0; axis < input->rank; axis++)
        if (read_unsigned(r, "an axis of 'shape'", &shape[axis]))
            return r->err->status;
    return 0;
}

static int read_input_member(struct reading *r, const char *key, void *target)
{
    struct input_parts *parts = target;
    struct rd_input *input = parts->input;
    const char *datatype;

    if (strcmp(key, "name") == 0)
        return read_text(r, "an input's 'name'", &input->name);
    if (strcmp(key, "shape") == 0)
        return read_shape(r, input);
    if (strcmp(key, "datatype") == 0)
        return read_text(r, "'datatype'", &datatype) ||
               !(input->datatype = rd_datatype_find(datatype, r->err));
    if (strcmp(key, "parameters") == 0)
        return read_object(r, "'parameters'", read_input_parameter, parts);
    if (strcmp(key, "data") == 0)
        parts->data = r->json;
    return skip(r);
}

static int read_inputs(struct reading *r, struct rd_infer_request *request)
{
    request->inputs = open_array(r, "'inputs'", request->inputs, RD_API_MAX_TENSORS,
                                 sizeof *request->inputs, &request->input_count);
    for (size_t i = 0; request->inputs && i < request->input_count; i++) {
        struct rd_input *input = &request->inputs[i];
        struct input_parts parts = {.input = input};

        if (read_object(r, "an input", read_input_member, &parts))
            return input->name ? rd_input_blame(input, r->err) : r->err->status;
        if (!input->name)
            return rd_fail(r->err, RINGD_E_BAD_PAYLOAD, "input %zu has no 'name'", i);
        if (take_data(r, &parts))
            return rd_input_blame(input, r->err);
    }
    return request->inputs ? 0 : r->err->status;
}

static int read_output_parameter(struct reading *r, const char *key, void *target)
{
    struct rd_wanted_output *output = target;
    msgpack_object value = next(r);
    bool binary;

    if (strcmp(key, "binary_data") != 0)
        return rd_refuse_parameter(key, r->err);
    if (!rd_value_bool(&value, &binary))
        return unexpected(r, key, "true or false", &value);
    output->form = binary ? RD_FORM_BINARY : RD_FORM_JSON;
    return 0;
}

static int read_output_member(struct reading *r, const char *key, void *target)
{
    struct rd_wanted_output *output = target;

    if (strcmp(key, "name") == 0)
        return read_text(r, "an output's 'name'", &output->name);
    if (strcmp(key, "parameters") == 0)
        return read_object(r, "'parameters'", read_output_parameter, output);
    return skip(r);
}

static int read_outputs(struct reading *r, struct rd_infer_request *request)
{
    request->outputs = open_array(r, "'outputs'", request->outputs, RD_API_MAX_TENSORS,
                                  sizeof *request->outputs, &request->output_count);
    for (size_t i = 0; request->outputs && i < request->output_count; i++) {
        if (read_object(r, "an output", read_output_member, &request->outputs[i]))
            return r->err->status;
        if (!request->outputs[i].name)
            return rd_fail(r->err, RINGD_E_BAD_PAYLOAD, "output %zu has no 'name'", i);
    }
    return request->outputs ? 0 : r->err->status;
}

static int read_parameter(struct reading *r, const char *key, void *request)
{
    msgpack_object value = next(r);

    return rd_infer_parameter(request, key, &value, r->err);
}

/* Unknown members are passed over, as Triton does, and as its own examples need. */
static int read_request_member(struct reading *r, const char *key, void *target)
{
    struct rd_infer_request *request = target;

    if (strcmp(key, "inputs") == 0)
        return read_inputs(r, request);
    if (strcmp(key, "outputs") == 0)
        return read_outputs(r, request);
    if (strcmp(key, "parameters") == 0)
        return read_object(r, "'parameters'", read_parameter, request);
    if (strcmp(key, "id") == 0)
        return read_text(r, "'id'", &request->id);
    return skip(r);
}

int rd_infer_read_json(struct rd_infer_request *request, const uint8_t *body, size_t json_len,
                       size_t len, struct rd_scratch *scratch, struct rd_error *err)
{
    struct rd_buffer packed = {0};
    int status = rd_json_to_msgpack((const char *)body, json_len, &packed, err);
    struct reading r = {{packed.data, packed.len}, body + json_len, len - json_len, scratch, err};

    if (!status)
        status = read_object(&r, "the request", read_request_member, request);
    rd_buffer_free(&packed);
    if (!status && !request->inputs)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the request has no 'inputs'");
    if (!status && r.binary_left)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "%zu bytes after the JSON are in no input's binary_data_size",
                       r.binary_left);
    return status;
}

/* ---- Writing ---- */

static void write_member(struct rd_buffer *out, const char *before, const char *text)
{
    rd_json_write(out, before);
    rd_json_write_string(out, text, strlen(text));
}

static bool is_text(const struct rd_output *output)
{
    for (size_t done = 0; !output->spec->datatype->element.size && done < output->len;) {
        const uint8_t *at = output->data + done;
        uint32_t len;
        const char *bytes = rd_output_next_bytes(&at, &len);

        if (rd_utf8_prefix(bytes, len) < len)
            return false;
        done = (size_t)(at - output->data);
    }
    return true;
}

static void write_data(struct rd_buffer *out, const struct rd_output *output)
{
    const struct rd_type *element = &output->spec->datatype->element;
    const uint8_t *start = output->data;

    for (const uint8_t *at = start; (size_t)(at - start) < output->len; at += element->size) {
        msgpack_object value = {.type = MSGPACK_OBJECT_STR};

        rd_json_write(out, at > start ? "," : "");
        if (element->size)
            value = rd_scalar_load(element, at);
        else
            value.via.str.ptr = rd_output_next_bytes(&at, &value.via.str.size);
        rd_json_write_scalar(out, &value);
    }
}

static void write_output(struct rd_buffer *out, const struct rd_output *output)
{
    write_member(out, "{\"name\":", output->spec->name);
    write_member(out, ",\"datatype\":", output->spec->datatype->name);
    for (unsigned axis = 0; axis < output->rank; axis++) {
        rd_json_write(out, axis ? "," : ",\"shape\":[");
        rd_json_write_unsigned(out, (uint64_t)output->shape[axis]);
    }
    if (output->binary) {
        rd_json_write(out, "],\"parameters\":{\"binary_data_size\":");
        rd_json_write_unsigned(out, output->len);
        rd_json_write(out, "}}");
    } else {
        rd_json_write(out, "],\"data\":[");
        write_data(out, output);
        rd_json_write(out, "]}");
    }
}

int rd_infer_write_json(const struct rd_infer_result *result, const char *model,
                        const char *version, struct rd_buffer *out, size_t *json_len,
                        struct rd_error *err)
{
    const struct rd_outputs *outputs = &result->outputs;
    bool any_binary = false;

    rd_json_write(out, "{");
    if (result->id)
        write_member(out, "\"id\":", result->id);
    write_member(out, result->id ? ",\"model_name\":" : "\"model_name\":", model);
    write_member(out, ",\"model_version\":", version);
    rd_json_write(out, ",\"outputs\":[");
    for (unsigned i = 0; i < outputs->count; i++) {
        const struct rd_output *output = outputs->wanted[i];

        if (!output->binary && !is_text(output))
            return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                           "it ran, but the output '%s' is not UTF-8, so JSON cannot hold it; ask "
                           "for it as binary_data",
                           output->spec->name);
        rd_json_write(out, i ? "," : "");
        write_output(out, output);
        any_binary |= output->binary;
    }
    rd_json_write(out, "]}");
    *json_len = any_binary ? out->len : 0;
    for (unsigned i = 0; i < outputs->count; i++)
        if (outputs->wanted[i]->binary)
            rd_buffer_append(out, outputs->wanted[i]->data, outputs->wanted[i]->len);
    return rd_buffer_check(out, err);
}
