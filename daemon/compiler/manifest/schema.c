/*
 * Turns a manifest's `types`, requests and replies into a schema.
 *
 * YAML leaves it to the reader whether `007` or "1.5" is a number or text, so a default can only
 * be read once its field's type is known. The schema is therefore built twice: first without
 * defaults, to resolve the types, then with them.
 */
#include "daemon/compiler/manifest/internal.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/schema/scalar.h"

/* A field's long form. */
struct field_form {
    const char *type, *member;
    const struct rd_yaml *default_value, *labels;
    uint64_t offset;
    uint32_t row_length;
};

static const struct rd_key field_keys[] = {
    {RD_KEY(field_form, type, STRING), .required = true},
    {RD_KEY(field_form, member, STRING)},
    {"default", RD_KEY_NODE, .offset = offsetof(struct field_form, default_value)},
    {RD_KEY(field_form, labels, NODE)},
    {RD_KEY(field_form, offset, U64), .min = 0, .max = RD_MAX_TYPE_BYTES},
    {RD_KEY(field_form, row_length, U32), .min = 1, .max = RD_MAX_TYPE_BYTES},
    {0},
};

static const char *place_of(const struct rd_yaml *node)
{
    return rd_format(node->arena, "%s:%u", node->file, node->line);
}

/* NULL if it is no number. */
static json_object *number_of(const struct rd_yaml *node)
{
    struct rd_error ignored;
    int64_t whole;
    char *end;
    if (strcmp(node->text, "-0.0") != 0 &&
        rd_yaml_integer(node, INT64_MIN, INT64_MAX, &whole, &ignored) == 0)
        return json_object_new_int64(whole);
    errno = 0;
    uint64_t large = strtoull(node->text, &end, strncasecmp(node->text, "0x", 2) ? 10 : 16);
    if (!errno && !*end && large > INT64_MAX && node->text[0] != '-')
        return json_object_new_uint64(large);
    double real = strtod(node->text, &end);
    return end != node->text && !*end && isfinite(real) ? json_object_new_double(real) : NULL;
}

static json_object *scalar_of(const struct rd_yaml *node, const struct rd_type *type)
{
    struct rd_error ignored;
    bool truth;
    json_object *value = NULL;
    if (type && type->kind == RD_KIND_BOOL && rd_yaml_bool(node, &truth, &ignored) == 0)
        value = json_object_new_boolean(truth);
    else if (type && type->nesting == 0)
        value = number_of(node);
    return value ? value : json_object_new_string(node->text);
}

/* The type of item `index` of `node`, if `node` is a value of `type`. */
static const struct rd_type *part_type(const struct rd_type *type, const struct rd_yaml *node,
                                       size_t index)
{
    if (type && type->kind == RD_KIND_TENSOR) /* its values lie at any depth */
        return node->kind == RD_YAML_MAP && strcmp(node->items[index]->key, "shape") == 0
                   ? rd_builtin_type("u32")
                   : type;
    if (type && rd_type_is_scalar(type))
        return type;
    if (!type || type->kind != RD_KIND_STRUCT)
        return type ? type->element : NULL;
    for (uint32_t i = 0; i < type->count; i++)
        if (node->kind == RD_YAML_LIST ? i == index
                                       : strcmp(type->fields[i].name, node->items[index]->key) == 0)
            return type->fields[i].type;
    return NULL;
}

/* What does not suit `type`, which may be NULL, is passed on for the schema to refuse. */
static json_object *value_of(const struct rd_yaml *node, const struct rd_type *type)
{
    if (node->kind == RD_YAML_NULL)
        return NULL;
    if (node->kind == RD_YAML_SCALAR)
        return scalar_of(node, type && type->kind == RD_KIND_TENSOR ? type->element : type);
    bool list = node->kind == RD_YAML_LIST;
    json_object *value = list ? json_object_new_array() : json_object_new_object();
    for (size_t i = 0; i < node->count; i++) {
        json_object *part = value_of(node->items[i], part_type(type, node, i));
        if (list)
            json_object_array_add(value, part);
        else
            json_object_object_add(value, node->items[i]->key, part);
    }
    return value;
}

static int add_field(struct rd_type *owner, const struct rd_yaml *node, const struct rd_type *type,
                     struct rd_error *err)
{
    struct field_form form = {.type = node->text, .offset = UINT64_MAX};
    if (node->kind == RD_YAML_NULL || node->kind == RD_YAML_LIST)
        return rd_yaml_fail(node, err,
                            "expected a type, such as f32 or f32[], or {type, default, offset}");
    if (node->kind == RD_YAML_MAP && rd_yaml_read(node, field_keys, &form, err))
        return err->status;

    struct rd_field_spec spec = {
        .name = node->key,
        .member = form.member,
        .type = form.type,
        .has_offset = form.offset != UINT64_MAX,
        .offset = form.offset,
        .row_length = form.row_length,
        .default_value = type && form.default_value ? value_of(form.default_value, type) : NULL,
        .labels = form.labels ? value_of(form.labels, NULL) : NULL,
        .place = place_of(node),
    };
    int status = rd_struct_add_field(owner, &spec, err);
    json_object_put(spec.default_value);
    json_object_put(spec.labels);
    return status;
}

/* `resolved` is the same struct from the first pass, or NULL during that pass. */
static int add_fields(struct rd_type *owner, const struct rd_yaml *map,
                      const struct rd_type *resolved, struct rd_error *err)
{
    int status = rd_yaml_expect(map, RD_YAML_MAP, err);
    for (size_t i = 0; !status && map && i < map->count; i++)
        status = add_field(owner, map->items[i], part_type(resolved, map, i), err);
    return status;
}

static int add_struct(struct rd_schema *schema, const char *name, const struct rd_yaml *fields,
                      struct rd_schema *resolved, struct rd_error *err)
{
    struct rd_type *type = rd_schema_add_struct(schema, name, place_of(fields), err);
    if (!type)
        return err->status;
    return add_fields(type, fields, resolved ? rd_schema_type(resolved, name, err) : NULL, err);
}

static int add_structs(struct rd_schema *schema, const struct rd_yaml *map,
                       struct rd_schema *resolved, struct rd_error *err)
{
    int status = rd_yaml_expect(map, RD_YAML_MAP, err);
    for (size_t i = 0; !status && map && i < map->count; i++)
        status = add_struct(schema, map->items[i]->key, map->items[i], resolved, err);
    return status;
}

static int add_message(struct rd_schema *schema, const struct rd_yaml *node,
                       const struct rd_message *resolved, struct rd_error *err)
{
    struct rd_message *types =
        rd_schema_add_message(schema, rd_yaml_get(node, "name")->text, place_of(node), err);
    if (!types || add_fields(types->request, rd_yaml_given(node, "request"),
                             resolved ? resolved->request : NULL, err))
        return err->status;
    return add_fields(types->reply, rd_yaml_given(node, "reply"), resolved ? resolved->reply : NULL,
                      err);
}

static int build(struct rd_manifest *m, struct rd_schema *resolved, struct rd_error *err)
{
    m->kernel.schema = rd_must(rd_schema_new());
    for (unsigned i = m->file_count; i-- > 0;)
        if (add_structs(m->kernel.schema, rd_yaml_get(m->files[i], "types"), resolved, err))
            return err->status;
    for (const struct rd_route_form *r = m->route_forms; r < m->route_forms + m->kernel.route_count;
         r++)
        if (r->fields && r->fields->count &&
            add_struct(m->kernel.schema, r->type_name, r->fields, resolved, err))
            return err->status;
    for (unsigned i = 0; i < m->kernel.message_count; i++)
        if (add_message(m->kernel.schema, rd_manifest_key(m, "messages")->items[i],
                        resolved ? &resolved->messages[i] : NULL, err))
            return err->status;
    return rd_schema_finish(m->kernel.schema, err);
}

int rd_read_schema(struct rd_manifest *m, struct rd_error *err)
{
    if (build(m, NULL, err))
        return err->status;
    struct rd_schema *resolved = m->kernel.schema;
    int status = build(m, resolved, err);
    rd_schema_free(resolved);
    return status;
}
