/* Turns MessagePack into a packed struct. Recursion follows the type, never the input. */
#include <inttypes.h>
#include <ringd/ringd.h>
#include <string.h>

#include "proto/base/field_path.h"
#include "proto/base/msgpack_reader.h"
#include "proto/base/suggest.h"
#include "proto/base/text.h"
#include "proto/schema/codec.h"
#include "proto/schema/scalar.h"
#include "proto/schema/shape.h"
#include "proto/schema/tensor.h"

struct decoder {
    struct rd_reader reader;
    uint8_t *out;
    size_t used;
    size_t limit;
    struct rd_error *err;
};

/* What is being filled in, and what to call it. */
struct target {
    const struct rd_type *type;
    size_t at;
    const struct rd_field_path *path;
};

static int decode(struct decoder *d, const struct target *target, const msgpack_object *value);

static int next(struct decoder *d, const struct rd_field_path *path, msgpack_object *value)
{
    return rd_reader_next(&d->reader, value, d->err) ? rd_field_locate(path, d->err) : RINGD_OK;
}

static int mismatch(struct decoder *d, const struct target *target, const msgpack_object *value)
{
    char text[RD_VALUE_TEXT];
    const char *found = rd_value_describe(value, text);

    if (target->type->kind == RD_KIND_STRUCT)
        return RD_FIELD_FAIL(target->path, d->err, "%s must be a map or an array, not %s",
                             target->type->name, found);
    return RD_FIELD_FAIL(target->path, d->err, "%s does not fit %s%s", found, target->type->name,
                         rd_scalar_hint(target->type, value));
}

/* Takes room at the end of the payload, zeroing the padding before it. */
static int allocate(struct decoder *d, const struct rd_type *type, uint64_t count,
                    const struct rd_field_path *path, size_t *at)
{
    uint64_t start = rd_align_up(d->used, type->align);
    uint64_t end = start + count * type->size;

    if (end > d->limit) {
        rd_fail(d->err, RINGD_E_TOO_BIG,
                "the packed payload needs at least %" PRIu64 " bytes, over the limit of %zu", end,
                d->limit);
        return rd_field_locate(path, d->err);
    }
    if (start > d->used)
        memset(d->out + d->used, 0, start - d->used);
    *at = start;
    d->used = end;
    return RINGD_OK;
}

/* The length of the first item of `value`, if that is an array too; else -1. */
static ssize_t first_row_length(const struct decoder *d, const msgpack_object *value)
{
    struct rd_reader ahead = d->reader;
    msgpack_object first;

    if (!value->via.array.size || rd_reader_next(&ahead, &first, &(struct rd_error){0}) ||
        first.type != MSGPACK_OBJECT_ARRAY)
        return -1;
    return first.via.array.size;
}

/* An array for a flat field that may be given row by row. Rows are read as a type of their own. */
static int decode_rows(struct decoder *d, const struct target *target, uint32_t row_length,
                       const msgpack_object *value)
{
    const ssize_t shape[] = {value->via.array.size, first_row_length(d, value)};
    struct rd_type rows = *target->type, row = {.kind = RD_KIND_ARRAY, .name = "a row"};
    ringd_span span;

    if (shape[1] < 0)
        return decode(d, target, value);
    if (rd_shape_check(target->type, row_length, shape, 2, d->err))
        return rd_field_locate(target->path, d->err);
    row.element = rows.element;
    row.count = (uint32_t)shape[1];
    row.size = row.count * row.element->size;
    row.align = row.element->align;
    rows.element = &row;
    rows.count /= row.count;
    if (decode(d, &(struct target){&rows, target->at, target->path}, value))
        return d->err->status;
    if (rd_type_is_span(&rows)) {
        memcpy(&span, d->out + target->at, sizeof span);
        span.len *= row.count;
        memcpy(d->out + target->at, &span, sizeof span);
    }
    return RINGD_OK;
}

/*
 * Whether `value` may be an array of rows for a flat field. Without a row_length, that is only
 * tried for a fixed array whose length does not match.
 */
static bool may_be_rows(const struct rd_field *field, const msgpack_object *value)
{
    const struct rd_type *type = field->type;

    return value->type == MSGPACK_OBJECT_ARRAY &&
           (field->row_length || (type->kind == RD_KIND_ARRAY && !type->element->nesting &&
                                  value->via.array.size != type->count));
}

static int decode_field(struct decoder *d, const struct target *owner, const struct rd_field *field,
                        const msgpack_object *value)
{
    struct rd_field_path path = {.parent = owner->path, .name = field->name};
    struct target target = {field->type, owner->at + field->offset, &path};
    struct rd_reader input = d->reader;
    msgpack_object fallback;
    int status;

    if (value && value->type != MSGPACK_OBJECT_NIL)
        return may_be_rows(field, value) ? decode_rows(d, &target, field->row_length, value)
                                         : decode(d, &target, value);
    if (!field->default_value)
        return RD_FIELD_FAIL(&path, d->err, "%s, and it has no default", value ? "nil" : "missing");
    d->reader = (struct rd_reader){field->packed_default.data, field->packed_default.len};
    status = next(d, &path, &fallback) ? d->err->status : decode(d, &target, &fallback);
    d->reader = input;
    return status;
}

static int unknown_field(struct decoder *d, const struct target *target, const char *name,
                         size_t len)
{
    char shown[RD_VALUE_TEXT];
    struct rd_suggestion suggestion = {.word = rd_printable(shown, sizeof shown, name, len)};
    struct rd_field_path path = {.parent = target->path, .name = shown};

    for (uint32_t i = 0; i < target->type->count; i++)
        rd_suggest(&suggestion, target->type->fields[i].name);
    return RD_FIELD_FAIL(&path, d->err, "unknown in %s%s", target->type->name, suggestion.hint);
}

/* Reads a map's key. Most callers send fields in order, so the search starts at *index. */
static int find_field(struct decoder *d, const struct target *target, uint32_t *index)
{
    const struct rd_type *type = target->type;
    char text[RD_VALUE_TEXT];
    msgpack_object key;
    const char *name;
    size_t len;

    if (next(d, target->path, &key))
        return d->err->status;
    if (!rd_value_bytes(&key, &name, &len))
        return RD_FIELD_FAIL(target->path, d->err, "a map's keys must be field names, not %s",
                             rd_value_describe(&key, text));
    for (uint32_t tried = 0; tried < type->count; tried++, ++*index) {
        if (*index >= type->count)
            *index = 0;
        if (strlen(type->fields[*index].name) == len &&
            memcmp(type->fields[*index].name, name, len) == 0)
            return RINGD_OK;
    }
    return unknown_field(d, target, name, len);
}

static int decode_struct(struct decoder *d, const struct target *target,
                         const msgpack_object *container)
{
    const struct rd_type *type = target->type;
    bool by_name = container->type == MSGPACK_OBJECT_MAP;
    uint64_t seen[RD_MAX_FIELDS / 64] = {0};
    uint32_t given;

    if (!by_name && container->type != MSGPACK_OBJECT_ARRAY)
        return mismatch(d, target, container);
    given = by_name ? container->via.map.size : container->via.array.size;
    if (!by_name && given > type->count)
        return RD_FIELD_FAIL(target->path, d->err,
                             "%" PRIu32 " values for the %" PRIu32 " fields of %s", given,
                             type->count, type->name);
    for (uint32_t i = 0; i < given; i++) {
        struct rd_field_path path = {.parent = target->path};
        msgpack_object value;
        uint32_t index = i;

        if (by_name && find_field(d, target, &index))
            return d->err->status;
        path.name = type->fields[index].name;
        if (seen[index / 64] >> index % 64 & 1)
            return RD_FIELD_FAIL(&path, d->err, "given twice");
        seen[index / 64] |= UINT64_C(1) << index % 64;
        if (next(d, &path, &value) || decode_field(d, target, &type->fields[index], &value))
            return d->err->status;
    }
    for (uint32_t i = 0; i < type->count; i++) {
        if (!(seen[i / 64] >> i % 64 & 1) && decode_field(d, target, &type->fields[i], NULL))
            return d->err->status;
    }
    return RINGD_OK;
}

/* Counts the elements that `value` gives, and sets *bytes if it gives them ready packed. */
static int count_elements(struct decoder *d, const struct target *target,
                          const msgpack_object *value, uint32_t *count, const char **bytes)
{
    const struct rd_type *element = target->type->element, *base = rd_base_type(element);
    size_t len;

    if (value->type == MSGPACK_OBJECT_ARRAY && target->type->kind != RD_KIND_STRING) {
        *count = value->via.array.size;
        return RINGD_OK;
    }
    /* A str stands in for bytes, but "oops" is a mistake rather than an f32. */
    if (!rd_type_is_scalar(base) || base->kind == RD_KIND_BOOL ||
        !rd_value_bytes(value, bytes, &len) ||
        (value->type == MSGPACK_OBJECT_STR && base->size > 1))
        return mismatch(d, target, value);
    if (len % element->size != 0)
        return RD_FIELD_FAIL(target->path, d->err,
                             "a bin of %zu bytes is not a whole number of %s (%" PRIu32
                             " bytes each)",
                             len, element->name, element->size);
    *count = (uint32_t)(len / element->size);
    return RINGD_OK;
}

/* A vector, an array or any kind of span. */
static int decode_sequence(struct decoder *d, const struct target *target,
                           const msgpack_object *value)
{
    const struct rd_type *type = target->type;
    struct rd_field_path path = {.parent = target->path};
    struct target element = {type->element, target->at, &path};
    const char *bytes = NULL;
    uint32_t count = 0;

    if (count_elements(d, target, value, &count, &bytes))
        return d->err->status;
    if (!rd_type_is_span(type) && count != type->count)
        return RD_FIELD_FAIL(target->path, d->err, "%s takes %" PRIu32 " elements, not %" PRIu32,
                             type->name, type->count, count);
    if (count == 0)
        return RINGD_OK;
    if (rd_type_is_span(type)) {
        if (allocate(d, element.type, count, target->path, &element.at))
            return d->err->status;
        memcpy(d->out + target->at, &(ringd_span){(uint32_t)element.at, count}, sizeof(ringd_span));
    }
    if (bytes) {
        memcpy(d->out + element.at, bytes, (size_t)count * element.type->size);
        return RINGD_OK;
    }
    if (rd_type_is_span(type))
        memset(d->out + element.at, 0, (size_t)count * element.type->size);
    for (; path.index < count; path.index++, element.at += element.type->size) {
        msgpack_object item;

        if (next(d, &path, &item) || decode(d, &element, &item))
            return d->err->status;
    }
    return RINGD_OK;
}

/* Takes room for a tensor of that shape. Each element then goes at `*elements`, and moves it on. */
static int place_tensor(struct decoder *d, const struct target *target, struct rd_tensor *tensor,
                        struct target *elements)
{
    int status =
        rd_tensor_place(target->type, tensor, d->out, target->at, &d->used, d->limit, d->err);

    *elements = (struct target){target->type->element, tensor->offset, target->path};
    return status ? rd_field_locate(target->path, d->err) : RINGD_OK;
}

/* Reads `value` as arrays nested `rank` deep. */
static int decode_nested(struct decoder *d, struct target *elements, const ssize_t *shape,
                         unsigned rank, const struct rd_field_path *parent,
                         const msgpack_object *value)
{
    struct rd_field_path path = {.parent = parent};
    char text[RD_VALUE_TEXT];
    msgpack_object item;

    if (!rank) {
        elements->path = parent;
        if (decode(d, elements, value))
            return d->err->status;
        elements->at += elements->type->size;
        return RINGD_OK;
    }
    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size != *shape)
        return RD_FIELD_FAIL(parent, d->err, "the shape needs an array of %zd here, not %s", *shape,
                             rd_value_describe(value, text));
    for (; path.index < *shape; path.index++)
        if (next(d, &path, &item) || decode_nested(d, elements, shape + 1, rank - 1, &path, &item))
            return d->err->status;
    return RINGD_OK;
}

/* The shape of nested arrays, by the first at each depth. The type supplies what [] leaves out. */
static int find_shape(struct decoder *d, const struct target *target, msgpack_object value,
                      struct rd_tensor *tensor)
{
    struct decoder ahead = *d;

    for (; value.type == MSGPACK_OBJECT_ARRAY; tensor->rank++) {
        if (tensor->rank == RD_MAX_RANK)
            return RD_FIELD_FAIL(target->path, d->err, "a tensor has at most %d axes", RD_MAX_RANK);
        tensor->shape[tensor->rank] = value.via.array.size;
        if (!value.via.array.size) {
            while (++tensor->rank < target->type->rank)
                tensor->shape[tensor->rank] = target->type->axes[tensor->rank].min;
            break;
        }
        if (next(&ahead, target->path, &value))
            return d->err->status;
    }
    return RINGD_OK;
}

static bool read_shape(struct rd_reader *reader, const msgpack_object *value,
                       struct rd_tensor *tensor)
{
    struct rd_error ignored;
    msgpack_object item;
    uint64_t size;

    if (value->type != MSGPACK_OBJECT_ARRAY || value->via.array.size > RD_MAX_RANK)
        return false;
    for (; tensor->rank < value->via.array.size; tensor->shape[tensor->rank++] = (ssize_t)size)
        if (rd_reader_next(reader, &item, &ignored) || !rd_value_unsigned(&item, INT64_MAX, &size))
            return false;
    return true;
}

/* The flat `data` of a tensor that has been placed. */
static int decode_data(struct decoder *d, struct target *elements, ssize_t count,
                       const msgpack_object *value)
{
    const struct rd_field_path path = {.parent = elements->path, .name = "data"};
    size_t bytes = (size_t)count * elements->type->size;

    if (value->type != MSGPACK_OBJECT_BIN)
        return decode_nested(d, elements, &count, 1, &path, value);
    if (value->via.bin.size != bytes)
        return RD_FIELD_FAIL(&path, d->err, "the shape needs %zu bytes, not %" PRIu32, bytes,
                             value->via.bin.size);
    for (size_t i = 0; elements->type->kind == RD_KIND_BOOL && i < bytes; i++)
        if ((uint8_t)value->via.bin.ptr[i] > 1)
            return RD_FIELD_FAIL(&path, d->err, "byte %zu is neither 0 nor 1, as a bool must be",
                                 i);
    if (bytes)
        memcpy(d->out + elements->at, value->via.bin.ptr, bytes);
    return RINGD_OK;
}

/* A map of `shape` and `data`. The data may come first, so it is passed over and read last. */
static int decode_shape_and_data(struct decoder *d, const struct target *target,
                                 const msgpack_object *map)
{
    struct rd_tensor tensor = {0};
    struct rd_reader at_data = {0}, at_end;
    msgpack_object key, value, data;
    bool has_shape = false, has_data = false;
    struct target elements;

    for (uint32_t i = 0; map->via.map.size == 2 && i < 2; i++) {
        if (next(d, target->path, &key) || next(d, target->path, &value))
            return d->err->status;
        if (rd_value_is_word(&key, "shape") && !has_shape) {
            if (!(has_shape = read_shape(&d->reader, &value, &tensor)))
                return RD_FIELD_FAIL(target->path, d->err,
                                     "its shape must be an array of up to %d sizes", RD_MAX_RANK);
        } else if (rd_value_is_word(&key, "data")) {
            has_data = true;
            data = value;
            at_data = d->reader;
            if (!i && rd_reader_skip(&d->reader, &value, d->err))
                return rd_field_locate(target->path, d->err);
        } else {
            break;
        }
    }
    if (!has_shape || !has_data)
        return RD_FIELD_FAIL(target->path, d->err,
                             "as a map, a tensor has just the keys 'shape' and 'data'");
    at_end = d->reader;
    d->reader = at_data;
    if (place_tensor(d, target, &tensor, &elements) || decode_data(d, &elements, tensor.len, &data))
        return d->err->status;
    if (at_end.left < d->reader.left)
        d->reader = at_end;
    return RINGD_OK;
}

static int decode_tensor(struct decoder *d, const struct target *target,
                         const msgpack_object *value)
{
    struct rd_tensor tensor = {0};
    struct target elements;

    if (value->type == MSGPACK_OBJECT_MAP)
        return decode_shape_and_data(d, target, value);
    if (target->type->rank > 1 && value->type != MSGPACK_OBJECT_ARRAY)
        return mismatch(d, target, value);
    if (target->type->rank == 1 && value->type != MSGPACK_OBJECT_ARRAY) { /* a list of one */
        tensor = (struct rd_tensor){.rank = 1, .shape = {1}};
        return place_tensor(d, target, &tensor, &elements) ? d->err->status
                                                           : decode(d, &elements, value);
    }
    if (find_shape(d, target, *value, &tensor) || place_tensor(d, target, &tensor, &elements))
        return d->err->status;
    return decode_nested(d, &elements, tensor.shape, tensor.rank, target->path, value);
}

static int decode(struct decoder *d, const struct target *target, const msgpack_object *value)
{
    if (target->type->kind == RD_KIND_TENSOR)
        return decode_tensor(d, target, value);
    if (target->type->kind == RD_KIND_STRUCT)
        return decode_struct(d, target, value);
    if (!rd_type_is_scalar(target->type))
        return decode_sequence(d, target, value);
    if (!rd_scalar_store(target->type, value, d->out + target->at))
        return mismatch(d, target, value);
    return RINGD_OK;
}

int rd_codec_to_struct(const struct rd_type *type, const void *msgpack, size_t msgpack_len,
                       void *out, size_t limit, size_t *len, struct rd_error *err)
{
    struct decoder d = {.reader = rd_reader_of_payload(msgpack, msgpack_len),
                        .out = out,
                        .limit = limit < UINT32_MAX ? limit : UINT32_MAX,
                        .err = err};
    struct target target = {.type = type};
    msgpack_object value;

    if (allocate(&d, type, 1, NULL, &target.at))
        return err->status;
    if (type->size > 0)
        memset(out, 0, type->size);
    if (next(&d, NULL, &value) || decode(&d, &target, &value) || rd_reader_end(&d.reader, err))
        return err->status;
    *len = d.used;
    return rd_tensor_check_axes(type, out, err);
}
