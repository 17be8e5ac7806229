/* Writes and reads the text of a kernel's state types. */
#include "daemon/storage/state_types.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/text.h"

#define MAX_WORDS 4

/* ---- Writing ---- */

static bool uses(const struct rd_type *type, const struct rd_type *named)
{
    type = rd_base_type(type);
    for (uint32_t i = 0; type != named && i < type->count; i++)
        if (uses(type->fields[i].type, named))
            return true;
    return type == named;
}

static bool is_in_state(const struct rd_description *kernel, const struct rd_type *named)
{
    for (unsigned i = 0; i < kernel->state_count; i++)
        if (uses(kernel->states[i].type, named))
            return true;
    return false;
}

void rd_write_state_types(char text[RD_STATE_TYPES_BYTES], const struct rd_description *kernel)
{
    const struct rd_schema *schema = kernel->schema;

    memset(text, 0, RD_STATE_TYPES_BYTES);
    for (unsigned i = 0; i < schema->struct_count; i++) {
        const struct rd_type *type = schema->structs[i];
        uint32_t fields = is_in_state(kernel, type) ? type->count : 0;

        for (const struct rd_field *field = type->fields; field < type->fields + fields; field++)
            rd_join(text, RD_STATE_TYPES_BYTES, "", "%s %s %s %u\n", type->name, field->name,
                    field->type->name, field->offset);
    }
    for (unsigned i = 0; i < kernel->state_count; i++)
        if (!rd_builtin_type(kernel->states[i].type->name))
            rd_join(text, RD_STATE_TYPES_BYTES, "", "%s %s\n", kernel->states[i].name,
                    kernel->states[i].type->name);
    if (strlen(text) + 1 == RD_STATE_TYPES_BYTES)
        memset(text, 0, RD_STATE_TYPES_BYTES);
}

/* ---- Reading ---- */

/* Splits the next line in place, and returns how many words it has; 0 at the end. */
static unsigned next_line(char **rest, const char *words[MAX_WORDS])
{
    char *line = strsep(rest, "\n");
    unsigned count = 0;

    while (line && *line && count < MAX_WORDS)
        words[count++] = strsep(&line, " ");
    return count;
}

/* Leaves in `spellings` the type of each state that the text names. */
static int read_lines(struct rd_schema *schema, const struct rd_kernel_plan *plan, char *text,
                      const char *spellings[RD_MAX_STATES], struct rd_error *err)
{
    struct rd_type *owner = NULL;
    const char *words[MAX_WORDS];

    for (unsigned count; (count = next_line(&text, words));) {
        for (uint32_t i = 0; count == 2 && i < plan->state_count; i++)
            if (strcmp(plan->states[i].name, words[0]) == 0)
                spellings[i] = words[1];
        if (count != MAX_WORDS)
            continue;

        struct rd_field_spec field = {.name = words[1],
                                      .type = words[2],
                                      .has_offset = true,
                                      .offset = strtoul(words[3], 0, 10)};

        if (!owner || strcmp(owner->name, words[0]) != 0)
            owner = rd_schema_add_struct(schema, words[0], NULL, err);
        if (!owner || rd_struct_add_field(owner, &field, err))
            return err->status;
    }
    return rd_schema_finish(schema, err);
}

static const struct rd_type *find_builtin(uint64_t hash)
{
    static const char *const names[] = {
        "bool", "i8",  "i16", "i32",    "i64",    "u8",     "u16",     "u32",     "u64",
        "f16",  "f32", "f64", "float2", "float3", "float4", "double2", "double3", "double4",
    };

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (rd_builtin_type(names[i])->hash == hash)
            return rd_builtin_type(names[i]);
    return NULL;
}

void rd_read_state_types(struct rd_state_types *types, const struct rd_kernel_plan *plan)
{
    const char *spellings[RD_MAX_STATES] = {0};
    char text[RD_STATE_TYPES_BYTES];
    struct rd_error ignored;
    bool known;

    memcpy(text, plan->types, sizeof text);
    *types = (struct rd_state_types){.schema = rd_schema_new()};
    known = types->schema && !read_lines(types->schema, plan, text, spellings, &ignored);
    for (uint32_t i = 0; i < plan->state_count; i++) {
        const struct rd_type *type = known && spellings[i]
                                         ? rd_schema_type(types->schema, spellings[i], &ignored)
                                         : find_builtin(plan->states[i].layout);

        if (type && type->hash == plan->states[i].layout && !type->span_count)
            types->of[i] = type;
    }
}

void rd_release_state_types(struct rd_state_types *types)
{
    rd_schema_free(types->schema);
}
