/* Defining types: layouts, mistakes, hashes and descriptions. */
#include "proto/schema/types.h"

#include "proto/base/json.h"
#include "tests/unit/random_schema.h"
#include "tests/unit/support.h"

static struct rd_schema *schema;
static struct rd_error err;

static void release(void)
{
    rd_schema_free(schema);
}

TestSuite(types, .fini = release);

static const struct rd_type *request_of(const char *text)
{
    schema = schema_of(text);
    return schema->messages[0].request;
}

static uint64_t hash_of(const char *text)
{
    struct rd_schema *other = schema_of(text);
    uint64_t hash = other->hash;

    rd_schema_free(other);
    return hash;
}

Test(types, every_type_has_its_documented_size_and_alignment)
{
    static const struct {
        const char *name;
        uint32_t size, align;
    } table[] = {
        {"bool", 1, 1},      {"i8", 1, 1},        {"i16", 2, 2},        {"i32", 4, 4},
        {"i64", 8, 8},       {"u8", 1, 1},        {"u16", 2, 2},        {"u32", 4, 4},
        {"u64", 8, 8},       {"f16", 2, 2},       {"f32", 4, 4},        {"f64", 8, 8},
        {"float2", 8, 8},    {"float3", 12, 4},   {"float4", 16, 16},   {"double2", 16, 16},
        {"double3", 24, 8},  {"double4", 32, 16}, {"bytes", 8, 4},      {"string", 8, 4},
        {"double4[]", 8, 4}, {"u16[3]", 6, 2},    {"f32[2][3]", 24, 4}, {"pair", 16, 8},
        {"pair[2]", 32, 8},  {"u8[2][]", 16, 4},
    };

    schema = schema_of("type pair; a: f64; b: u8");
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        const struct rd_type *type = rd_schema_type(schema, table[i].name, &err);

        cr_assert_not_null(type, "%s", err.text);
        cr_expect_str_eq(type->name, table[i].name);
        cr_expect(type->size == table[i].size && type->align == table[i].align, "%s", type->name);
    }
}

Test(types, brackets_read_as_in_c_and_may_have_spaces)
{
    const struct rd_type *type = request_of("message m; x: f32 [ ] [ 3 ] ")->fields[0].type;

    cr_expect_eq(type->kind, RD_KIND_SPAN);
    cr_expect_str_eq(type->name, "f32[][3]");
    cr_expect_str_eq(type->element->name, "f32[3]");
}

Test(types, a_field_follows_the_one_declared_before_it)
{
    const struct rd_type *type = request_of("message m; a: u8; b: f64 @32; c: u8 @2; d: u32");

    cr_expect(type->fields[1].offset == 32 && type->fields[3].offset == 4);
    cr_expect(type->size == 40 && type->align == 8);
}

Test(types, an_empty_request_has_no_bytes)
{
    cr_expect_eq(request_of("message m")->size, 0);
}

Test(types, structs_may_be_used_before_they_are_defined)
{
    cr_expect_eq(
        request_of("message m; x: outer; type outer; i: inner[2]; type inner; v: f16")->size, 4);
    cr_expect_str_eq(schema->structs[0]->name, "inner");
    cr_expect_str_eq(schema->messages[0].request->header, "cuda_fp16.h");
}

Test(types, spans_are_listed_through_structs_and_arrays)
{
    const struct rd_type *type =
        request_of("type s; n: u32; t: string; message m; a: double2[]; b: s[2]");
    struct rd_span_site sites[RD_MAX_SPANS];

    cr_assert_eq(type->span_count, 3);
    rd_type_spans(type, sites);
    cr_expect(sites[0].offset == 0 && sites[1].offset == 12 && sites[2].offset == 24);
    cr_expect(sites[0].type->element->align == 16 && sites[2].type->element->size == 1);
}

Test(types, a_bad_definition_is_reported_at_its_place)
{
    static const char *const cases[][2] = {
        {"message m; a: f23", "t:2: field 'a': unknown type 'f23'; did you mean 'f32'?"},
        {"message m; a: float", "did you mean 'f32'?"},
        {"message m; a: uint8_t[]", "did you mean 'u8'?"},
        {"type point; x: f32; message m; a: pont", "t:4: field 'a': unknown type 'pont'; did you "
                                                   "mean 'point'?"},
        {"message m; a: f32[0]", "t:2: field 'a': ' f32[0]' is not a type"},
        {"message m; a: f32[-1]", "is not a type"},
        {"message m; a: f32[3", "is not a type"},
        {"message m; a:", "is not a type"},
        {"message m; a: u8[99999999999999999999]", "larger than 1 GiB"},
        {"message m; a: u8 @18446744073709551615", "larger than 1 GiB"},
        {"message m; a: u8[1][1][1][1][1][1][1][1][1][1][1][1][1][1][1][1]", "more than 16 deep"},
        {"message m; a: string[200]; b: bytes[57]", "t:3: field 'b': m_request would hold 257"},
        {"message m; a: string[]", "may not hold spans"},
        {"message m; a: u64; b: u32 @4",
         "t:3: field 'b': bytes 4 to 7 overlap field 'a', at 0 to 7"},
        {"message m; a: u8 @2; b: u8 @0; c: u16", "t:4: field 'c': bytes 2 to 3 overlap field 'a'"},
        {"message m; a: float4 @8", "t:2: field 'a': offset 8 is not a multiple of 16"},
        {"type a; x: a[]", "t:2: field 'x': type 'a' is recursive"},
        {"type a; x: b; type b; y: u8; z: a", "t:5: field 'z': type 'a' is recursive"},
        {"type a", "t:1: type 'a' needs at least one field"},
        {"type a; x: u8; type a", "t:3: type 'a' is defined twice, first at t:1"},
        {"type f32", "t:1: type 'f32' is built in"},
        {"type reply", "kept for messages"},
        {"type m_reply; x: u8; message m", "t:1: type 'm_reply': message 'm' takes that name"},
        {"message m; message m", "t:2: message 'm' is defined twice"},
        {"message Add", "t:1: message 'Add'"},
        {"message m; a: u8; a: u8", "t:3: field 'a' is defined twice"},
        {"message m; class: u8", "t:2: field 'class': that is a keyword"},
        {"message m; errno: u8", "reserved"},
        {"message m; ringd_x: u8", "reserved"},
        {"message m; a-b: u8", "letters, digits and underscores"},
        {"message m; a: u8 =300", "t:2: field 'a': default: 300 does not fit u8"},
        {"type p; x: u8; message m; a: p ={}", "t:4: field 'a': default: field 'x': missing"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_null(try_schema(cases[i][0], &err), "%s", cases[i][0]);
        cr_expect_eq(err.status, RINGD_E_BAD_MANIFEST, "%s", cases[i][0]);
        expect_contains(err.text, cases[i][1]);
    }
}

Test(types, there_is_a_limit_to_messages)
{
    char name[16];

    schema = rd_schema_new();
    for (unsigned i = 0; i < RD_MAX_MESSAGES; i++) {
        snprintf(name, sizeof name, "m%u", i);
        cr_assert_not_null(rd_schema_add_message(schema, name, NULL, &err));
    }
    cr_expect_null(rd_schema_add_message(schema, "more", NULL, &err));
    expect_contains(err.text, "at most 256 messages");
}

Test(types, a_request_selects_its_message_by_name_or_index)
{
    schema = schema_of("message add; message delete");
    cr_expect_eq(rd_schema_select(schema, "delete", 0, &err), 1);
    cr_expect_eq(rd_schema_select(schema, "", 1, &err), 1);
    cr_expect_eq(rd_schema_select(schema, "", 2, &err), RINGD_E_UNKNOWN_TYPE);
    cr_expect_eq(rd_schema_select(schema, "sub", 0, &err), RINGD_E_UNKNOWN_TYPE);
    cr_expect_str_eq(err.text, "no message type 'sub'; the kernel has: add, delete");
}

Test(types, the_hash_changes_with_anything_that_a_caller_could_misread)
{
    static const char *const schemas[] = {
        "message m; a: u32; message n",        "message n; message m; a: u32",
        "message k; a: u32; message n",        "message m; b: u32; message n",
        "message m; a: i32; message n",        "message m; a: u32 @4; message n",
        "message m; a: u32[1]; message n",     "message m; a: u32[]; message n",
        "message m; reply; a: u32; message n", "message m; a: u32",
    };

    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        for (size_t j = 0; j < i; j++)
            cr_expect_neq(hash_of(schemas[i]), hash_of(schemas[j]), "%zu and %zu", i, j);
    }
}

Test(types, the_hash_ignores_defaults_and_the_names_of_structs)
{
    cr_expect_eq(hash_of("type p; x: u8; message m; a: p"),
                 hash_of("type q; x: u8 =1; type unused; y: u8; message m; a: q @0"));
}

/* Callers have hashes compiled in. */
Test(types, the_hash_is_the_same_in_every_release)
{
    cr_expect_eq(hash_of("message scale; a: f32; x: f32[]; reply; y: f32[]"),
                 UINT64_C(1994354496153006));
}

Test(types, a_description_gives_the_same_schema_back)
{
    for (uint64_t seed = 0; seed < 50; seed++) {
        json_object *first = json_object_new_object(), *second = json_object_new_object();
        struct rd_schema *original = random_schema(seed), *copy;

        rd_schema_to_json(original, first);
        copy = rd_schema_from_json(first, &err);
        cr_assert_not_null(copy, "%s", err.text);
        rd_schema_to_json(copy, second);
        cr_expect_str_eq(rd_json_text(first, false), rd_json_text(second, false));
        cr_expect(copy->hash > 0 && copy->hash < UINT64_C(1) << 53);
        rd_schema_free(original);
        rd_schema_free(copy);
        json_object_put(first);
        json_object_put(second);
    }
}

Test(types, a_description_that_cannot_be_reproduced_is_refused)
{
    static const char *const descriptions[][2] = {
        {"{'schema': 1, 'types': {}, 'messages': []}", "hash does not match"},
        {"{'schema': 1, 'types': {}, 'messages': [{'name': 'm'}]}", "request: missing"},
        {"{'schema': 1, 'types': {'t': {'fields': [{'name': 'a', 'type': 'bf16', 'offset': 0}]}},"
         " 'messages': []}",
         "unknown type 'bf16'"},
        {"{'schema': 1, 'types': {'t': 3}, 'messages': []}", "t: fields: missing"},
        {"{'schema': 1, 'types': {}, 'messages': [7]}", "item 0: name: missing"},
        {"[]", "schema: missing"},
    };

    for (size_t i = 0; i < COUNT_OF(descriptions); i++) {
        json_object *description = json_of(descriptions[i][0]);

        cr_expect_null(rd_schema_from_json(description, &err));
        cr_expect_eq(err.status, RINGD_E_UNSUPPORTED, "%s", err.text);
        expect_contains(err.text, descriptions[i][1]);
        json_object_put(description);
    }
}
