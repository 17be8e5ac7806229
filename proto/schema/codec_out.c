/* Reads a packed payload that cannot be trusted: checks it, or turns it into MessagePack. */
#include <inttypes.h>
#include <msgpack.h>
#include <ringd/ringd.h>
#include <string.h>

#include "proto/base/field_path.h"
#include "proto/base/text.h"
#include "proto/schema/codec.h"
#include "proto/schema/scalar.h"
#include "proto/schema/tensor.h"

struct payload {
    const struct rd_type *type;
    const uint8_t *data;
    size_t len;
    struct rd_error *err;
};

static int check_length(const struct payload *p)
{
    if (p->len < p->type->size)
        return rd_fail(p->err, RINGD_E_BAD_PAYLOAD,
                       "the payload has %zu bytes, but %s takes %" PRIu32, p->len, p->type->name,
                       p->type->size);
    return RINGD_OK;
}

static int check_after_struct(const struct payload *p, uint32_t offset,
                              const struct rd_field_path *path)
{
    if (offset < p->type->size)
        return RD_FIELD_FAIL(path, p->err,
                             "offset %" PRIu32 " is inside the struct, which ends at %" PRIu32,
                             offset, p->type->size);
    return RINGD_OK;
}

/* Copies a span, then checks the copy: the payload may lie in memory that another can write. */
static int read_span(const struct payload *p, const struct rd_type *type, size_t at,
                     const struct rd_field_path *path, ringd_span *span)
{
    const struct rd_type *element = type->element;

    memcpy(span, p->data + at, sizeof *span);
    if (span->len == 0) {
        span->offset = 0;
        return RINGD_OK;
    }
    if (span->offset + (uint64_t)span->len * element->size > p->len)
        return RD_FIELD_FAIL(path, p->err,
                             "%" PRIu32 " elements at offset %" PRIu32
                             " run past the payload's %zu bytes",
                             span->len, span->offset, p->len);
    if (check_after_struct(p, span->offset, path))
        return p->err->status;
    if (span->offset % element->align != 0)
        return RD_FIELD_FAIL(path, p->err,
                             "offset %" PRIu32 " is not a multiple of %" PRIu32
                             ", the alignment of %s",
                             span->offset, element->align, element->name);
    return RINGD_OK;
}

static int read_tensor(const struct payload *p, const struct rd_type *type, size_t at,
                       const struct rd_field_path *path, struct rd_tensor *tensor)
{
    if (rd_tensor_read(type, p->data, p->len, at, tensor, p->err))
        return rd_field_locate(path, p->err);
    for (uint32_t i = 0; type->labels && i < tensor->len; i++)
        if (!rd_tensor_label(type, p->data, tensor, i))
            return RD_FIELD_FAIL(path, p->err, "element %" PRIu32 " is not the index of a label",
                                 i);
    return tensor->len ? check_after_struct(p, tensor->offset, path) : RINGD_OK;
}

static int check_spans(const struct payload *p, const struct rd_type *type, size_t at,
                       const struct rd_field_path *parent)
{
    struct rd_field_path path = {.parent = parent};
    struct rd_tensor tensor;
    ringd_span span;

    if (type->kind == RD_KIND_TENSOR)
        return read_tensor(p, type, at, parent, &tensor);
    if (rd_type_is_span(type))
        return read_span(p, type, at, parent, &span);
    for (; type->span_count > 0 && path.index < type->count; path.index++) {
        struct rd_part part = rd_type_part(type, path.index);

        path.name = part.name;
        if (check_spans(p, part.type, at + part.offset, &path))
            return p->err->status;
    }
    return RINGD_OK;
}

int rd_codec_check(const struct rd_type *type, const void *packed, size_t len, struct rd_error *err)
{
    struct payload p = {type, packed, len, err};

    if (check_length(&p) || check_spans(&p, type, 0, NULL))
        return err->status;
    return rd_tensor_check_axes(type, packed, err);
}

static int encode(const struct payload *p, const struct rd_type *type, size_t at,
                  const struct rd_field_path *parent, msgpack_packer *packer);

/* The elements hold no spans, so nothing in them can be wrong. */
static void encode_elements(const struct payload *p, const struct rd_type *element, ringd_span span,
                            msgpack_packer *packer)
{
    msgpack_pack_array(packer, span.len);
    if (element->kind == RD_KIND_FLOAT && element->size == sizeof(float)) {
        for (size_t i = 0; i < span.len; i++) { /* the commonest long reply, by a shorter way */
            float single;

            memcpy(&single, p->data + span.offset + i * sizeof single, sizeof single);
            msgpack_pack_float(packer, single);
        }
        return;
    }
    for (size_t i = 0; i < span.len; i++)
        encode(p, element, span.offset + i * element->size, NULL, packer);
}

static int encode_span(const struct payload *p, const struct rd_type *type, size_t at,
                       const struct rd_field_path *path, msgpack_packer *packer)
{
    const char *bytes;
    ringd_span span;

    if (read_span(p, type, at, path, &span))
        return p->err->status;
    bytes = (const char *)p->data + span.offset;
    if (type->kind == RD_KIND_BYTES)
        msgpack_pack_bin_with_body(packer, bytes, span.len);
    else if (type->kind == RD_KIND_STRING)
        rd_pack_bytes_as_text(packer, bytes, span.len);
    else
        encode_elements(p, type->element, span, packer);
    return RINGD_OK;
}

static int encode_tensor(const struct payload *p, const struct rd_type *type, size_t at,
                         const struct rd_field_path *path, msgpack_packer *packer)
{
    struct rd_tensor tensor;

    if (read_tensor(p, type, at, path, &tensor))
        return p->err->status;
    msgpack_pack_map(packer, 2);
    rd_pack_string(packer, "shape");
    msgpack_pack_array(packer, tensor.rank);
    for (unsigned i = 0; i < tensor.rank; i++)
        msgpack_pack_int64(packer, tensor.shape[i]);
    rd_pack_string(packer, "data");
    if (!type->labels) {
        encode_elements(p, type->element, (ringd_span){tensor.offset, tensor.len}, packer);
        return RINGD_OK;
    }
    msgpack_pack_array(packer, tensor.len);
    for (uint32_t i = 0; i < tensor.len; i++) {
        const char *label = rd_tensor_label(type, p->data, &tensor, i);

        rd_pack_string(packer, label ? label : ""); /* it may have changed since it was checked */
    }
    return RINGD_OK;
}

static int encode(const struct payload *p, const struct rd_type *type, size_t at,
                  const struct rd_field_path *parent, msgpack_packer *packer)
{
    struct rd_field_path path = {.parent = parent};

    if (rd_type_is_scalar(type)) {
        msgpack_pack_object(packer, rd_scalar_load(type, p->data + at));
        return RINGD_OK;
    }
    if (type->kind == RD_KIND_TENSOR)
        return encode_tensor(p, type, at, parent, packer);
    if (rd_type_is_span(type))
        return encode_span(p, type, at, parent, packer);
    (type->kind == RD_KIND_STRUCT ? msgpack_pack_map : msgpack_pack_array)(packer, type->count);
    for (; path.index < type->count; path.index++) {
        struct rd_part part = rd_type_part(type, path.index);

        path.name = part.name;
        if (part.name)
            rd_pack_string(packer, part.name);
        if (encode(p, part.type, at + part.offset, &path, packer))
            return p->err->status;
    }
    return RINGD_OK;
}

int rd_codec_to_msgpack(const struct rd_type *type, const void *packed, size_t len,
                        struct rd_buffer *out, struct rd_error *err)
{
    struct payload p = {type, packed, len, err};
    msgpack_packer packer = rd_buffer_packer(out);
    size_t start = out->len;

    if (check_length(&p) || encode(&p, type, 0, NULL, &packer) ||
        rd_tensor_check_axes(type, packed, err) || rd_buffer_check(out, err)) {
        out->len = start;
        return err->status;
    }
    return RINGD_OK;
}
