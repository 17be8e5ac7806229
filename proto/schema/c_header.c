/* Writes a schema's structs as C for callers, or as CUDA C++ for handlers. */
#include "proto/schema/c_header.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define NAME_BYTES 160 /* a kernel's id, an underscore and an identifier */

/* The field with the lowest offset from `from` on, or NULL. */
static const struct rd_field *field_from(const struct rd_type *type, uint32_t from)
{
    const struct rd_field *first = NULL;

    for (uint32_t i = 0; i < type->count; i++) {
        const struct rd_field *field = &type->fields[i];

        if (field->offset >= from && (!first || field->offset < first->offset))
            first = field;
    }
    return first;
}

/* In all that follows, a NULL `kernel` means the handlers' dialect. */
static void write_members(FILE *out, const struct rd_type *type, const char *kernel)
{
    const struct rd_field *field;

    for (uint32_t end = 0; (field = field_from(type, end));
         end = field->offset + field->type->size) {
        if (field->offset > rd_align_up(end, field->type->align))
            fprintf(out, "    uint8_t ringd_padding_%" PRIu32 "[%" PRIu32 "];\n", end,
                    field->offset - end);
        fputs("    ", out);
        rd_type_declare(out, field->type, field->member, kernel);
        fputc(';', out);
        /* These are the types that C has no name of its own for. */
        if (kernel && field->type->kind != RD_KIND_STRUCT &&
            (field->type->element || field->type->header))
            fprintf(out, " /* %s */", field->type->name);
        fputc('\n', out);
    }
}

static void write_struct(FILE *out, const struct rd_type *type, const char *name,
                         const char *kernel)
{
    fprintf(out, "\n%sstruct %s {\n", kernel ? "typedef " : "", name);
    write_members(out, type, kernel);
    fprintf(out, "}%s%s;\n", kernel ? " " : "", kernel ? name : "");
    if (type->size == 0)
        return;
    fprintf(out, "static_assert(sizeof(struct %s) == %" PRIu32 ", \"size\");\n", name, type->size);
    fprintf(out, "static_assert(alignof(struct %s) == %" PRIu32 ", \"alignment\");\n", name,
            type->align);
    for (uint32_t i = 0; i < type->count; i++)
        fprintf(out, "static_assert(%s(struct %s, %s) == %" PRIu32 ", \"offset\");\n",
                kernel ? "offsetof" : "RINGD_OFFSET_OF", name, type->fields[i].member,
                type->fields[i].offset);
}

static const char *in_capitals(char out[NAME_BYTES], const char *name)
{
    snprintf(out, NAME_BYTES, "%s", name);
    for (char *c = out; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return out;
}

static void write_half_for_caller(FILE *out, const struct rd_type *type, const char *stem,
                                  const char *half, const char *kernel)
{
    char name[NAME_BYTES + sizeof "_request"];

    snprintf(name, sizeof name, "%s_%s", stem, half);
    if (type->size > 0)
        write_struct(out, type, name, kernel);
    else
        fprintf(out, "\n/* The %s is empty: its payload has no bytes. */\n", half);
}

static void write_message_for_caller(FILE *out, const struct rd_message *message, unsigned index,
                                     const char *kernel)
{
    char stem[NAME_BYTES], capitals[NAME_BYTES];

    if (strcmp(message->name, kernel) == 0)
        snprintf(stem, sizeof stem, "%s", kernel);
    else
        snprintf(stem, sizeof stem, "%s_%s", kernel, message->name);
    fprintf(out, "\n/* ---- %s ---- */\n\n#define %s_TYPE %u /* for ringd_request.type */\n",
            message->name, in_capitals(capitals, stem), index);
    write_half_for_caller(out, message->request, stem, "request", kernel);
    write_half_for_caller(out, message->reply, stem, "reply", kernel);
}

void rd_write_caller_header(FILE *out, const struct rd_schema *schema, const char *kernel)
{
    char name[NAME_BYTES];

    in_capitals(name, kernel);
    fprintf(out,
            "/* The messages of kernel %s. Written by `ringctl header`; do not edit. */\n"
            "#ifndef RINGD_MESSAGES_OF_%s\n"
            "#define RINGD_MESSAGES_OF_%s\n\n"
            "#include <ringd/ringd.h>\n\n"
            "#ifndef __cplusplus\n"
            "#include <assert.h>\n"
            "#include <stdalign.h>\n"
            "#include <stdbool.h>\n"
            "#endif\n\n"
            "#define %s_KERNEL \"%s\"\n"
            "#define %s_SCHEMA UINT64_C(%" PRIu64 ") /* for ringd_queue_options.schema */\n",
            kernel, name, name, name, kernel, name, schema->hash);
    for (unsigned i = 0; i < schema->struct_count; i++) {
        snprintf(name, sizeof name, "%s_%s", kernel, schema->structs[i]->name);
        write_struct(out, schema->structs[i], name, kernel);
    }
    for (unsigned i = 0; i < schema->message_count; i++)
        write_message_for_caller(out, &schema->messages[i], i, kernel);
    fputs("\n#endif\n", out);
}

/* Includes the header that `type` needs, unless it is the one included last. */
static void include_for(FILE *out, const struct rd_type *type, const char **last)
{
    if (type->header && type->header != *last) {
        fprintf(out, "#include <%s>\n", type->header);
        *last = type->header;
    }
}

static void write_includes(FILE *out, const struct rd_description *kernel, bool gpu)
{
    const struct rd_schema *schema = kernel->schema;
    const char *last = NULL;

    if (gpu && kernel->compile.cooperative_groups)
        fputs("#include <cooperative_groups.h>\n", out);
    for (unsigned i = 0; i < schema->struct_count; i++)
        include_for(out, schema->structs[i], &last);
    for (unsigned i = 0; i < schema->message_count; i++) {
        include_for(out, schema->messages[i].request, &last);
        include_for(out, schema->messages[i].reply, &last);
    }
    for (unsigned i = 0; i < kernel->state_count; i++)
        include_for(out, kernel->states[i].type, &last);
}

void rd_write_handler_types(FILE *out, const struct rd_description *kernel, bool gpu)
{
    const struct rd_schema *schema = kernel->schema;

    fputs("/* The types of this kernel, generated from its manifest. */\n"
          "#ifndef RINGD_TYPES_H\n"
          "#define RINGD_TYPES_H\n\n"
          "#ifdef __CUDACC_RTC__ /* which has no offsetof */\n"
          "#define RINGD_OFFSET_OF(type, member) __INTADDR__(&((type *)0)->member)\n"
          "#else\n"
          "#define RINGD_OFFSET_OF(type, member) __builtin_offsetof(type, member)\n"
          "#endif\n\n",
          out);
    write_includes(out, kernel, gpu);
    for (unsigned i = 0; i < schema->struct_count; i++)
        write_struct(out, schema->structs[i], schema->structs[i]->name, NULL);
    for (unsigned i = 0; i < schema->message_count; i++) {
        const struct rd_message *message = &schema->messages[i];

        write_struct(out, message->request, message->request->name, NULL);
        write_struct(out, message->reply, message->reply->name, NULL);
        if (kernel->messages[i].batch)
            fprintf(out, "\ntypedef ringd_batch_of<%s, %s> %s_batch;\n", message->request->name,
                    message->reply->name, message->name);
    }
    for (unsigned i = 0; i < kernel->state_count; i++) {
        char name[NAME_BYTES];

        snprintf(name, sizeof name, "ringd_state_type_%s", kernel->states[i].name);
        fputs("\ntypedef ", out);
        rd_type_declare(out, kernel->states[i].type, name, NULL);
        fputs(";\n", out);
    }
    fputs("\n#undef RINGD_OFFSET_OF\n\n#endif\n", out);
}
