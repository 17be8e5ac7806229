/* A schema to and from the "types" and "messages" of a kernel's description. */
#include "proto/json.h"
#include "proto/types.h"

static json_object *struct_to_json(const struct rd_type *type)
{
    json_object *json = json_object_new_object();
    json_object *fields = json_object_new_array();

    for (uint32_t i = 0; i < type->count; i++) {
        const struct rd_field *field = &type->fields[i];
        json_object *entry = json_object_new_object();

        rd_json_set_string(entry, "name", field->name);
        rd_json_set_string(entry, "type", field->type->name);
        rd_json_set_u64(entry, "offset", field->offset);
        if (field->row_length)
            rd_json_set_u64(entry, "row_length", field->row_length);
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
    json_object *fields = rd_json_member(json, "fields", json_type_array);

    for (size_t i = 0; i < rd_json_length(fields); i++) {
        json_object *entry = json_object_array_get_idx(fields, i);
        struct rd_field_spec spec = {.name = rd_json_string(entry, "name", ""),
                                     .type = rd_json_string(entry, "type", ""),
                                     .has_offset = true,
                                     .offset = rd_json_u64(entry, "offset", 0),
                                     .row_length = (uint32_t)rd_json_u64(entry, "row_length", 0),
                                     .default_value = json_object_object_get(entry, "default")};

        if (rd_struct_add_field(owner, &spec, err))
            return err->status;
    }
    return RINGD_OK;
}

static int add_structs(struct rd_schema *schema, json_object *types, struct rd_error *err)
{
    struct json_object_iter entry;

    if (!types)
        return RINGD_OK;
    json_object_object_foreachC(types, entry)
    {
        struct rd_type *type = rd_schema_add_struct(schema, entry.key, NULL, err);

        if (!type || add_fields(type, entry.val, err))
            return err->status;
    }
    return RINGD_OK;
}

static int add_messages(struct rd_schema *schema, json_object *messages, struct rd_error *err)
{
    for (size_t i = 0; i < rd_json_length(messages); i++) {
        json_object *entry = json_object_array_get_idx(messages, i);
        struct rd_message *message =
            rd_schema_add_message(schema, rd_json_string(entry, "name", ""), NULL, err);

        if (!message ||
            add_fields(message->request, json_object_object_get(entry, "request"), err) ||
            add_fields(message->reply, json_object_object_get(entry, "reply"), err))
            return err->status;
    }
    return RINGD_OK;
}

static int read_schema(struct rd_schema *schema, json_object *description, struct rd_error *err)
{
    if (add_structs(schema, rd_json_member(description, "types", json_type_object), err) ||
        add_messages(schema, json_object_object_get(description, "messages"), err) ||
        rd_schema_finish(schema, err))
        return err->status;
    if (schema->hash != rd_json_u64(description, "schema", 0))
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
    if (err->status == RINGD_E_BAD_MANIFEST)
        err->status = RINGD_E_UNSUPPORTED;
    rd_error_prefix(err, "this version of ringd cannot use the kernel's description: ");
    return NULL;
}
