/* Collects a schema's structs, messages and fields, checking their names, and finds messages. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/text.h"
#include "proto/schema/definition.h"

struct rd_schema *rd_schema_new(void)
{
    return calloc(1, sizeof(struct rd_schema));
}

static void free_definition(struct rd_definition *definition)
{
    for (uint32_t i = 0; definition->type.fields && i < definition->type.count; i++) {
        json_object_put(definition->fields[i].default_value);
        rd_buffer_free(&definition->fields[i].packed_default);
        json_object_put(definition->sources[i].labels);
        free(definition->sources[i].name);
        free(definition->sources[i].member);
        free(definition->sources[i].type);
        free(definition->sources[i].place);
    }
    free(definition->fields);
    free(definition->sources);
    free(definition->axes);
    free(definition->place);
    free(definition);
}

void rd_schema_free(struct rd_schema *schema)
{
    while (schema && schema->definitions) {
        struct rd_definition *definition = schema->definitions;

        schema->definitions = definition->next;
        free_definition(definition);
    }
    free(schema);
}

int rd_error_locate(const char *place, struct rd_error *err)
{
    return place ? rd_error_prefix(err, "%s: ", place) : err->status;
}

struct rd_definition *rd_schema_define(struct rd_schema *schema, enum rd_kind kind,
                                       const char *name, const char *place, struct rd_error *err)
{
    size_t size = strlen(name) + 1;
    struct rd_definition *definition = calloc(1, sizeof *definition + size);

    if (!definition || (place && !(definition->place = strdup(place)))) {
        free(definition);
        rd_fail(err, RINGD_E_SYSTEM, "out of memory");
        return NULL;
    }
    definition->type.kind = kind;
    definition->type.name = memcpy(definition->name, name, size);
    definition->type.align = 1;
    definition->next = schema->definitions;
    schema->definitions = definition;
    return definition;
}

struct rd_definition *rd_schema_struct(const struct rd_schema *schema, const char *name)
{
    for (unsigned i = 0; i < schema->struct_count; i++) {
        if (strcmp(schema->structs[i]->name, name) == 0)
            return (struct rd_definition *)schema->structs[i];
    }
    return NULL;
}

static int check_struct_name(const struct rd_schema *schema, const char *name, struct rd_error *err)
{
    const struct rd_definition *earlier = rd_schema_struct(schema, name);

    if (rd_builtin_type(name))
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "type '%s' is built in; choose another name",
                       name);
    if (rd_identifier_check(name, "type", err))
        return err->status;
    /* A caller's header would call these KERNEL_request and KERNEL_reply, like a message's. */
    if (strcmp(name, "request") == 0 || strcmp(name, "reply") == 0)
        return rd_fail(err, RINGD_E_BAD_MANIFEST,
                       "type '%s': that name is kept for messages; choose another", name);
    if (earlier)
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "type '%s' is defined twice%s%s", name,
                       earlier->place ? ", first at " : "", earlier->place ? earlier->place : "");
    if (schema->struct_count == RD_MAX_STRUCTS)
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "a kernel may have at most %d named types",
                       RD_MAX_STRUCTS);
    return RINGD_OK;
}

struct rd_type *rd_schema_add_struct(struct rd_schema *schema, const char *name, const char *place,
                                     struct rd_error *err)
{
    struct rd_definition *definition;

    if (check_struct_name(schema, name, err)) {
        rd_error_locate(place, err);
        return NULL;
    }
    definition = rd_schema_define(schema, RD_KIND_STRUCT, name, place, err);
    if (!definition)
        return NULL;
    schema->structs[schema->struct_count++] = &definition->type;
    return &definition->type;
}

static int check_message_name(const struct rd_schema *schema, const char *name,
                              struct rd_error *err)
{
    char shown[RD_IDENTIFIER_MAX + 1];

    if (!rd_name_is_valid(name, strlen(name), RD_MESSAGE_NAME_MAX))
        return rd_fail(err, RINGD_E_BAD_MANIFEST,
                       "message '%s': a name has up to %d bytes and matches [a-z_][a-z0-9_]*",
                       rd_printable(shown, sizeof shown, name, strlen(name)), RD_MESSAGE_NAME_MAX);
    if (rd_schema_find(schema, name) >= 0)
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "message '%s' is defined twice", name);
    if (schema->message_count == RD_MAX_MESSAGES)
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "a kernel may have at most %d messages",
                       RD_MAX_MESSAGES);
    return RINGD_OK;
}

static struct rd_type *define_half(struct rd_schema *schema, const char *message, const char *half,
                                   const char *place, struct rd_error *err)
{
    char name[RD_TYPE_NAME_BYTES];

    snprintf(name, sizeof name, "%s_%s", message, half);
    return (struct rd_type *)rd_schema_define(schema, RD_KIND_STRUCT, name, place, err);
}

struct rd_message *rd_schema_add_message(struct rd_schema *schema, const char *name,
                                         const char *place, struct rd_error *err)
{
    struct rd_message *message;

    if (check_message_name(schema, name, err)) {
        rd_error_locate(place, err);
        return NULL;
    }
    message = &schema->messages[schema->message_count];
    snprintf(message->name, sizeof message->name, "%s", name);
    message->request = define_half(schema, name, "request", place, err);
    message->reply = define_half(schema, name, "reply", place, err);
    if (!message->request || !message->reply)
        return NULL;
    schema->message_count++;
    return message;
}

static bool is_plain_text(const char *text)
{
    size_t len = strlen(text);

    for (size_t i = 0; i < len; i++)
        if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
            return false;
    return len > 0 && len <= RD_FIELD_NAME_MAX && rd_utf8_prefix(text, len) == len;
}

static int check_field_name(const struct rd_type *owner, const struct rd_field_spec *spec,
                            struct rd_error *err)
{
    const char *name = spec->name, *member = spec->member ? spec->member : name;
    char shown[RD_IDENTIFIER_MAX + 1];

    if (rd_identifier_check(member, spec->member ? "member" : "field", err)) {
        if (!spec->member)
            rd_join(err->text, sizeof err->text, "; ", "or give its name in C as `member`");
        return err->status;
    }
    if (!is_plain_text(name))
        return rd_fail(err, RINGD_E_BAD_MANIFEST,
                       "field '%s': a name is 1 to %d bytes of UTF-8, with no control characters",
                       rd_printable(shown, sizeof shown, name, strlen(name)), RD_FIELD_NAME_MAX);
    for (uint32_t i = 0; i < owner->count; i++) {
        if (strcmp(owner->fields[i].name, name) == 0)
            return rd_fail(err, RINGD_E_BAD_MANIFEST, "field '%s' is defined twice in %s", name,
                           owner->name);
        if (strcmp(owner->fields[i].member, member) == 0)
            return rd_fail(err, RINGD_E_BAD_MANIFEST, "fields '%s' and '%s' are both '%s' in C",
                           owner->fields[i].name, name, member);
    }
    if (owner->count == RD_MAX_FIELDS)
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "%s may have at most %d fields", owner->name,
                       RD_MAX_FIELDS);
    return RINGD_OK;
}

static bool make_room_for_field(struct rd_definition *definition)
{
    size_t count = definition->type.count + 1;
    struct rd_field *fields = reallocarray(definition->fields, count, sizeof *fields);
    struct rd_field_source *sources = reallocarray(definition->sources, count, sizeof *sources);

    if (fields)
        definition->type.fields = definition->fields = fields;
    if (sources)
        definition->sources = sources;
    return fields && sources;
}

int rd_struct_add_field(struct rd_type *owner, const struct rd_field_spec *spec,
                        struct rd_error *err)
{
    struct rd_definition *definition = (struct rd_definition *)owner;
    struct rd_field_source *source;

    if (check_field_name(owner, spec, err))
        return rd_error_locate(spec->place, err);
    if (!make_room_for_field(definition))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    source = &definition->sources[owner->count];
    *source = (struct rd_field_source){.name = strdup(spec->name),
                                       .member = spec->member ? strdup(spec->member) : NULL,
                                       .type = strdup(spec->type),
                                       .place = spec->place ? strdup(spec->place) : NULL,
                                       .labels = json_object_get(spec->labels),
                                       .has_offset = spec->has_offset,
                                       .offset = spec->offset};
    definition->fields[owner->count++] =
        (struct rd_field){.name = source->name,
                          .member = spec->member ? source->member : source->name,
                          .row_length = spec->row_length,
                          .default_value = json_object_get(spec->default_value)};
    if (!source->name || !source->type || (spec->member && !source->member) ||
        (spec->place && !source->place))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    return RINGD_OK;
}

int rd_schema_find(const struct rd_schema *schema, const char *name)
{
    for (unsigned i = 0; i < schema->message_count; i++) {
        if (strcmp(schema->messages[i].name, name) == 0)
            return (int)i;
    }
    return RINGD_E_UNKNOWN_TYPE;
}

int rd_schema_select(const struct rd_schema *schema, const char *name, uint32_t index,
                     struct rd_error *err)
{
    char known[320];
    int found = RINGD_E_UNKNOWN_TYPE;

    if (*name)
        found = rd_schema_find(schema, name);
    else if (index < schema->message_count)
        found = (int)index;
    if (found >= 0)
        return found;
    known[0] = '\0';
    for (unsigned i = 0; i < schema->message_count; i++)
        rd_join(known, sizeof known, ", ", "%s", schema->messages[i].name);
    if (strlen(known) == sizeof known - 1)
        memcpy(known + sizeof known - sizeof "...", "...", sizeof "...");
    if (*name)
        return rd_fail(err, found, "no message type '%s'; the kernel has: %s", name, known);
    return rd_fail(err, found, "no message type %" PRIu32 "; counting from 0, the kernel has: %s",
                   index, known);
}
