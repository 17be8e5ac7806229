/*
 * Gathers output tensors. A walk over a reply meets each tensor's elements in row-major order, so
 * they are only ever appended. An axis of any length takes the first length that it meets. Any
 * thread.
 */
#include "daemon/broker/net/api/outputs.h"

#include <inttypes.h>
#include <ringd/ringd.h>
#include <string.h>

#include "proto/schema/codec.h"
#include "proto/schema/scalar.h"
#include "proto/schema/tensor.h"

int rd_outputs_open(struct rd_outputs *outputs, struct rd_callee callee, uint64_t batch_rows,
                    struct rd_scratch *scratch, struct rd_error *err)
{
    const struct rd_signature *signature = &outputs->signature;

    if (rd_signature_of(&outputs->signature, callee, false, scratch, err))
        return err->status;
    outputs->all = rd_scratch_alloc(scratch, signature->count, sizeof *outputs->all);
    outputs->wanted = rd_scratch_alloc(scratch, signature->count, sizeof(void *));
    if (!outputs->all || !outputs->wanted)
        return rd_fail_memory(err);
    for (unsigned i = 0; i < signature->count; i++) {
        struct rd_output *output = &outputs->all[i];
        const struct rd_tensor_spec *spec = output->spec = &signature->tensors[i];

        output->rank = (batch_rows > 0) + (spec->rank ? spec->rank : 1);
        if (!(output->shape = rd_scratch_alloc(scratch, output->rank, sizeof *output->shape)))
            return rd_fail_memory(err);
        output->shape[0] = (int64_t)batch_rows;
        output->row_shape = output->shape + (batch_rows > 0);
        output->row_shape[0] = 1;
        memcpy(output->row_shape, spec->shape, spec->rank * sizeof *spec->shape);
    }
    return 0;
}

int rd_outputs_want(struct rd_outputs *outputs, const char *name, bool binary, struct rd_error *err)
{
    int first = name ? rd_signature_find(&outputs->signature, "output", name, err) : 0;

    if (first < 0)
        return first;
    for (unsigned i = (unsigned)first; i < (name ? first + 1u : outputs->signature.count); i++) {
        if (outputs->all[i].spec->hidden)
            continue;
        if (!outputs->all[i].wanted)
            outputs->wanted[outputs->count++] = &outputs->all[i];
        outputs->all[i].wanted = true;
        outputs->all[i].binary = binary;
    }
    return 0;
}

/* ---- Reading. `outputs` are those of the value's tensors, and `axis` is the next of theirs. ----
 */

struct reply {
    const uint8_t *data;
    size_t len;
    struct rd_error *err;
};

static int set_length(struct rd_output *output, unsigned axis, int64_t length, struct rd_error *err)
{
    int64_t *known = &output->row_shape[axis];

    if (output->wanted && *known != RD_ANY_LENGTH && *known != length)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "the output '%s' has rows of %" PRId64 " and of %" PRId64
                       ", which no tensor can hold; send one row at a time, or use /v1/call",
                       output->spec->name, *known, length);
    *known = length;
    return 0;
}

static void append_copy(struct rd_output *output, const void *data, size_t len)
{
    if (!output->joined.len)
        rd_buffer_append(&output->joined, output->data, output->len);
    rd_buffer_append(&output->joined, data, len);
    output->data = output->joined.data;
    output->len = output->joined.len;
}

/* Most outputs are one piece, and a copy of a large one would cost its page faults too. */
static void append(struct rd_output *output, const uint8_t *data, size_t len)
{
    if (output->len) {
        append_copy(output, data, len);
    } else {
        output->data = data;
        output->len = len;
    }
}

static int add_numbers(struct rd_output *output, unsigned axis, const uint8_t *data, uint32_t count,
                       struct rd_error *err)
{
    const struct rd_tensor_spec *spec = output->spec;
    int64_t row_length = axis + 1 < spec->rank ? spec->shape[axis + 1] : 1;

    if (!output->wanted)
        return 0;
    if (count % row_length)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "the output '%s' has %" PRIu32 " elements, which are not rows of %" PRId64,
                       spec->name, count, row_length);
    append(output, data, (size_t)count * spec->datatype->element.size);
    return axis < spec->rank ? set_length(output, axis, count / row_length, err) : 0;
}

static void add_bytes(struct rd_output *output, const void *data, uint32_t len)
{
    if (output->wanted) {
        append_copy(output, &len, sizeof len);
        append_copy(output, data, len);
    }
}

static int add_tensor(const struct reply *reply, const struct rd_type *type, size_t at,
                      struct rd_output *output, unsigned axis)
{
    struct rd_tensor tensor;

    if (rd_tensor_read(type, reply->data, reply->len, at, &tensor, reply->err))
        return reply->err->status;
    for (unsigned i = 0; i < tensor.rank; i++)
        if (set_length(output, axis + i, tensor.shape[i], reply->err))
            return reply->err->status;
    for (uint32_t i = 0; type->labels && i < tensor.len; i++) {
        const char *label = rd_tensor_label(type, reply->data, &tensor, i);

        add_bytes(output, label, label ? (uint32_t)strlen(label) : 0);
    }
    if (type->labels)
        return 0;
    return add_numbers(output, output->spec->rank, reply->data + (tensor.len ? tensor.offset : 0),
                       tensor.len, reply->err);
}

static int add(const struct reply *reply, const struct rd_type *type, size_t at,
               struct rd_output *outputs, unsigned axis)
{
    ringd_span span = {(uint32_t)at, type->count};

    if (rd_type_is_scalar(type))
        return add_numbers(outputs, axis, reply->data + at, 1, reply->err);
    if (type->kind == RD_KIND_TENSOR)
        return add_tensor(reply, type, at, outputs, axis);
    if (type->kind == RD_KIND_STRUCT) {
        for (const struct rd_field *field = type->fields; span.len--; field++) {
            if (add(reply, field->type, at + field->offset, outputs, axis))
                return reply->err->status;
            outputs += rd_tensors_in(field->type);
        }
        return 0;
    }
    if (rd_type_is_span(type)) {
        memcpy(&span, reply->data + at, sizeof span);
        span.offset = span.len ? span.offset : 0;
    }
    if (type->kind == RD_KIND_STRING || type->kind == RD_KIND_BYTES) {
        add_bytes(outputs, reply->data + span.offset, span.len);
        return 0;
    }
    if (rd_type_is_scalar(type->element))
        return add_numbers(outputs, axis, reply->data + span.offset, span.len, reply->err);
    for (unsigned i = rd_tensors_in(type); i-- > 0;)
        if (set_length(&outputs[i], axis, span.len, reply->err))
            return reply->err->status;
    for (size_t i = 0; i < span.len; i++)
        if (add(reply, type->element, span.offset + i * type->element->size, outputs, axis + 1))
            return reply->err->status;
    return 0;
}

int rd_outputs_add_row(struct rd_outputs *outputs, const void *packed, size_t len,
                       struct rd_error *err)
{
    if (rd_codec_check(outputs->signature.type, packed, len, err)) {
        err->status = RINGD_E_FAULT;
        return rd_error_prefix(err, "its reply is malformed: ");
    }
    if (add(&(struct reply){packed, len, err}, outputs->signature.type, 0, outputs->all, 0))
        return err->status;
    for (unsigned i = 0; i < outputs->count; i++)
        if (rd_buffer_check(&outputs->wanted[i]->joined, err))
            return err->status;
    return 0;
}

const char *rd_output_next_bytes(const uint8_t **at, uint32_t *len)
{
    memcpy(len, *at, sizeof *len);
    *at += sizeof *len + *len;
    return (const char *)*at - *len;
}

void rd_outputs_free(struct rd_outputs *outputs)
{
    while (outputs->count)
        rd_buffer_free(&outputs->wanted[--outputs->count]->joined);
}
