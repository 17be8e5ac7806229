/* Finishes a schema: resolves the text of its types, places its fields, and hashes the result. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/base/json.h"
#include "proto/base/text.h"
#include "proto/schema/codec.h"
#include "proto/schema/definition.h"

#define MAX_DEFAULT_BYTES (16u << 20) /* no payload is larger */

#define REFUSE(err, ...) rd_fail(err, RINGD_E_BAD_MANIFEST, __VA_ARGS__)

/* 64-bit FNV-1a. Callers have schema hashes compiled in, so nothing about it may change. */
#define HASH_START UINT64_C(0xcbf29ce484222325)

static uint64_t hash_number(uint64_t hash, uint64_t number, unsigned bytes)
{
    for (; bytes > 0; bytes--, number >>= 8)
        hash = (hash ^ (number & 0xff)) * UINT64_C(0x100000001b3);
    return hash;
}

static uint64_t hash_part(uint64_t hash, const char *name, uint64_t first, uint64_t second)
{
    do
        hash = hash_number(hash, (unsigned char)*name, 1);
    while (*name++);
    return hash_number(hash_number(hash, first, sizeof first), second, sizeof second);
}

/* A type as it is written: a name, then brackets. */
struct spelling {
    char base[RD_IDENTIFIER_MAX + 1];
    unsigned rank;
    uint32_t counts[RD_MAX_NESTING]; /* 0 for a span */
};

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

/* Reads "[N]" or "[]", and gives what follows, or NULL. */
static const char *parse_brackets(const char *text, uint32_t *count)
{
    size_t digits;

    if (*text != '[')
        return NULL;
    text = skip_spaces(text + 1);
    digits = strspn(text, "0123456789");
    *count = digits ? (uint32_t)MIN(strtoull(text, NULL, 10), UINT32_MAX) : 0;
    text = skip_spaces(text + digits);
    return *text == ']' && (*count > 0 || !digits) ? skip_spaces(text + 1) : NULL;
}

static int parse_type(const char *text, struct spelling *spelling, struct rd_error *err)
{
    const char *at = skip_spaces(text);
    size_t len = strcspn(at, "[ \t");
    char shown[RD_IDENTIFIER_MAX + 1];

    rd_printable(spelling->base, sizeof spelling->base, at, len);
    at = skip_spaces(at + len);
    for (spelling->rank = 0; at && *at; spelling->rank++) {
        if (spelling->rank == RD_MAX_NESTING)
            return REFUSE(err, "types may be nested at most %d deep", RD_MAX_NESTING);
        at = parse_brackets(at, &spelling->counts[spelling->rank]);
    }
    if (!at || len == 0)
        return REFUSE(err, "'%s' is not a type; write T, T[] or T[N], with N at least 1",
                      rd_printable(shown, sizeof shown, text, strlen(text)));
    return RINGD_OK;
}

static int check_limits(const char *name, uint64_t size, uint64_t spans, unsigned nesting,
                        struct rd_error *err)
{
    if (size > RD_MAX_TYPE_BYTES)
        return REFUSE(err, "%s would be larger than 1 GiB", name);
    if (spans > RD_MAX_SPANS)
        return REFUSE(err, "%s would hold %" PRIu64 " spans, and the limit is %d", name, spans,
                      RD_MAX_SPANS);
    if (nesting > RD_MAX_NESTING)
        return REFUSE(err, "%s would be nested more than %d deep", name, RD_MAX_NESTING);
    return RINGD_OK;
}

/* An array of `count` elements, or a span of them if that is 0. */
static const struct rd_type *derive(struct rd_schema *schema, const struct rd_type *element,
                                    uint32_t count, struct rd_error *err)
{
    int base_len = (int)strcspn(element->name, "[");
    uint64_t size = count ? (uint64_t)count * element->size : 2 * sizeof(uint32_t);
    uint64_t spans = count ? (uint64_t)count * element->span_count : 1;
    char name[RD_TYPE_NAME_BYTES];
    struct rd_definition *definition;

    /* With a precision of 0, a count of 0 prints as nothing. */
    snprintf(name, sizeof name, "%.*s[%.0" PRIu32 "]%s", base_len, element->name, count,
             element->name + base_len);
    if (count == 0 && element->span_count > 0) {
        REFUSE(err,
               "%s: a span's elements may not hold spans, bytes or strings; use a fixed "
               "array, or one flat span and another of lengths",
               name);
        return NULL;
    }
    if (check_limits(name, size, spans, element->nesting + 1, err))
        return NULL;
    definition = rd_schema_define(schema, count ? RD_KIND_ARRAY : RD_KIND_SPAN, name, NULL, err);
    if (!definition)
        return NULL;
    definition->type.size = (uint32_t)size;
    definition->type.align = count ? element->align : sizeof(uint32_t);
    definition->type.count = count;
    definition->type.element = element;
    definition->type.span_count = (uint32_t)spans;
    definition->type.nesting = element->nesting + 1;
    definition->type.hash = hash_part(HASH_START, "[]", count, element->hash);
    definition->type.header = element->header;
    definition->type.has_tensors = element->has_tensors;
    return &definition->type;
}

static const struct rd_type *find_base(const struct rd_schema *schema, const char *name,
                                       struct rd_error *err)
{
    const struct rd_definition *named = rd_schema_struct(schema, name);
    const struct rd_type *builtin = rd_builtin_type(name);
    struct rd_suggestion suggestion = {.word = name};

    if (named && named->progress != RD_LAID_OUT) {
        REFUSE(err, "type '%s' is recursive: it would contain itself", name);
        return NULL;
    }
    if (named || builtin)
        return named ? &named->type : builtin;
    for (unsigned i = 0; i < schema->struct_count; i++)
        rd_suggest(&suggestion, schema->structs[i]->name);
    rd_builtin_suggest(&suggestion);
    REFUSE(err, "unknown type '%s'%s", name, suggestion.hint);
    return NULL;
}

static const struct rd_type *tensor_type(struct rd_schema *schema, const char *text,
                                         struct rd_error *err)
{
    struct rd_definition *definition = rd_define_tensor(schema, text, err);

    if (!definition)
        return NULL;
    definition->type.hash = hash_part(HASH_START, definition->name, 0, 0);
    return &definition->type;
}

const struct rd_type *rd_schema_type(struct rd_schema *schema, const char *text,
                                     struct rd_error *err)
{
    struct spelling spelling;
    const struct rd_type *type;

    if (rd_starts_with(skip_spaces(text), "tensor<"))
        return tensor_type(schema, text, err);
    if (parse_type(text, &spelling, err))
        return NULL;
    type = find_base(schema, spelling.base, err);
    for (unsigned i = spelling.rank; type && i-- > 0;)
        type = derive(schema, type, spelling.counts[i], err);
    return type;
}

static uint64_t end_of(const struct rd_field *field)
{
    return (uint64_t)field->offset + field->type->size;
}

static int place_field(struct rd_definition *owner, uint32_t index, struct rd_error *err)
{
    const struct rd_field_source *source = &owner->sources[index];
    struct rd_field *field = &owner->fields[index];
    const struct rd_type *type = field->type;
    uint64_t offset = index ? rd_align_up(end_of(field - 1), type->align) : 0;

    if (source->has_offset)
        offset = source->offset;
    if (offset % type->align != 0)
        return REFUSE(err,
                      "offset %" PRIu64 " is not a multiple of %" PRIu32 ", the alignment of %s",
                      offset, type->align, type->name);
    if (check_limits(owner->name, MIN(offset, UINT32_MAX) + type->size,
                     owner->type.span_count + type->span_count, type->nesting + 1, err))
        return err->status;
    field->offset = (uint32_t)offset;
    for (const struct rd_field *other = owner->fields; other < field; other++) {
        if (offset < end_of(other) && other->offset < end_of(field))
            return REFUSE(err,
                          "bytes %" PRIu64 " to %" PRIu64 " overlap field '%s', at %" PRIu32
                          " to %" PRIu64,
                          offset, end_of(field) - 1, other->name, other->offset, end_of(other) - 1);
    }
    return RINGD_OK;
}

static int check_row_length(const struct rd_field *field, struct rd_error *err)
{
    const struct rd_type *type = field->type;

    if (!field->row_length)
        return RINGD_OK;
    if ((type->kind != RD_KIND_ARRAY && type->kind != RD_KIND_SPAN) || type->element->nesting)
        return REFUSE(err, "row_length is for a flat array of numbers, such as f32[], not %s",
                      type->name);
    if (type->count % field->row_length ||
        field->row_length > RD_MAX_TYPE_BYTES / type->element->size)
        return REFUSE(err, "%s cannot be made of rows of %" PRIu32, type->name, field->row_length);
    return RINGD_OK;
}

/* Each tensor's type is its field's alone. Callers learn the labels once, so they are hashed. */
static int add_labels(const struct rd_field *field, json_object *labels, struct rd_error *err)
{
    struct rd_type *type = (struct rd_type *)field->type;

    if (!labels)
        return RINGD_OK;
    if (type->kind != RD_KIND_TENSOR || type->element != rd_builtin_type("i64"))
        return REFUSE(err, "labels are for a tensor<i64>, not %s", type->name);
    for (size_t i = 0; i < MAX(rd_json_length(labels), 1); i++) {
        json_object *label = rd_json_length(labels) ? json_object_array_get_idx(labels, i) : NULL;

        if (!json_object_is_type(label, json_type_string))
            return REFUSE(err, "labels must be a list of one or more strings");
        type->hash = hash_part(type->hash, json_object_get_string(label), 0, 0);
    }
    type->labels = labels;
    return RINGD_OK;
}

/* A default is valid if a request could have sent it, so the codec checks it. */
static int check_default(struct rd_field *field, struct rd_error *err)
{
    struct rd_buffer *packed = &field->packed_default, scratch = {0};
    int status = RINGD_E_TOO_BIG;
    size_t len;

    if (!field->default_value)
        return RINGD_OK;
    rd_json_pack(packed, field->default_value);
    if (rd_buffer_check(packed, err))
        return err->status;
    for (size_t room = 4096; status == RINGD_E_TOO_BIG && room <= MAX_DEFAULT_BYTES; room *= 2) {
        rd_buffer_clear(&scratch);
        if (rd_buffer_extend(&scratch, room))
            status = rd_codec_to_struct(field->type, packed->data, packed->len, scratch.data, room,
                                        &len, err);
        else
            status = rd_buffer_check(&scratch, err);
    }
    rd_buffer_free(&scratch);
    if (!status || status == RINGD_E_SYSTEM)
        return status;
    err->status = RINGD_E_BAD_MANIFEST;
    return rd_error_prefix(err, "default: ");
}

static void add_to_layout(struct rd_type *owner, const struct rd_field *field)
{
    const struct rd_type *type = field->type;

    owner->align = MAX(owner->align, type->align);
    owner->size = (uint32_t)rd_align_up(MAX(owner->size, end_of(field)), owner->align);
    owner->span_count += type->span_count;
    owner->has_tensors |= type->has_tensors;
    owner->nesting = MAX(owner->nesting, type->nesting + 1);
    owner->hash = hash_part(owner->hash, field->name, field->offset, type->hash);
    if (type->header)
        owner->header = type->header;
}

/* The named structs, in the order in which their layouts became known. */
struct order {
    unsigned count;
    const struct rd_type *structs[RD_MAX_STRUCTS];
};

static int lay_out_named(struct rd_schema *schema, struct rd_definition *named, struct order *order,
                         struct rd_error *err);

static int lay_out(struct rd_schema *schema, struct rd_definition *owner, struct order *order,
                   struct rd_error *err)
{
    owner->progress = RD_BEING_LAID_OUT;
    owner->type.hash = HASH_START;
    for (uint32_t i = 0; i < owner->type.count; i++) {
        const struct rd_field_source *source = &owner->sources[i];
        struct rd_field *field = &owner->fields[i];
        struct spelling spelling;

        /* Lay out the field's struct first, so that an error in it is reported there. */
        if (!parse_type(source->type, &spelling, err) &&
            lay_out_named(schema, rd_schema_struct(schema, spelling.base), order, err))
            return err->status;
        field->type = rd_schema_type(schema, source->type, err);
        if (!field->type || place_field(owner, i, err) || check_row_length(field, err) ||
            add_labels(field, source->labels, err) || check_default(field, err)) {
            rd_error_prefix(err, "field '%s': ", field->name);
            return rd_error_locate(source->place, err);
        }
        add_to_layout(&owner->type, field);
    }
    owner->progress = RD_LAID_OUT;
    return RINGD_OK;
}

static int lay_out_named(struct rd_schema *schema, struct rd_definition *named, struct order *order,
                         struct rd_error *err)
{
    if (!named || named->progress != RD_WRITTEN)
        return RINGD_OK;
    if (named->type.count == 0) { /* C forbids it, and C++ would give it a byte */
        REFUSE(err, "type '%s' needs at least one field", named->name);
        return rd_error_locate(named->place, err);
    }
    if (lay_out(schema, named, order, err))
        return err->status;
    order->structs[order->count++] = &named->type;
    return RINGD_OK;
}

static int check_generated_names(const struct rd_schema *schema, const char *message,
                                 struct rd_error *err)
{
    static const char *const endings[] = {"request", "reply", "batch"};

    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        const struct rd_definition *clash;
        char name[RD_TYPE_NAME_BYTES];

        snprintf(name, sizeof name, "%s_%s", message, endings[i]);
        clash = rd_schema_struct(schema, name);
        if (clash) {
            REFUSE(err, "type '%s': message '%s' takes that name; choose another", name, message);
            return rd_error_locate(clash->place, err);
        }
    }
    return RINGD_OK;
}

int rd_schema_finish(struct rd_schema *schema, struct rd_error *err)
{
    struct order order = {0};
    uint64_t hash = HASH_START;

    for (unsigned i = 0; i < schema->struct_count; i++) {
        if (lay_out_named(schema, (struct rd_definition *)schema->structs[i], &order, err))
            return err->status;
    }
    memcpy(schema->structs, order.structs, sizeof order.structs);
    for (unsigned i = 0; i < schema->message_count; i++) {
        const struct rd_message *message = &schema->messages[i];

        if (check_generated_names(schema, message->name, err) ||
            lay_out(schema, (struct rd_definition *)message->request, &order, err) ||
            lay_out(schema, (struct rd_definition *)message->reply, &order, err))
            return err->status;
        hash = hash_part(hash, message->name, message->request->hash, message->reply->hash);
    }
    /* JavaScript holds 53 bits exactly, and 0 asks for no check. */
    schema->hash = MAX(hash >> 11, 1);
    return RINGD_OK;
}
