/* Helpers for the tests of proto/. */
#include "tests/unit/support.h"

#include <ctype.h>
#include <ftw.h>
#include <stdlib.h>

#include "proto/base/json.h"

json_object *json_of(const char *text)
{
    enum json_tokener_error error;
    json_object *value = json_tokener_parse_verbose(text, &error); /* which takes single quotes */

    cr_assert_eq(error, json_tokener_success, "%s: %s", text, json_tokener_error_desc(error));
    return value;
}

void append_msgpack(struct rd_buffer *out, const char *text)
{
    if (strncmp(text, "0x", 2) != 0) {
        json_object *value = json_of(text);

        rd_json_pack(out, value);
        json_object_put(value);
        return;
    }
    for (text += 2; *text; text++) {
        if (isxdigit((unsigned char)*text)) {
            uint8_t byte = (uint8_t)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);

            rd_buffer_append(out, &byte, 1);
            text++;
        }
    }
}

static int add_field(struct rd_type *owner, char *statement, const char *place,
                     struct rd_error *err)
{
    char *declaration = strsep(&statement, "=");
    char *typed = strsep(&declaration, "@");
    char *name = strsep(&typed, ":");
    struct rd_field_spec spec = {.name = name,
                                 .type = typed,
                                 .has_offset = declaration != NULL,
                                 .offset = declaration ? strtoull(declaration, NULL, 10) : 0,
                                 .default_value = statement ? json_of(statement) : NULL,
                                 .place = place};
    int status = rd_struct_add_field(owner, &spec, err);

    json_object_put(spec.default_value);
    return status;
}

static int add_statements(struct rd_schema *schema, char *text, struct rd_error *err)
{
    struct rd_type *owner = NULL;

    for (unsigned line = 1; text; line++) {
        char *statement = strsep(&text, ";"), place[16];

        statement += strspn(statement, " ");
        snprintf(place, sizeof place, "t:%u", line);
        if (strncmp(statement, "type ", 5) == 0) {
            owner = rd_schema_add_struct(schema, statement + 5, place, err);
        } else if (strncmp(statement, "message ", 8) == 0) {
            struct rd_message *message = rd_schema_add_message(schema, statement + 8, place, err);

            owner = message ? message->request : NULL;
        } else if (strcmp(statement, "reply") == 0) {
            owner = schema->messages[schema->message_count - 1].reply;
        } else if (add_field(owner, statement, place, err)) {
            return err->status;
        }
        if (!owner)
            return err->status;
    }
    return rd_schema_finish(schema, err);
}

struct rd_schema *try_schema(const char *text, struct rd_error *err)
{
    struct rd_schema *schema = rd_schema_new();
    char *copy = strdup(text);
    int status = add_statements(schema, copy, err);

    free(copy);
    if (status == RINGD_OK)
        return schema;
    rd_schema_free(schema);
    return NULL;
}

struct rd_schema *schema_of(const char *text)
{
    struct rd_error err = {0};
    struct rd_schema *schema = try_schema(text, &err);

    cr_assert_not_null(schema, "%s: %s", text, err.text);
    return schema;
}

static char scratch[] = "/tmp/ringd-unit-XXXXXX";
static bool scratch_exists;

const char *scratch_dir(void)
{
    if (!scratch_exists)
        cr_assert_not_null(mkdtemp(scratch));
    scratch_exists = true;
    return scratch;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

void remove_scratch_dir(void)
{
    if (scratch_exists)
        nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
