/*
 * Message types: what each is called, and the one layout that the GPU, C callers and NumPy share.
 *
 * A schema is built by adding structs, messages and fields in any order, then finished. From then
 * on it is read-only, and any thread may use it (but see rd_schema_type). It owns every type and
 * string in it. Mistakes in a definition are RINGD_E_BAD_MANIFEST.
 *
 * Brackets read as in C: f32[2][3] is two rows of three, and f32[][3] is a span of such rows.
 */
#ifndef RD_TYPES_H
#define RD_TYPES_H

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "proto/base/buffer.h"
#include "proto/base/error.h"
#include "proto/base/names.h"
#include "proto/base/suggest.h"

#define RD_MAX_MESSAGES 256
#define RD_MAX_STRUCTS 256           /* named ones */
#define RD_MAX_FIELDS 256            /* in one struct */
#define RD_MAX_SPANS 256             /* in one type, flattened */
#define RD_MAX_RANK 8                /* of a tensor or a state */
#define RD_MAX_NESTING 16            /* of structs, arrays, vectors and spans together */
#define RD_MAX_TYPE_BYTES (1u << 30) /* of one type, without its spans' data */

enum rd_kind {
    RD_KIND_BOOL,
    RD_KIND_SIGNED,
    RD_KIND_UNSIGNED,
    RD_KIND_FLOAT,
    RD_KIND_VECTOR, /* float2 to double4 */
    RD_KIND_ARRAY,
    RD_KIND_SPAN,
    RD_KIND_BYTES,  /* a span of u8 that travels as bin */
    RD_KIND_STRING, /* a span of char that travels as str */
    RD_KIND_STRUCT,
    RD_KIND_TENSOR, /* a span of scalars, followed by its shape; see tensor.h */
};

/* One axis of a tensor. Its size is fixed if the bounds are equal. */
struct rd_axis {
    const char *name; /* or NULL. In one payload, axes of one name have one size */
    uint32_t min, max;
};

struct rd_field {
    const char *name;
    const char *member; /* its name in C: the same pointer, unless one was given */
    const struct rd_type *type;
    uint32_t offset;
    uint32_t row_length;        /* of a flat array or span that holds a matrix, or 0; see shape.h */
    json_object *default_value; /* NULL: none */
    struct rd_buffer packed_default; /* the same as MessagePack */
};

struct rd_type {
    enum rd_kind kind;
    const char *name; /* as a manifest spells it; a message's are NAME_request and NAME_reply */
    uint32_t size;    /* 0 for an empty request or reply, and for nothing else */
    uint32_t align;
    uint32_t count;                /* elements of a vector or array; fields of a struct */
    const struct rd_type *element; /* of a vector, array, span, bytes, string or tensor */
    const struct rd_field *fields; /* in the order declared, which offsets need not follow */
    unsigned rank;                 /* of a tensor, else 0 */
    const struct rd_axis *axes;
    json_object *labels;   /* or NULL: the strings that a tensor's elements are indices of */
    bool has_tensors;      /* it is one, or has one at any depth */
    uint32_t span_count;   /* flattened; 1 for a span itself */
    unsigned nesting;      /* 0 for a scalar */
    uint64_t hash;         /* of the layout and the fields' names */
    const char *cuda_name; /* of a built-in type; see rd_type_declare() */
    const char *c_name;
    const char *header; /* what a handler must include for it or any part of it, or NULL */
};

struct rd_message {
    char name[RD_MESSAGE_NAME_MAX + 1];
    struct rd_type *request;
    struct rd_type *reply;
};

struct rd_schema {
    uint64_t hash; /* of the messages' names, order and layouts; below 2^53, and never 0 */
    unsigned message_count;
    struct rd_message messages[RD_MAX_MESSAGES];
    unsigned struct_count;
    const struct rd_type *structs[RD_MAX_STRUCTS]; /* the named ones, each after those it uses */
    struct rd_definition *definitions;             /* private */
};

/* ---- Building. A `place` ("scale.yaml:7", or NULL) is copied, and starts its errors. ---- */

/* NULL if memory ran out. */
struct rd_schema *rd_schema_new(void);

/* NULL is allowed. After any error in building, this is all that a schema is good for. */
void rd_schema_free(struct rd_schema *schema);

/* A named struct with no fields yet, or NULL. */
struct rd_type *rd_schema_add_struct(struct rd_schema *schema, const char *name, const char *place,
                                     struct rd_error *err);

/* The next message, with an empty request and reply, or NULL. */
struct rd_message *rd_schema_add_message(struct rd_schema *schema, const char *name,
                                         const char *place, struct rd_error *err);

struct rd_field_spec {
    const char *name;
    const char *member; /* or NULL. With one, `name` may be any text */
    const char *type;   /* may name a struct that is added later */
    bool has_offset;    /* without one, the field follows the one declared before it */
    uint64_t offset;
    uint32_t row_length;
    json_object *default_value; /* NULL: none. The schema takes a reference of its own */
    json_object *labels;        /* the same; see rd_type */
    const char *place;
};

/* Adds a field to a named struct, a request or a reply. */
int rd_struct_add_field(struct rd_type *owner, const struct rd_field_spec *spec,
                        struct rd_error *err);

/*
 * Resolves types, lays the structs out and checks the defaults. An unknown type, recursion,
 * misalignment, an overlap or a bad default is reported at the place of the field at fault.
 */
int rd_schema_finish(struct rd_schema *schema, struct rd_error *err);

/*
 * The type that `text` spells, in a finished schema, or NULL if there is no such type; for state.
 * It may add to the schema, so only one thread at a time may call it.
 */
const struct rd_type *rd_schema_type(struct rd_schema *schema, const char *text,
                                     struct rd_error *err);

/* ---- A kernel's description ---- */

/*
 * Sets "schema", "types" and "messages" in `description`. Each message has "name", "request" and
 * "reply", and the caller adds the rest.
 */
void rd_schema_to_json(const struct rd_schema *schema, json_object *description);

/* The finished schema of a description, or NULL. One whose hash we do not reproduce is refused. */
struct rd_schema *rd_schema_from_json(json_object *description, struct rd_error *err);

/* ---- Look-ups ---- */

/* The index of the message of that name, or RINGD_E_UNKNOWN_TYPE. */
int rd_schema_find(const struct rd_schema *schema, const char *name);

/*
 * The index that a request means: by `name`, or by `index` if the name is empty. Otherwise
 * RINGD_E_UNKNOWN_TYPE, with an error that lists the messages.
 */
int rd_schema_select(const struct rd_schema *schema, const char *name, uint32_t index,
                     struct rd_error *err);

/* The built-in type of that name ("f32", "float4", "bytes"), or NULL. */
const struct rd_type *rd_builtin_type(const char *name);

/* Offers the built-in types for a misspelt one, knowing that "float" means f32, and the like. */
void rd_builtin_suggest(struct rd_suggestion *suggestion);

static inline uint64_t rd_align_up(uint64_t offset, uint32_t align)
{
    return (offset + align - 1) & ~(uint64_t)(align - 1);
}

struct rd_part {
    const struct rd_type *type;
    uint32_t offset;
    const char *name; /* NULL for an element */
};

/* One of the type->count fields of a struct, or elements of an array or vector. */
static inline struct rd_part rd_type_part(const struct rd_type *type, uint32_t index)
{
    if (type->kind != RD_KIND_STRUCT)
        return (struct rd_part){type->element, index * type->element->size, NULL};
    return (struct rd_part){type->fields[index].type, type->fields[index].offset,
                            type->fields[index].name};
}

static inline bool rd_type_is_span(const struct rd_type *type)
{
    return type->kind == RD_KIND_SPAN || type->kind == RD_KIND_BYTES ||
           type->kind == RD_KIND_STRING || type->kind == RD_KIND_TENSOR;
}

/* What `type` is made of, below any arrays and vectors. */
static inline const struct rd_type *rd_base_type(const struct rd_type *type)
{
    while (type->kind == RD_KIND_ARRAY || type->kind == RD_KIND_VECTOR)
        type = type->element;
    return type;
}

struct rd_span_site {
    uint32_t offset; /* of the {offset, len} pair, from the start of the outermost struct */
    const struct rd_type *type;
    const char *name; /* of the innermost field */
};

/* Lists the type->span_count spans of `type`, through nested structs and arrays. */
void rd_type_spans(const struct rd_type *type, struct rd_span_site sites[RD_MAX_SPANS]);

/*
 * Writes a declaration of `name`, which may be empty, with no semicolon. With a NULL `kernel` it
 * is a handler's (`float4 v[2]`, `ringd_span_of<float> x`), else a C caller's of that kernel
 * (`alignas(16) float v[2][4]`, `ringd_span x`).
 */
void rd_type_declare(FILE *out, const struct rd_type *type, const char *name, const char *kernel);

/* Writes a handler's parameter: `const scale_request *in` or `scale_reply *out`. */
void rd_type_parameter(FILE *out, const struct rd_type *type, const char *name, bool input,
                       bool restricted);

#endif
