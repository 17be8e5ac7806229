/* Payloads, from MessagePack to packed structs and back. */
#include "proto/schema/codec.h"

#include <inttypes.h>
#include <math.h>
#include <ringd/ringd.h>
#include <stdlib.h>

#include "proto/base/json.h"
#include "proto/schema/scalar.h"
#include "tests/unit/random_schema.h"
#include "tests/unit/support.h"

static struct rd_schema *schema;
static const struct rd_type *type;
static struct rd_buffer input, output;
static uint8_t packed[1 << 20];
static size_t packed_len;
static json_object *shown;
static struct rd_error err;

static void release(void)
{
    rd_schema_free(schema);
    rd_buffer_free(&input);
    rd_buffer_free(&output);
    json_object_put(shown);
}

TestSuite(codec, .fini = release);

static void define(const char *fields)
{
    char text[256];

    snprintf(text, sizeof text, "type point; x: i8; y: i8 =-1; message m; %s", fields);
    rd_schema_free(schema);
    schema = schema_of(text);
    type = schema->messages[0].request;
}

static int pack(const char *msgpack, size_t limit)
{
    rd_buffer_clear(&input);
    append_msgpack(&input, msgpack);
    return rd_codec_to_struct(type, input.data, input.len, packed, limit, &packed_len, &err);
}

struct trip {
    const char *fields, *input, *expected;
};

/* Each input must come back from its struct as the expected JSON. */
static void expect_trips(const struct trip *trips, size_t count)
{
    for (const struct trip *trip = trips; trip < trips + count; trip++) {
        json_object *expected = json_of(trip->expected);

        define(trip->fields);
        cr_assert_eq(pack(trip->input, sizeof packed), RINGD_OK, "%s: %s", trip->input, err.text);
        rd_buffer_clear(&output);
        cr_assert_eq(rd_codec_to_msgpack(type, packed, packed_len, &output, &err), RINGD_OK);
        json_object_put(shown);
        cr_assert_eq(rd_json_unpack(output.data, output.len, &shown, &err), RINGD_OK);
        cr_expect_str_eq(rd_json_text(shown, false), rd_json_text(expected, false));
        json_object_put(expected);
    }
}

Test(codec, the_struct_comes_first_then_aligned_spans_with_zeroed_padding)
{
    static const uint8_t expected[] = {7, 0, 0, 0, 20,  0, 0, 0, 1, 0, 0, 0, 24, 0, 0, 0,
                                       1, 0, 0, 0, 'x', 0, 0, 0, 9, 0, 0, 0, 0,  0, 0, 0};

    define("a: u8; s: string; v: u64[]");
    memset(packed, 0xff, 64);
    cr_assert_eq(pack("{'a': 7, 's': 'x', 'v': [9]}", 64), RINGD_OK, "%s", err.text);
    cr_assert_eq(packed_len, sizeof expected);
    cr_expect_arr_eq(packed, expected, sizeof expected);
}

Test(codec, fields_come_by_name_in_any_order_or_by_position)
{
    static const struct trip trips[] = {
        {"a: u8; b: point", "{'b': {'y': 3, 'x': 2}, 'a': 1}", "{'a': 1, 'b': {'x': 2, 'y': 3}}"},
        {"a: u8; b: point", "[1, [2, 3]]", "{'a': 1, 'b': {'x': 2, 'y': 3}}"},
    };

    expect_trips(trips, COUNT_OF(trips));
}

Test(codec, a_number_fits_any_field_that_can_hold_it)
{
    static const struct trip trips[] = {
        {"a: u8; b: i64; c: f32; d: bool", "[255.0, -2.0, 3, 1]",
         "{'a': 255, 'b': -2, 'c': 3.0, 'd': true}"},
        {"a: i64; b: u64", "[-9223372036854775808, 18446744073709551615]",
         "{'a': -9223372036854775808, 'b': 18446744073709551615}"},
        {"a: f32; b: f16; c: f16", "[0.1, 65519, 1e-9]", "{'a': 0.1, 'b': 65504.0, 'c': 0.0}"},
        {"a: f32; b: f16", "[-Infinity, NaN]", "{'a': -Infinity, 'b': NaN}"},
    };

    expect_trips(trips, COUNT_OF(trips));
}

Test(codec, numbers_may_come_as_little_endian_bin)
{
    static const struct trip trips[] = {
        {"a: u16[]", "0x91 c404 01000002", "{'a': [1, 512]}"},
        {"a: float2", "0x91 c408 0000803f 00000040", "{'a': [1.0, 2.0]}"},
        {"a: u8[][2]", "0x91 c404 01020304", "{'a': [[1, 2], [3, 4]]}"},
        {"a: f64[]", "0x91 c400", "{'a': []}"},
    };

    expect_trips(trips, COUNT_OF(trips));
}

Test(codec, str_and_bin_stand_in_for_each_other)
{
    static const struct trip trips[] = {
        {"a: bytes; b: u8[]", "['hi', 'hi']", "{'a': 'hi', 'b': [104, 105]}"},
        {"a: string", "0x81 c40161 c4026869", "{'a': 'hi'}"},
        {"a: bytes", "[[0, 255]]", "{'a': [0, 255]}"},
    };

    expect_trips(trips, COUNT_OF(trips));
}

Test(codec, a_missing_or_nil_field_takes_its_default)
{
    static const struct trip trips[] = {
        {"a: u8 =1; s: string ='x'", "{'s': null}", "{'a': 1, 's': 'x'}"},
        {"a: u8 =1; s: string ='x'", "[5]", "{'a': 5, 's': 'x'}"},
        {"a: u8 =1", "0x", "{'a': 1}"},
        {"p: point[] =[[4]]; z: u8", "[null, 2]", "{'p': [{'x': 4, 'y': -1}], 'z': 2}"},
    };

    expect_trips(trips, COUNT_OF(trips));
}

Test(codec, a_bad_payload_is_refused_naming_the_field)
{
    static const struct trip trips[] = {
        {"a: u8", "{'a': 300}", "field 'a': 300 does not fit u8"},
        {"a: u64", "[-1]", "field 'a': -1 does not fit u64"},
        {"a: u64", "[18446744073709551616.0]", "does not fit u64"},
        {"a: i64", "[9223372036854775808]", "does not fit i64"},
        {"a: i32", "[1.5]", "1.5 does not fit i32"},
        {"a: i32", "[NaN]", "does not fit i32"},
        {"a: i32", "[true]", "true does not fit i32"},
        {"a: bool", "[2]", "2 does not fit bool"},
        {"a: f32", "[1e39]", "does not fit f32"},
        {"a: f16", "[65520]", "does not fit f16"},
        {"a: f32[]", "['oops']", "field 'a': \"oops\" does not fit f32[]"},
        {"a: f32[]", "0x91 c403 000000",
         "field 'a': a bin of 3 bytes is not a whole number of f32"},
        {"a: f32[]", "[[1, null]]", "field 'a[1]': nil does not fit f32"},
        {"a: bool[]", "0x91 c401 07", "does not fit bool[]"},
        {"a: point[]", "0x91 c402 0101", "does not fit point[]"},
        {"a: string", "[[104]]", "does not fit string"},
        {"a: float3", "[[1, 2]]", "field 'a': float3 takes 3 elements, not 2"},
        {"ps: point[2][1]", "[[[[1]], [{'x': 200}]]]", "field 'ps[1][0].x': 200 does not fit i8"},
        {"p: point", "{'p': {}}", "field 'p.x': missing"},
        {"a: u8", "{'a': null}", "field 'a': nil"},
        {"value: u8", "{'valeu': 1}", "field 'valeu': unknown in m_request; did you mean 'value'?"},
        {"a: u8", "{'\\u001b[2J': 1}", "field '?[2J': unknown"},
        {"a: u8", "0x82 a16101 a16102", "field 'a': given twice"},
        {"a: u8", "0x81 00 01", "keys must be field names"},
        {"a: u8", "[1, 2]", "2 values for the 1 fields"},
        {"a: u8", "7", "must be a map or an array"},
        {"a: u8", "0x9101 00", "1 bytes follow"},
        {"a: u8", "0xddff000000", "declares 4278190080 entries"},
        {"a: u8[]", "0x91 ddff000000", "field 'a': a MessagePack array declares"},
        {"a: bytes", "0x91 c6ffffffff00", "field 'a': the MessagePack ends"},
        {"a: u8[]", "0x9191919191919191919191919191919191919191919191919191919191919191919101",
         "field 'a[0]': an array of 1 does not fit u8"},
    };

    for (size_t i = 0; i < COUNT_OF(trips); i++) {
        define(trips[i].fields);
        cr_expect_eq(pack(trips[i].input, 1024), RINGD_E_BAD_PAYLOAD, "%s", trips[i].input);
        expect_contains(err.text, trips[i].expected);
    }
}

Test(codec, a_payload_may_reach_the_limit_but_not_pass_it)
{
    define("a: bytes");
    cr_expect_eq(pack("['1234']", 12), RINGD_OK);
    packed[12] = 0x55;
    cr_expect_eq(pack("['12345']", 12), RINGD_E_TOO_BIG);
    cr_expect_str_eq(err.text,
                     "field 'a': the packed payload needs at least 13 bytes, over the limit of 12");
    cr_expect_eq(packed[12], 0x55);
    cr_expect_eq(pack("['']", 7), RINGD_E_TOO_BIG);
}

Test(codec, a_span_out_of_bounds_or_misaligned_is_refused_in_requests_and_replies)
{
    static const struct {
        ringd_span span;
        size_t len;
        const char *cause;
    } cases[] = {
        {{16, 2}, 24, NULL},
        {{UINT32_MAX, 0}, 16, NULL},
        {{16, 3}, 24, "field 'a[1]': 3 elements at offset 16 run past the payload's 24 bytes"},
        {{UINT32_MAX - 3, 2}, 24, "run past"},
        {{16, 1u << 30}, 24, "run past"},
        {{12, 1}, 24, "inside the struct"},
        {{18, 1}, 24, "not a multiple of 4"},
        {{0, 0}, 15, "has 15 bytes, but m_request takes 16"},
    };

    define("a: f32[2][]");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int expected = cases[i].cause ? RINGD_E_BAD_PAYLOAD : RINGD_OK;
        size_t before = output.len;

        memcpy(packed + 8, &cases[i].span, sizeof(ringd_span));
        cr_expect_eq(rd_codec_to_msgpack(type, packed, cases[i].len, &output, &err), expected);
        cr_expect_eq(rd_codec_check(type, packed, cases[i].len, &err), expected);
        if (cases[i].cause) {
            expect_contains(err.text, cases[i].cause);
            cr_expect_eq(output.len, before);
        }
    }
}

Test(codec, a_string_that_is_not_utf8_goes_out_as_bin)
{
    define("a: string");
    cr_assert_eq(pack("0x91 c403 eda080", 64), RINGD_OK);
    cr_assert_eq(rd_codec_to_msgpack(type, packed, packed_len, &output, &err), RINGD_OK);
    cr_expect_arr_eq(output.data + 3, "\xc4\x03\xed\xa0\x80", 5);
}

static uint16_t as_half(double number)
{
    uint16_t half = UINT16_MAX;

    rd_scalar_store(rd_builtin_type("f16"),
                    &(msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = number}}, &half);
    return half;
}

Test(codec, an_f16_is_the_nearest_one_and_ties_go_to_even)
{
    const struct rd_type *f16 = rd_builtin_type("f16");

    cr_expect(as_half(1) == 0x3c00 && as_half(-2) == 0xc000 && as_half(0x1p-24) == 1);
    for (uint16_t low = 0, high = 1; high < 0x7c00; low++, high++) {
        double from = rd_scalar_load(f16, &low).via.f64;
        double middle = (from + rd_scalar_load(f16, &high).via.f64) / 2;

        if (as_half(from) != low || as_half(nextafter(middle, 0)) != low ||
            as_half(middle) != (low % 2 ? high : low) || as_half(nextafter(middle, 1e9)) != high)
            cr_assert_fail("0x%04x", low);
    }
}

static void pack_random(uint64_t seed)
{
    rd_schema_free(schema);
    schema = random_schema(seed);
    type = schema->messages[0].request;
    rd_buffer_clear(&input);
    rd_buffer_clear(&output);
    random_value(type, seed, &input);
    if (rd_codec_to_struct(type, input.data, input.len, packed, sizeof packed, &packed_len, &err))
        cr_assert_fail("seed %" PRIu64 ": %s", seed, err.text);
}

Test(codec, random_values_of_random_schemas_come_back_byte_for_byte)
{
    for (uint64_t seed = 0; seed < 1000; seed++) {
        pack_random(seed);
        if (rd_codec_check(type, packed, packed_len, &err) ||
            rd_codec_to_msgpack(type, packed, packed_len, &output, &err))
            cr_assert_fail("seed %" PRIu64 ": %s", seed, err.text);
        if (output.len != input.len || memcmp(output.data, input.data, input.len) != 0)
            cr_assert_fail("seed %" PRIu64 " came back changed", seed);
    }
}

Test(codec, damaged_msgpack_is_refused_or_gives_a_valid_struct)
{
    unsigned refused = 0;

    for (uint64_t seed = 0; seed < 1000; seed++) {
        size_t room;
        uint8_t *exact; /* so that a sanitizer sees any write past the limit */

        pack_random(seed);
        input.data[seed * 7919 % input.len] = (uint8_t)(seed * 37);
        room = packed_len;
        exact = malloc(room ? room : 1);
        if (rd_codec_to_struct(type, input.data, input.len, exact, room, &packed_len, &err))
            refused++;
        else if (packed_len > room || rd_codec_check(type, exact, packed_len, &err))
            cr_expect_fail("seed %" PRIu64, seed);
        free(exact);
    }
    cr_expect(refused > 0 && refused < 1000);
}
