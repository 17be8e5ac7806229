/* JSON to and from MessagePack, and the broker's own messages. */

#include "proto/base/json_write.h"
#include "proto/wire/json_frame.h"
#include "tests/unit/support.h"

static struct rd_buffer wire;
static json_object *value;
static struct rd_error err;

static void release(void)
{
    rd_buffer_free(&wire);
    json_object_put(value);
    value = NULL;
}

TestSuite(json, .fini = release);

/* The JSON for some MessagePack, or the error. */
static const char *unpacked(const char *msgpack)
{
    release();
    append_msgpack(&wire, msgpack);
    return rd_json_unpack(wire.data, wire.len, &value, &err) ? err.text
                                                             : rd_json_text(value, false);
}

Test(json, every_kind_of_value_survives_the_trip)
{
    const char *text = "{\"a\":[null,true,-9223372036854775808,18446744073709551615,0.1,2.0],"
                       "\"b\":{\"c\":\"x/\\u0000y\"},\"d\":[]}";

    cr_expect_str_eq(unpacked(text), text);
}

Test(json, an_f32_is_printed_with_no_more_digits_than_it_has)
{
    cr_expect_str_eq(unpacked("0x93 ca3dcccccd ca40800000 ca3f800001"), "[0.1,4.0,1.0000001]");
}

Test(json, a_bin_is_a_string_if_it_is_text_and_bytes_if_not)
{
    cr_expect_str_eq(unpacked("0x93 c4026869 c4020001 c401ff"), "[\"hi\",[0,1],[255]]");
}

Test(json, a_key_or_a_value_may_be_an_empty_str_or_bin)
{
    cr_expect_str_eq(unpacked("0x81 a0 c400"), "{\"\":\"\"}");
    cr_expect_str_eq(unpacked("0x81 c400 a0"), "{\"\":\"\"}");
}

Test(json, no_bytes_are_an_empty_map)
{
    cr_expect_str_eq(unpacked("0x"), "{}");
}

Test(json, bad_msgpack_is_refused_with_the_cause)
{
    static const char *const cases[][2] = {
        {"0xddff000000", "declares"},
        {"0x9191919191919191919191919191919191919191919191919191919191919191919191919191919101",
         "nested more than 32"},
        {"0x8101 01", "keys must be names"},
        {"0x81a26100 01", "keys must be names"},
        {"0x92 01 cd00", "ends in the middle"},
        {"0x80 00", "1 bytes follow"},
        {"0xd40100", "extension"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *text = unpacked(cases[i][0]);

        expect_contains(text, cases[i][1]);
        cr_expect_null(value);
    }
}

Test(json, text_must_be_exactly_one_value)
{
    static const char *const bad[] = {
        "",          "{",           "{\"a\": }", "{} {}", "[1] x", "\"open", "[1,]",
        "[,1]",      "{\"a\":1,}",  "01",        "1.",    "1e",    "-",      "\"\\x\"",
        "\"\\u12\"", "\"\\ud800\"", "\"\\",      "{1:2}", "tru"};

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_expect_eq(rd_json_parse(bad[i], strlen(bad[i]), &value, &err), RINGD_E_INVALID, "%s",
                     bad[i]);
    cr_expect_eq(rd_json_parse(" {}\n", 4, &value, &err), RINGD_OK);
}

/* JSON text through MessagePack and back, or the error. */
static const char *rewritten(const char *text)
{
    struct rd_buffer packed = {0};
    int status;

    release();
    status = rd_json_to_msgpack(text, strlen(text), &packed, &err) ||
             rd_json_from_msgpack(packed.data, packed.len, &wire, &err);
    rd_buffer_append(&wire, "", 1);
    rd_buffer_free(&packed);
    return status ? err.text : (char *)wire.data;
}

Test(json, text_survives_the_trip_through_msgpack)
{
    const char *text = "{\"a\":[null,true,-9223372036854775808,18446744073709551615,0.1,2.0,NaN,"
                       "-Infinity,1e-07],\"b\":{\"c\":\"x\\\"\\\\\\n\\u0000y\"},\"d\":[]}";

    cr_expect_str_eq(rewritten(text), text);
}

Test(json, escapes_become_utf8)
{
    cr_expect_str_eq(rewritten("\"\\u0041\\u00e9\\u20ac\\ud83d\\ude00\\/\""), "\"Aé€😀/\"");
}

Test(json, arrays_and_strings_of_every_size_of_head_survive)
{
    static const size_t counts[] = {15, 16, 255, 256, 65535, 65536};

    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        struct rd_buffer text = {0};

        rd_json_write(&text, "[\"");
        memset(rd_buffer_extend(&text, counts[i]), 'a', counts[i]);
        rd_json_write(&text, "\"");
        for (size_t n = 1; n < counts[i]; n++)
            rd_json_write(&text, ",7");
        rd_buffer_append(&text, "]", 2);
        cr_expect(!strcmp(rewritten((char *)text.data), (char *)text.data), "%zu", counts[i]);
        rd_buffer_free(&text);
    }
}

Test(json, a_number_that_nothing_can_hold_is_named_by_its_path)
{
    cr_expect_str_eq(rewritten("{\"a\": [0, {\"b\": 1e999}]}"),
                     "field 'a[1].b': 1e999 is too large for any number type");
}

Test(json, deep_nesting_is_refused)
{
    char text[200] = "";

    memset(text, '[', sizeof text - 1);
    expect_contains(rewritten(text), "nesting too deep");
}

Test(json, a_number_may_end_with_the_text)
{
    cr_assert_eq(rd_json_parse("123", 2, &value, &err), RINGD_OK, "%s", err.text);
    cr_expect_eq(json_object_get_int(value), 12);
}

Test(json, an_integer_of_more_than_64_bits_is_read_as_a_float)
{
    const char *text = "[18446744073709551615, 18446744073709551616, -9223372036854775808, "
                       "-99999999999999999999, \"\\\" 99999999999999999999\"]";

    cr_assert_eq(rd_json_parse(text, strlen(text), &value, &err), RINGD_OK, "%s", err.text);
    cr_expect(json_object_is_type(json_object_array_get_idx(value, 0), json_type_int));
    cr_expect(json_object_is_type(json_object_array_get_idx(value, 1), json_type_double));
    cr_expect(json_object_is_type(json_object_array_get_idx(value, 2), json_type_int));
    cr_expect_eq(json_object_get_double(json_object_array_get_idx(value, 3)), -1e20);
    cr_expect_str_eq(json_object_get_string(json_object_array_get_idx(value, 4)),
                     "\" 99999999999999999999");
}

Test(json, getters_fall_back_rather_than_convert)
{
    value = json_of("{'n': -1, 'whole': 2.0, 'half': 0.5, 's': '7', 'b': true}");
    cr_expect_eq(rd_json_u64(value, "n", 9), 9);
    cr_expect_eq(rd_json_i64(value, "n", 9), -1);
    cr_expect_eq(rd_json_u64(value, "whole", 9), 2);
    cr_expect_eq(rd_json_u64(value, "half", 9), 9);
    cr_expect_eq(rd_json_u64(value, "s", 9), 9);
    cr_expect_null(rd_json_string(value, "n", NULL));
    cr_expect(rd_json_bool(value, "b", false) && !rd_json_bool(value, "s", false));
    cr_expect_eq(rd_json_u64(NULL, "n", 9), 9);
    cr_expect_eq(rd_json_length(value), 0);
}

Test(json, checking_a_request_names_the_key_at_fault)
{
    static const struct rd_json_key keys[] = {
        {"kernel", json_type_string, true}, {"capacity", json_type_int, false}, {0}};
    static const char *const cases[][2] = {
        {"{'kernel': 'k', 'capacity': 4.0}", "fine"},
        {"{'kernel': 'k', 'capacity': null}", "fine"},
        {"[]", "must be a map"},
        {"{}", "'kernel': missing"},
        {"{'kernel': 1}", "'kernel': expected string"},
        {"{'kernel': 'a\\u0000b'}", "'kernel': expected string"},
        {"{'kernel': 'k', 'capacity': -1}", "'capacity': expected a whole number"},
        {"{'kernle': 'k'}", "unknown field 'kernle'; did you mean 'kernel'?"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *outcome;

        release();
        value = json_of(cases[i][0]);
        outcome = rd_json_check(value, keys, &err) ? err.text : "fine";
        expect_contains(outcome, cases[i][1]);
    }
}

Test(json, a_request_goes_to_the_broker_by_name)
{
    struct rd_request_header header;
    struct rd_batch batch;
    const void *payload;

    rd_json_append_request(&wire, "ping", NULL);
    batch = rd_batch_of(wire.data, wire.len);
    cr_assert_eq(rd_batch_next_request(&batch, &header, &payload, &err), RINGD_OK);
    cr_expect_str_eq(header.kernel, "ringd");
    cr_expect_str_eq(header.type_name, "ping");
    cr_expect(header.len == 1 && memcmp(payload, "\x80", 1) == 0);
}

Test(json, a_reply_gives_its_payload_back)
{
    json_object *sent = json_of("{'engine': 'cpu'}");

    rd_json_append_reply(&wire, &(struct rd_request_header){.id = 1}, sent);
    cr_expect_eq(rd_json_read_reply(wire.data, wire.len, &value, &err), RINGD_OK);
    cr_expect(json_object_equal(sent, value));
    json_object_put(sent);
}

Test(json, a_long_error_is_whole_in_the_payload)
{
    char message[2000] = "";

    memset(message, 'e', sizeof message - 1);
    rd_frame_append_error(&wire, &(struct rd_reply_header){0}, RINGD_E_COMPILE, message);
    cr_expect_eq(rd_json_read_reply(wire.data, wire.len, &value, &err), RINGD_E_COMPILE);
    cr_expect_eq(strlen(err.text), sizeof err.text - 1);
    cr_expect_str_eq(rd_json_string(value, "message", ""), message);
}
