/* The table of built-in types, and what can be asked of any type. */
#include "proto/schema/types.h"

#include <inttypes.h>
#include <string.h>

/* clang-format off */
enum {
    BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64,
    FLOAT2, FLOAT3, FLOAT4, DOUBLE2, DOUBLE3, DOUBLE4, BYTES, STRING, BUILTIN_COUNT
};

/* A built-in's hash is its place in this list, and callers are built against it: only append. */
#define SCALAR(ID, text, KIND, bytes, cuda, c, include)                                            \
    [ID] = {.kind = RD_KIND_##KIND, .name = (text), .size = (bytes), .align = (bytes),             \
            .hash = (ID), .cuda_name = (cuda), .c_name = (c), .header = (include)}
#define VECTOR(ID, text, OF, n, bytes, alignment, cuda)                                            \
    [ID] = {.kind = RD_KIND_VECTOR, .name = (text), .size = (bytes), .align = (alignment),         \
            .count = (n), .element = &builtins[OF], .nesting = 1, .hash = (ID), .cuda_name = (cuda)}
#define SPAN(ID, text, of)                                                                         \
    [ID] = {.kind = RD_KIND_##ID, .name = (text), .size = 8, .align = 4, .element = (of),          \
            .span_count = 1, .nesting = 1, .hash = (ID)}

static const struct rd_type character = {
    .kind = RD_KIND_UNSIGNED, .name = "char", .size = 1, .align = 1,
    .cuda_name = "char", .c_name = "char",
};

static const struct rd_type builtins[BUILTIN_COUNT] = {
    SCALAR(BOOL, "bool", BOOL,     1, "bool",     "bool",     NULL),
    SCALAR(I8,   "i8",   SIGNED,   1, "int8_t",   "int8_t",   NULL),
    SCALAR(I16,  "i16",  SIGNED,   2, "int16_t",  "int16_t",  NULL),
    SCALAR(I32,  "i32",  SIGNED,   4, "int32_t",  "int32_t",  NULL),
    SCALAR(I64,  "i64",  SIGNED,   8, "int64_t",  "int64_t",  NULL),
    SCALAR(U8,   "u8",   UNSIGNED, 1, "uint8_t",  "uint8_t",  NULL),
    SCALAR(U16,  "u16",  UNSIGNED, 2, "uint16_t", "uint16_t", NULL),
    SCALAR(U32,  "u32",  UNSIGNED, 4, "uint32_t", "uint32_t", NULL),
    SCALAR(U64,  "u64",  UNSIGNED, 8, "uint64_t", "uint64_t", NULL),
    SCALAR(F16,  "f16",  FLOAT,    2, "__half",   "uint16_t", "cuda_fp16.h"),
    SCALAR(F32,  "f32",  FLOAT,    4, "float",    "float",    NULL),
    SCALAR(F64,  "f64",  FLOAT,    8, "double",   "double",   NULL),
    VECTOR(FLOAT2,  "float2",  F32, 2,  8,  8, "float2"),
    VECTOR(FLOAT3,  "float3",  F32, 3, 12,  4, "float3"),
    VECTOR(FLOAT4,  "float4",  F32, 4, 16, 16, "float4"),
    VECTOR(DOUBLE2, "double2", F64, 2, 16, 16, "double2"),
    VECTOR(DOUBLE3, "double3", F64, 3, 24,  8, "double3"),
    VECTOR(DOUBLE4, "double4", F64, 4, 32, 16, "ringd_double4"), /* CUDA 13 deprecates its own */
    SPAN(BYTES,  "bytes",  &builtins[U8]),
    SPAN(STRING, "string", &character),
};

/* Names from C or NumPy, and the type to suggest for each. */
static const struct {
    const char *word;
    int meant;
} aliases[] = {
    {"boolean", BOOL}, {"char", I8}, {"short", I16}, {"int", I32}, {"long", I64},
    {"int8", I8}, {"int16", I16}, {"int32", I32}, {"int64", I64},
    {"byte", U8}, {"uint", U32}, {"uint8", U8}, {"uint16", U16}, {"uint32", U32}, {"uint64", U64},
    {"half", F16}, {"float16", F16}, {"float32", F32}, {"float64", F64}, {"str", STRING},
};
/* clang-format on */

const struct rd_type *rd_builtin_type(const char *name)
{
    for (size_t i = 0; i < BUILTIN_COUNT; i++) {
        if (strcmp(builtins[i].name, name) == 0)
            return &builtins[i];
    }
    return NULL;
}

static const struct rd_type *find_alias(const char *word)
{
    for (size_t i = 0; i < sizeof aliases / sizeof *aliases; i++) {
        if (strcmp(aliases[i].word, word) == 0)
            return &builtins[aliases[i].meant];
    }
    for (size_t i = 0; i <= F64; i++) {
        if (strcmp(builtins[i].cuda_name, word) == 0)
            return &builtins[i];
    }
    return NULL;
}

void rd_builtin_suggest(struct rd_suggestion *suggestion)
{
    const struct rd_type *meant = find_alias(suggestion->word);

    if (meant)
        suggestion->word = meant->name;
    for (size_t i = 0; i < BUILTIN_COUNT; i++)
        rd_suggest(suggestion, builtins[i].name);
}

static struct rd_span_site *list_spans(const struct rd_type *type, uint32_t offset,
                                       const char *name, struct rd_span_site *site)
{
    if (rd_type_is_span(type)) {
        *site = (struct rd_span_site){offset, type, name};
        return site + 1;
    }
    for (uint32_t i = 0; type->span_count > 0 && i < type->count; i++) {
        struct rd_part part = rd_type_part(type, i);

        site = list_spans(part.type, offset + part.offset, part.name ? part.name : name, site);
    }
    return site;
}

void rd_type_spans(const struct rd_type *type, struct rd_span_site sites[RD_MAX_SPANS])
{
    list_spans(type, 0, "", sites);
}

/* Structs are named with their keyword, so that a field or function may share the name. */
static void write_for_handler(FILE *out, const struct rd_type *type)
{
    if (type->kind == RD_KIND_STRUCT) {
        fprintf(out, "struct %s", type->name);
    } else if (type->kind == RD_KIND_TENSOR) {
        fprintf(out, "ringd_tensor_of<%s, %u>", type->element->cuda_name, type->rank);
    } else if (rd_type_is_span(type)) {
        fputs("ringd_span_of<", out);
        rd_type_declare(out, type->element, "", NULL);
        fputc('>', out);
    } else {
        fputs(type->cuda_name, out);
    }
}

static void write_for_caller(FILE *out, const struct rd_type *type, const char *kernel)
{
    if (type->kind == RD_KIND_STRUCT)
        fprintf(out, "struct %s_%s", kernel, type->name);
    else if (type->rank)
        fprintf(out, "struct { ringd_span data; uint32_t shape[%u]; }", type->rank);
    else if (rd_type_is_span(type))
        fputs("ringd_span", out);
    else if (type->kind != RD_KIND_VECTOR)
        fputs(type->c_name, out);
    else if (type->align > type->element->align)
        fprintf(out, "alignas(%" PRIu32 ") %s", type->align, type->element->c_name);
    else
        fputs(type->element->c_name, out);
}

void rd_type_declare(FILE *out, const struct rd_type *type, const char *name, const char *kernel)
{
    const struct rd_type *base = type;

    while (base->kind == RD_KIND_ARRAY)
        base = base->element;
    if (kernel)
        write_for_caller(out, base, kernel);
    else
        write_for_handler(out, base);
    if (*name)
        fprintf(out, " %s", name);
    for (; type->kind == RD_KIND_ARRAY || (kernel && type->kind == RD_KIND_VECTOR);
         type = type->element)
        fprintf(out, "[%" PRIu32 "]", type->count);
}

void rd_type_parameter(FILE *out, const struct rd_type *type, const char *name, bool input,
                       bool restricted)
{
    fprintf(out, "%s%s *%s%s", input ? "const " : "", type->name, restricted ? "__restrict__ " : "",
            name);
}
