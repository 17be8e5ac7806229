/* A schema to and from the "types" and "messages" of a kernel's description. */
#include "proto/base/keys.h"
#include "proto/schema/types.h"

static json_object *struct_to_json(const struct rd_type *type)
{
    json_object *json = json_object_new_object();
    json_object *fields = json_object_new_array();

    for (uint32_t i = 0; i < type->count; i++) {
        const struct rd_field *field = &type->fields[i];
        json_object *entry = json_object_new_object();

        rd_json_set_string(entry, "name", field->name);
        if (field->member != field->name)
            rd_json_set_string(entry, "member", field->member);
        rd_json_set_string(entry, "type", field->type->name);
        rd_json_set_u64(entry, "offset", field->offset);
        if (field->row_length)
            rd_json_set_u64(entry, "row_length", field->row_length);
        if (field->type->labels)
            json_object_object_add(entry, "labels", json_object_get(field->type->labels));
        if (field->default_value)
            json_object_object_add(entry, "default", json_object_get(field->default_value));
        json_object_array_add(fields, entry);
    }
    rd_json_set_u64(json, "size", type->size);
    rd_json_set_u64(json, "align", type->align);
    json_object_object_add(json, "fields", fields);
    return json;
}

static uint64_t hash_on(uint64_t hash, json_object *value)
{
    for (const char *at = rd_json_text(value, false); *at; at++)
        hash = (hash ^ (uint8_t)*at) * UINT64_C(0x100000001b3);
    return hash;
}

void rd_schema_to_json(const struct rd_schema *schema, json_object *description)
{
    json_object *types = json_object_new_object();
    json_object *messages = json_object_new_array();

    for (unsigned i = 0; i < schema->struct_count; i++)
        json_object_object_add(types, schema->structs[i]->name, struct_to_json(schema->structs[i]));
    for (unsigned i = 0; i < schema->message_count; i++) {
        const struct rd_message *message = &schema->messages[i];
        json_object *entry = json_object_new_object();

        rd_json_set_string(entry, "name", message->name);
        json_object_object_add(entry, "request", struct_to_json(message->request));
        json_object_object_add(entry, "reply", struct_to_json(message->reply));
        json_object_array_add(messages, entry);
    }
    rd_json_set_u64(description, "schema", schema->hash);
    /* It covers the defaults too. Like the other, it is never 0, and fits a double. */
    rd_json_set_u64(description, "strict_schema",
                    hash_on(hash_on(schema->hash, types), messages) >> 11 | 1);
    json_object_object_add(description, "types", types);
    json_object_object_add(description, "messages", messages);
}

static int add_fields(struct rd_type *owner, json_object *json, struct rd_error *err)
{
    static const struct rd_key keys[] = {
        {"name", RD_KEY_STRING, .offset = offsetof(struct rd_field_spec, name)},
        {"member", RD_KEY_STRING, .offset = offsetof(struct rd_field_spec, member),
         .optional = true},
        {"type", RD_KEY_STRING, .offset = offsetof(struct rd_field_spec, type)},
        {"offset", RD_KEY_U64, .offset = offsetof(struct rd_field_spec, offset)},
        {"row_length", RD_KEY_U32, .offset = offsetof(struct rd_field_spec, row_length),
         .optional = true},
        {0},
    };
    json_object *fields;

    if (rd_json_require(json, "fields", json_type_array, &fields, err))
        return rd_error_prefix(err, "%s: ", owner->name);
    for (size_t i = 0; i < rd_json_length(fields); i++) {
        json_object *entry = json_object_array_get_idx(fields, i);
        struct rd_field_spec spec = {.has_offset = true,
                                     .default_value = json_object_object_get(entry, "default"),
                                     .labels = json_object_object_get(entry, "labels")};

        if (rd_keys_from_json(keys, entry, &spec, err) || rd_struct_add_field(owner, &spec, err))
            return rd_error_prefix(err, "%s: ", owner->name);
    }
    return RINGD_OK;
}

static int add_message(struct rd_schema *schema, json_object *entry, struct rd_error *err)
{
    json_object *name, *request, *reply;
    struct rd_message *message;

    if (rd_json_require(entry, "name", json_type_string, &name, err) ||
        rd_json_require(entry, "request", json_type_object, &request, err) ||
        rd_json_require(entry, "reply", json_type_object, &reply, err) ||
        !(message = rd_schema_add_message(schema, json_object_get_string(name), NULL, err)) ||
        add_fields(message->request, request, err))
        return err->status;
    return add_fields(message->reply, reply, err);
}

static int read_schema(struct rd_schema *schema, json_object *description, struct rd_error *err)
{
    json_object *hash, *types, *messages;

    if (rd_json_require(description, "schema", json_type_int, &hash, err) ||
        rd_json_require(description, "types", json_type_object, &types, err) ||
        rd_json_require(description, "messages", json_type_array, &messages, err))
        return err->status;
    json_object_object_foreach (types, name, layout) {
        struct rd_type *type = rd_schema_add_struct(schema, name, NULL, err);

        if (!type || add_fields(type, layout, err))
            return err->status;
    }
    for (size_t i = 0; i < rd_json_length(messages); i++)
        if (add_message(schema, json_object_array_get_idx(messages, i), err))
            return rd_error_prefix(err, "messages: item %zu: ", i);
    if (rd_schema_finish(schema, err))
        return err->status;
    if (schema->hash != json_object_get_uint64(hash))
        return rd_fail(err, RINGD_E_UNSUPPORTED, "its schema hash does not match its types");
    return RINGD_OK;
}

struct rd_schema *rd_schema_from_json(json_object *description, struct rd_error *err)
{
    struct rd_schema *schema = rd_schema_new();

    if (!schema) {
        rd_fail(err, RINGD_E_SYSTEM, "out of memory");
        return NULL;
    }
    if (read_schema(schema, description, err) == RINGD_OK)
        return schema;
    rd_schema_free(schema);
    if (err->status != RINGD_E_SYSTEM)
        err->status = RINGD_E_UNSUPPORTED;
    return NULL;
}
