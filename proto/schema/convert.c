/* Converts values between types, a field at a time, so that names are matched once for many. */
#include "proto/schema/convert.h"

#include <inttypes.h>
#include <string.h>

#include "proto/base/field_path.h"
#include "proto/base/msgpack_reader.h"
#include "proto/schema/scalar.h"

const struct rd_field *rd_find_field(const struct rd_type *type, const char *name)
{
    for (uint32_t i = 0; i < type->count; i++)
        if (strcmp(type->fields[i].name, name) == 0)
            return &type->fields[i];
    return NULL;
}

/* ---- Checking ---- */

/* The bits of an integer's magnitude that a scalar type holds exactly. */
static uint32_t precision(const struct rd_type *type)
{
    if (type->kind == RD_KIND_FLOAT)
        return type->size == 2 ? 11 : type->size == 4 ? 24 : 53;
    return type->kind == RD_KIND_BOOL ? 1 : 8 * type->size - (type->kind == RD_KIND_SIGNED);
}

/* The kinds that hold the values of others, given the precision, come later. */
static int generality(const struct rd_type *type)
{
    return type->kind == RD_KIND_FLOAT ? 2 : type->kind == RD_KIND_SIGNED;
}

static bool is_list(const struct rd_type *type)
{
    return type->kind == RD_KIND_ARRAY || type->kind == RD_KIND_VECTOR;
}

/* Whether the two are alike and `to` is large enough, but for the fields of structs. */
static bool holds(const struct rd_type *to, const struct rd_type *from)
{
    if (is_list(from))
        return is_list(to) && to->count >= from->count && holds(to->element, from->element);
    if (from->kind == RD_KIND_STRUCT)
        return to->kind == RD_KIND_STRUCT;
    return rd_type_is_scalar(to) && generality(to) >= generality(from) &&
           precision(to) >= precision(from);
}

/* `path` is empty for the value itself. */
static int check_part(const struct rd_type *from, const struct rd_type *to, const char *path,
                      struct rd_error *err)
{
    if (!holds(to, from))
        return rd_fail(err, RINGD_E_HAS_STATE, "change %s%s%s from %s to %s",
                       *path ? "field '" : "its type", path, *path ? "'" : "", from->name,
                       to->name);
    from = rd_base_type(from);
    to = rd_base_type(to);
    for (uint32_t i = 0; i < from->count; i++) {
        const struct rd_field *old = &from->fields[i], *new = rd_find_field(to, old->name);
        char inner[200];

        snprintf(inner, sizeof inner, "%s%s%s", path, *path ? "." : "", old->name);
        if (!new)
            return rd_fail(err, RINGD_E_HAS_STATE, "lose field '%s'", inner);
        if (check_part(old->type, new->type, inner, err))
            return err->status;
    }
    return RINGD_OK;
}

int rd_check_widening(const struct rd_type *from, const struct rd_type *to, struct rd_error *err)
{
    return check_part(from, to, "", err);
}

/* ---- Converting ---- */

bool rd_convert_number(const struct rd_type *from, const void *in, const struct rd_type *to,
                       void *out)
{
    msgpack_object value = rd_scalar_load(from, in), stored;
    uint64_t positive;
    int64_t negative;

    if (value.type == MSGPACK_OBJECT_BOOLEAN)
        value = (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = value.via.boolean}};
    if (!rd_scalar_store(to, &value, out))
        return false;
    if (from->kind == RD_KIND_FLOAT || to->kind != RD_KIND_FLOAT)
        return true;
    stored = rd_scalar_load(to, out);
    if (value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        return rd_value_signed(&stored, INT64_MIN, 0, &negative) && negative == value.via.i64;
    return rd_value_unsigned(&stored, UINT64_MAX, &positive) && positive == value.via.u64;
}

struct conversion {
    size_t in_stride, out_stride, count;
    uint64_t first;
    struct rd_error *err;
};

/* One part of the first value. The same part of the others follows at the strides. */
struct column {
    const struct rd_type *from, *to;
    const char *in;
    char *out;
};

static int refuse_number(const struct conversion *c, const struct column *column, size_t index,
                         const struct rd_field_path *path)
{
    msgpack_object value = rd_scalar_load(column->from, column->in + index * c->in_stride);
    char shown[RD_VALUE_TEXT];

    RD_FIELD_FAIL(path, c->err, "%s does not fit %s%s", rd_value_describe(&value, shown),
                  column->to->name, rd_scalar_hint(column->to, &value));
    return rd_error_prefix(c->err, "item %" PRIu64 ": ", c->first + index);
}

static int convert_numbers(const struct conversion *c, const struct column *column,
                           const struct rd_field_path *path)
{
    for (size_t i = 0; i < c->count; i++)
        if (!rd_convert_number(column->from, column->in + i * c->in_stride, column->to,
                               column->out + i * c->out_stride))
            return refuse_number(c, column, i, path);
    return RINGD_OK;
}

static int convert_column(const struct conversion *c, const struct column *column,
                          const struct rd_field_path *path)
{
    const struct rd_type *from = column->from, *to = column->to;

    if (from->hash == to->hash && from->kind != RD_KIND_BOOL) { /* which must be 0 or 1 */
        for (size_t i = 0; i < c->count; i++)
            memcpy(column->out + i * c->out_stride, column->in + i * c->in_stride, from->size);
        return RINGD_OK;
    }
    if (rd_type_is_scalar(from))
        return convert_numbers(c, column, path);
    for (uint32_t i = 0; i < from->count; i++) {
        struct rd_part old = rd_type_part(from, i);
        struct rd_part new =
            rd_type_part(to, old.name ? (uint32_t)(rd_find_field(to, old.name) - to->fields) : i);
        struct column part = {old.type, new.type, column->in + old.offset,
                              column->out + new.offset};

        if (convert_column(c, &part, &(struct rd_field_path){path, old.name, i}))
            return c->err->status;
    }
    return RINGD_OK;
}

int rd_convert_value(const struct rd_type *from, const void *in, const struct rd_type *to,
                     void *out, uint64_t first, size_t count, struct rd_error *err)
{
    return convert_column(&(struct conversion){from->size, to->size, count, first, err},
                          &(struct column){from, to, in, out}, NULL);
}
