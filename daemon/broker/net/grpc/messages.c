/* Reads and writes the messages of inference.proto. Any thread. */
#include "daemon/broker/net/grpc/messages.h"

#include <inference.pb-c.h>
#include <string.h>

#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"
#include "proto/schema/scalar.h"

/* Unpacking may take this much, which is more than any real message needs. */
#define UNPACKED_BYTES(len) (9 * (len) + ((size_t)1 << 20))

static void *allocate(void *scratch, size_t size)
{
    return rd_scratch_alloc(scratch, size, 1);
}

static void free_later(void *scratch, void *memory)
{
    (void)scratch;
    (void)memory;
}

static void *unpack(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t len,
                    struct rd_scratch *scratch, struct rd_error *err)
{
    void *message;

    scratch->limit = UNPACKED_BYTES(len);
    message = protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, free_later, scratch},
                                        len, data);
    scratch->limit = 0;
    if (!message)
        rd_fail(err, RINGD_E_BAD_PAYLOAD, "the request is not this method's protobuf message");
    return message;
}

static void pack(const ProtobufCMessage *message, struct rd_buffer *out)
{
    uint8_t *room =
        message ? rd_buffer_extend(out, protobuf_c_message_get_packed_size(message)) : NULL;

    if (room)
        protobuf_c_message_pack(message, room);
    out->failed |= !room;
}

/* ---- Reports ---- */

int rd_grpc_read_query(struct rd_report_query *query, const uint8_t *data, size_t len,
                       struct rd_scratch *scratch, struct rd_error *err)
{
    const Oip__IndexQuery *index;
    const Oip__ModelQuery *model;

    if (query->kind == RD_REPORT_INDEX) {
        if (!(index = unpack(&oip__index_query__descriptor, data, len, scratch, err)))
            return err->status;
        query->only_ready = index->ready;
        return 0;
    }
    if (!(model = unpack(&oip__model_query__descriptor, data, len, scratch, err)))
        return err->status;
    query->model = model->name;
    query->version = model->version;
    return 0;
}

static ProtobufCMessage *message_of(const ProtobufCMessageDescriptor *type, json_object *object,
                                    struct rd_scratch *scratch);

static size_t size_of(ProtobufCType type)
{
    if (type == PROTOBUF_C_TYPE_STRING || type == PROTOBUF_C_TYPE_MESSAGE)
        return sizeof(void *);
    return type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_UINT64 ? 8 : 4;
}

/* For the types that reports have. False for lack of memory. */
static bool store(const ProtobufCFieldDescriptor *field, json_object *value, void *out,
                  struct rd_scratch *scratch)
{
    int64_t number;

    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return (*(void **)out = message_of(field->descriptor, value, scratch));
    case PROTOBUF_C_TYPE_STRING:
        return (*(const char **)out = json_object_get_string(value));
    case PROTOBUF_C_TYPE_ENUM:
        number = protobuf_c_enum_descriptor_get_value_by_name(field->descriptor,
                                                              json_object_get_string(value))
                     ->value;
        break;
    default:
        number = json_object_get_int64(value);
    }
    return memcpy(out, &number, size_of(field->type));
}

/* Fills each field from the member of its name. NULL for lack of memory. */
static ProtobufCMessage *message_of(const ProtobufCMessageDescriptor *type, json_object *object,
                                    struct rd_scratch *scratch)
{
    char *message = rd_scratch_alloc(scratch, 1, type->sizeof_message);

    if (!message)
        return NULL;
    protobuf_c_message_init(type, message);
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        json_object *value = json_object_object_get(object, field->name);
        size_t count = rd_json_length(value), size = size_of(field->type);
        char *items;

        if (field->label != PROTOBUF_C_LABEL_REPEATED) {
            if (value && !store(field, value, message + field->offset, scratch))
                return NULL;
            continue;
        }
        if (!(items = rd_scratch_alloc(scratch, count, size)))
            return NULL;
        memcpy(message + field->offset, &items, sizeof items);
        memcpy(message + field->quantifier_offset, &count, sizeof count);
        for (size_t i = 0; i < count; i++)
            if (!store(field, json_object_array_get_idx(value, i), items + i * size, scratch))
                return NULL;
    }
    return (ProtobufCMessage *)message;
}

void rd_grpc_write_report(enum rd_report_kind kind, json_object *report, struct rd_buffer *out)
{
    static const ProtobufCMessageDescriptor *const types[] = {
        [RD_REPORT_LIVE] = &oip__live__descriptor,
        [RD_REPORT_READY] = &oip__ready__descriptor,
        [RD_REPORT_MODEL_READY] = &oip__ready__descriptor,
        [RD_REPORT_SERVER] = &oip__server__descriptor,
        [RD_REPORT_MODEL] = &oip__model__descriptor,
        [RD_REPORT_CONFIG] = &oip__config_answer__descriptor,
        [RD_REPORT_STATISTICS] = &oip__statistics__descriptor,
        [RD_REPORT_INDEX] = &oip__index__descriptor,
    };
    struct rd_scratch scratch = {0};

    pack(message_of(types[kind], report, &scratch), out);
    rd_scratch_free(&scratch);
}

/* ---- Reading an infer ---- */

static msgpack_object value_of(const Oip__Value *value)
{
    static const struct rd_type i64 = {.kind = RD_KIND_SIGNED, .size = sizeof(int64_t)};

    switch (value ? value->choice_case : OIP__VALUE__CHOICE__NOT_SET) {
    case OIP__VALUE__CHOICE_FLAG:
        return (msgpack_object){MSGPACK_OBJECT_BOOLEAN, {.boolean = value->flag}};
    case OIP__VALUE__CHOICE_SIGNED_NUMBER:
        return rd_scalar_load(&i64, &value->signed_number);
    case OIP__VALUE__CHOICE_UNSIGNED_NUMBER:
        return (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = value->unsigned_number}};
    case OIP__VALUE__CHOICE_REAL:
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = value->real}};
    case OIP__VALUE__CHOICE_TEXT:
        return (msgpack_object){MSGPACK_OBJECT_STR,
                                {.str = {(uint32_t)strlen(value->text), value->text}}};
    default:
        return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
    }
}

static int join_strings(struct rd_input *input, const Oip__Contents *contents,
                        struct rd_scratch *scratch, struct rd_error *err)
{
    uint8_t *at;

    for (size_t i = 0; i < contents->n_strings; i++)
        input->len += sizeof(uint32_t) + contents->strings[i].len;
    if (!(input->data = at = rd_scratch_alloc(scratch, input->len, 1)))
        return rd_fail_memory(err);
    for (size_t i = 0; i < contents->n_strings; i++) {
        uint32_t len = (uint32_t)contents->strings[i].len;

        at = mempcpy(at, &len, sizeof len);
        if (len)
            at = mempcpy(at, contents->strings[i].data, len);
    }
    return 0;
}

/* Booleans and small integers come as 32 bits each, and are narrowed in place. */
static int narrow(struct rd_input *input, void *words, size_t count, struct rd_error *err)
{
    const struct rd_type *element = &input->datatype->element;
    const struct rd_type word = {.kind = element->kind, .size = sizeof(uint32_t)};

    for (size_t i = 0; element->size < word.size && i < count; i++) {
        msgpack_object value = rd_scalar_load(&word, (uint8_t *)words + i * word.size);

        if (rd_input_store(element, i, &value, words, err))
            return err->status;
    }
    input->data = words;
    input->len = count * element->size;
    return 0;
}

static int take_contents(struct rd_input *input, const Oip__Contents *contents,
                         struct rd_scratch *scratch, struct rd_error *err)
{
    const struct rd_type *element = &input->datatype->element;
    bool is_wide = element->size == 8;

    switch (element->kind) {
    case RD_KIND_BOOL:
        return narrow(input, contents->bools, contents->n_bools, err);
    case RD_KIND_SIGNED:
        return is_wide ? narrow(input, contents->longs, contents->n_longs, err)
                       : narrow(input, contents->ints, contents->n_ints, err);
    case RD_KIND_UNSIGNED:
        return is_wide ? narrow(input, contents->ulongs, contents->n_ulongs, err)
                       : narrow(input, contents->uints, contents->n_uints, err);
    case RD_KIND_FLOAT:
        if (element->size == 2)
            return rd_fail(err, RINGD_E_BAD_PAYLOAD, "FP16 can only be in raw_input_contents");
        return is_wide ? narrow(input, contents->doubles, contents->n_doubles, err)
                       : narrow(input, contents->floats, contents->n_floats, err);
    default:
        return join_strings(input, contents, scratch, err);
    }
}

/* `raw` is NULL if the request has no raw contents. */
static int read_input(struct rd_input *input, const Oip__Tensor *tensor,
                      const ProtobufCBinaryData *raw, struct rd_scratch *scratch,
                      struct rd_error *err)
{
    *input = (struct rd_input){tensor->name,           rd_datatype_find(tensor->datatype, err),
                               tensor->n_shape,        tensor->shape,
                               raw ? raw->data : NULL, raw ? raw->len : 0};
    if (!input->datatype)
        return err->status;
    if (tensor->n_parameters)
        return rd_refuse_parameter(tensor->parameters[0]->key, err);
    if (input->rank > RD_API_MAX_RANK)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "its shape has more than %d axes",
                       RD_API_MAX_RANK);
    if (raw && tensor->contents)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "it has both contents and raw_input_contents");
    return tensor->contents ? take_contents(input, tensor->contents, scratch, err) : 0;
}

static int read_tensors(struct rd_infer_request *request, const Oip__InferRequest *message,
                        struct rd_scratch *scratch, struct rd_error *err)
{
    request->inputs = rd_scratch_alloc(scratch, message->n_inputs, sizeof *request->inputs);
    request->outputs = rd_scratch_alloc(scratch, message->n_outputs, sizeof *request->outputs);
    if (!request->inputs || !request->outputs)
        return rd_fail_memory(err);
    for (size_t i = 0; i < message->n_inputs; i++)
        if (read_input(&request->inputs[i], message->inputs[i],
                       i < message->n_raw_inputs ? &message->raw_inputs[i] : NULL, scratch, err))
            return rd_input_blame(&request->inputs[i], err);
    if (message->n_raw_inputs && message->n_raw_inputs != message->n_inputs)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "there are %zu inputs, but %zu raw_input_contents",
                       message->n_inputs, message->n_raw_inputs);
    for (size_t i = 0; i < message->n_outputs; i++) {
        if (message->outputs[i]->n_parameters)
            return rd_refuse_parameter(message->outputs[i]->parameters[0]->key, err);
        request->outputs[i].name = message->outputs[i]->name;
    }
    request->input_count = message->n_inputs;
    request->output_count = message->n_outputs;
    return 0;
}

int rd_grpc_read_infer(struct rd_infer_request *request, struct rd_report_query *model,
                       const uint8_t *data, size_t len, struct rd_scratch *scratch,
                       struct rd_error *err)
{
    const Oip__InferRequest *message =
        unpack(&oip__infer_request__descriptor, data, len, scratch, err);

    if (!message)
        return err->status;
    model->model = message->model_name;
    model->version = message->model_version;
    if (rd_utf8_prefix(message->id, strlen(message->id)) < strlen(message->id))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the id is not UTF-8");
    request->id = message->id;
    for (size_t i = 0; i < message->n_parameters; i++) {
        msgpack_object value = value_of(message->parameters[i]->value);

        if (rd_infer_parameter(request, message->parameters[i]->key, &value, err))
            return err->status;
    }
    return read_tensors(request, message, scratch, err);
}

/* ---- Writing its response. The generated structs lack const, but packing changes nothing. ---- */

/* False for lack of memory. */
static bool fill_response(Oip__InferResponse *response, const struct rd_infer_result *result,
                          const char *model, const char *version, unsigned count,
                          struct rd_scratch *scratch)
{
    Oip__Tensor *tensors = rd_scratch_alloc(scratch, count, sizeof *tensors);

    oip__infer_response__init(response);
    response->model_name = (char *)model;
    response->model_version = (char *)version;
    if (result->id)
        response->id = (char *)result->id;
    response->outputs = rd_scratch_alloc(scratch, count, sizeof(void *));
    response->raw_outputs = rd_scratch_alloc(scratch, count, sizeof *response->raw_outputs);
    if (!tensors || !response->outputs || !response->raw_outputs)
        return false;
    response->n_outputs = response->n_raw_outputs = count;
    for (unsigned i = 0; i < count; i++) {
        const struct rd_output *output = result->outputs.wanted[i];

        oip__tensor__init(response->outputs[i] = &tensors[i]);
        tensors[i].name = (char *)output->spec->name;
        tensors[i].datatype = (char *)output->spec->datatype->name;
        tensors[i].n_shape = output->rank;
        tensors[i].shape = output->shape;
        response->raw_outputs[i] = (ProtobufCBinaryData){
            output->len, (uint8_t *)(output->len ? output->data : (const uint8_t *)"")};
    }
    return true;
}

void rd_grpc_write_infer(const struct rd_infer_result *result, const char *model,
                         const char *version, struct rd_buffer *out)
{
    struct rd_scratch scratch = {0};
    Oip__InferResponse response;
    bool filled = fill_response(&response, result, model, version, result->outputs.count, &scratch);

    pack(filled ? &response.base : NULL, out);
    rd_scratch_free(&scratch);
}

void rd_grpc_write_streamed(const struct rd_infer_result *result, const char *model,
                            const char *version, const char *error, struct rd_buffer *out)
{
    Oip__StreamResponse streamed = OIP__STREAM_RESPONSE__INIT;
    Oip__Parameter final = OIP__PARAMETER__INIT, *parameters = &final;
    Oip__Value yes = OIP__VALUE__INIT;
    struct rd_scratch scratch = {0};
    Oip__InferResponse response;
    bool filled = fill_response(&response, result, model, version,
                                error ? 0 : result->outputs.count, &scratch);

    yes.choice_case = OIP__VALUE__CHOICE_FLAG;
    yes.flag = true;
    final.key = (char *)"triton_final_response";
    final.value = &yes;
    response.parameters = &parameters;
    response.n_parameters = 1;
    streamed.infer_response = &response;
    if (error)
        streamed.error_message =
            rd_scratch_text(&scratch, error, rd_utf8_prefix(error, strlen(error)));
    pack(filled && streamed.error_message ? &streamed.base : NULL, out);
    rd_scratch_free(&scratch);
}
