/* Makes random schemas and values. */
#include "tests/unit/random_schema.h"

#include <math.h>
#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/json.h"
#include "proto/base/text.h"

#define MOST_FIELDS 6
#define LARGEST_ELEMENT 256 /* keeps arrays of structs of arrays small */

static const char *const builtin_names[] = {
    "bool", "i8",  "i16",    "i32",    "i64",    "u8",      "u16",     "u32",     "u64",   "f16",
    "f32",  "f64", "float2", "float3", "float4", "double2", "double3", "double4", "bytes", "string",
};

/* SplitMix64. */
static uint64_t draw(uint64_t *state)
{
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

static unsigned below(uint64_t *state, size_t bound)
{
    return (unsigned)(draw(state) % bound);
}

static void must(bool succeeded, const struct rd_error *err)
{
    if (!succeeded) {
        fprintf(stderr, "random_schema: %s\n", err->text);
        abort();
    }
}

/* Every value has no more digits than its type holds, and lies within its range. */
static void pack_float(msgpack_packer *packer, uint32_t size, uint64_t *state)
{
    int digits = size == 2 ? 11 : size == 4 ? 24 : 53;
    int exponent = size == 2   ? (int)below(state, 30) - 24
                   : size == 4 ? (int)below(state, 254) - 149
                               : (int)below(state, 2046) - 1074;
    double number = ldexp((double)(draw(state) >> (64 - digits)), exponent);

    if (below(state, 2))
        number = -number;
    if (size == 8)
        msgpack_pack_double(packer, number);
    else
        msgpack_pack_float(packer, (float)number);
}

static void pack_integer(msgpack_packer *packer, const struct rd_type *type, uint64_t *state)
{
    bool is_signed = type->kind == RD_KIND_SIGNED;
    uint64_t max = UINT64_MAX >> (64 - 8 * type->size + is_signed);
    uint64_t number = below(state, 4) ? draw(state) & max : max;

    if (below(state, 2))
        number >>= below(state, 8 * (size_t)type->size);
    if (is_signed && below(state, 2))
        msgpack_pack_int64(packer, -(int64_t)number - 1);
    else
        msgpack_pack_uint64(packer, number);
}

static void pack_bytes(msgpack_packer *packer, bool text, uint64_t *state)
{
    char bytes[40];
    size_t len = below(state, sizeof bytes);

    for (size_t i = 0; i < len; i++)
        bytes[i] = (char)(text ? ' ' + below(state, 95) : below(state, 256));
    (text ? msgpack_pack_str_with_body : msgpack_pack_bin_with_body)(packer, bytes, len);
}

static void pack_value(msgpack_packer *packer, const struct rd_type *type, uint64_t *state)
{
    uint32_t count = type->kind == RD_KIND_SPAN ? below(state, 5) : type->count;

    switch (type->kind) {
    case RD_KIND_BOOL:
        (below(state, 2) ? msgpack_pack_true : msgpack_pack_false)(packer);
        break;
    case RD_KIND_SIGNED:
    case RD_KIND_UNSIGNED:
        pack_integer(packer, type, state);
        break;
    case RD_KIND_FLOAT:
        pack_float(packer, type->size, state);
        break;
    case RD_KIND_BYTES:
    case RD_KIND_STRING:
        pack_bytes(packer, type->kind == RD_KIND_STRING, state);
        break;
    case RD_KIND_STRUCT:
        msgpack_pack_map(packer, count);
        for (uint32_t i = 0; i < count; i++) {
            rd_pack_string(packer, type->fields[i].name);
            pack_value(packer, type->fields[i].type, state);
        }
        break;
    default:
        msgpack_pack_array(packer, count);
        for (uint32_t i = 0; i < count; i++)
            pack_value(packer, type->element, state);
        break;
    }
}

void random_value(const struct rd_type *type, uint64_t seed, struct rd_buffer *out)
{
    msgpack_packer packer = rd_buffer_packer(out);

    pack_value(&packer, type, &seed);
}

static json_object *random_default(const struct rd_type *type, uint64_t *state)
{
    struct rd_buffer packed = {0};
    struct rd_error err;
    json_object *value;

    random_value(type, draw(state), &packed);
    must(rd_json_unpack(packed.data, packed.len, &value, &err) == RINGD_OK, &err);
    rd_buffer_free(&packed);
    return value;
}

/* Draws from the built-ins and the structs of `known`, a finished schema. */
static const struct rd_type *random_type(struct rd_schema *known, uint64_t *state)
{
    static const char *const brackets[] = {"", "", "", "", "[1]", "[3]", "[2][3]", "[]", "[][2]"};

    for (;;) {
        const char *base =
            known->struct_count && below(state, 4) == 0
                ? known->structs[below(state, known->struct_count)]->name
                : builtin_names[below(state, sizeof builtin_names / sizeof *builtin_names)];
        const struct rd_type *type;
        struct rd_error err;
        char text[32];

        snprintf(text, sizeof text, "%s%s", base,
                 brackets[below(state, sizeof brackets / sizeof *brackets)]);
        type = rd_schema_type(known, text, &err); /* refuses spans of spans */
        if (type && type->span_count <= RD_MAX_SPANS / MOST_FIELDS &&
            type->nesting < RD_MAX_NESTING &&
            (type->kind != RD_KIND_ARRAY || type->element->size <= LARGEST_ELEMENT))
            return type;
    }
}

static void add_fields(struct rd_type *owner, unsigned count, struct rd_schema *known,
                       uint64_t *state)
{
    const struct rd_type *types[MOST_FIELDS];
    uint64_t offsets[MOST_FIELDS], end = 0;
    bool placed = below(state, 3) == 0, backwards = placed && below(state, 2);

    for (unsigned i = 0; i < count; i++) {
        types[i] = random_type(known, state);
        offsets[i] = rd_align_up(end + below(state, 20), types[i]->align);
        end = offsets[i] + types[i]->size;
    }
    for (unsigned n = 0; n < count; n++) {
        unsigned i = backwards ? count - 1 - n : n;
        char name[16];
        struct rd_field_spec spec = {
            .name = name, .type = types[i]->name, .has_offset = placed, .offset = offsets[i]};
        struct rd_error err;

        snprintf(name, sizeof name, "field%u", n);
        if (below(state, 5) == 0)
            spec.default_value = random_default(types[i], state);
        must(rd_struct_add_field(owner, &spec, &err) == RINGD_OK, &err);
        json_object_put(spec.default_value);
    }
}

/*
 * Placing a field takes the size of its type, which only a finished schema knows. So `known[i]`
 * holds the first i structs, and each schema is made afresh from the same seed.
 */
static struct rd_schema *build(uint64_t state, unsigned structs, unsigned messages,
                               struct rd_schema **known)
{
    struct rd_error err = {.text = "out of memory"};
    struct rd_schema *schema = rd_schema_new();
    char name[16];

    must(schema != NULL, &err);
    for (unsigned i = 0; i < structs; i++) {
        struct rd_type *type;

        snprintf(name, sizeof name, "s%u", i);
        type = rd_schema_add_struct(schema, name, NULL, &err);
        must(type != NULL, &err);
        add_fields(type, 1 + below(&state, MOST_FIELDS), known[i], &state);
    }
    for (unsigned i = 0; i < messages; i++) {
        struct rd_message *message;

        snprintf(name, sizeof name, "m%u", i);
        message = rd_schema_add_message(schema, name, NULL, &err);
        must(message != NULL, &err);
        add_fields(message->request, below(&state, MOST_FIELDS + 1), known[structs], &state);
        add_fields(message->reply, below(&state, MOST_FIELDS + 1), known[structs], &state);
    }
    must(rd_schema_finish(schema, &err) == RINGD_OK, &err);
    return schema;
}

struct rd_schema *random_schema(uint64_t seed)
{
    struct rd_schema *known[5] = {0}, *schema;
    unsigned structs = below(&seed, sizeof known / sizeof known[0]);
    unsigned messages = 1 + below(&seed, 3);

    for (unsigned i = 0; i <= structs; i++)
        known[i] = build(seed, i, 0, known);
    schema = build(seed, structs, messages, known);
    for (unsigned i = 0; i <= structs; i++)
        rd_schema_free(known[i]);
    return schema;
}
