/*
 * Every valid encoding of many values, from Yusuke Kawasaki's msgpack-test-suite. Set
 * RINGD_MSGPACK_SUITE to the path of its msgpack-test-suite.json.
 */
#include <stdlib.h>

#include "proto/base/json.h"
#include "proto/base/msgpack_reader.h"
#include "proto/schema/codec.h"
#include "tests/unit/support.h"

typedef void check_fn(json_object *entry, const struct rd_buffer *encoding, const char *hex);

static struct rd_error err;

static void for_each_encoding(check_fn *check)
{
    const char *path = getenv("RINGD_MSGPACK_SUITE");
    struct json_object_iter group;
    json_object *suite;
    unsigned count = 0;

    if (!path || !*path)
        cr_skip_test("RINGD_MSGPACK_SUITE is not set");
    suite = json_object_from_file(path);
    cr_assert_not_null(suite, "cannot read %s", path);
    json_object_object_foreachC(suite, group)
    {
        for (size_t i = 0; i < rd_json_length(group.val); i++) {
            json_object *entry = json_object_array_get_idx(group.val, i);
            json_object *encodings = json_object_object_get(entry, "msgpack");

            for (size_t j = 0; j < rd_json_length(encodings); j++, count++) {
                struct rd_buffer encoding = {0};
                char hex[512];

                snprintf(hex, sizeof hex, "0x%s",
                         json_object_get_string(json_object_array_get_idx(encodings, j)));
                append_msgpack(&encoding, hex);
                check(entry, &encoding, hex);
                rd_buffer_free(&encoding);
            }
        }
    }
    cr_expect_gt(count, 0, "%s holds no encodings", path);
    json_object_put(suite);
}

static void check_skipping(json_object *entry, const struct rd_buffer *encoding, const char *hex)
{
    (void)entry;
    for (size_t len = 0; len <= encoding->len; len++) {
        struct rd_reader reader = {encoding->data, len};
        msgpack_object value;
        bool passed =
            !rd_reader_next(&reader, &value, &err) && !rd_reader_skip(&reader, &value, &err);

        if (passed != (len == encoding->len) || (passed && reader.left > 0))
            cr_expect_fail("%zu bytes of %s", len, hex);
    }
}

Test(msgpack_suite, every_encoding_is_passed_whole_and_refused_when_cut)
{
    for_each_encoding(check_skipping);
}

/* Gives the type of field that holds the entry's value, and the value's plainest encoding. */
static const char *plainest(json_object *entry, struct rd_buffer *out)
{
    const char *bignum = rd_json_string(entry, "bignum", NULL);
    const char *binary = rd_json_string(entry, "binary", NULL);
    json_object *value;
    char hex[64];

    if (bignum) {
        append_msgpack(out, bignum);
        return *bignum == '-' ? "i64" : "u64";
    }
    if (binary) {
        snprintf(hex, sizeof hex, "0xc4 %02zx %s", (strlen(binary) + 1) / 3, binary);
        append_msgpack(out, hex);
        return "bytes";
    }
    if (!json_object_object_get_ex(entry, "number", &value) &&
        !json_object_object_get_ex(entry, "string", &value) &&
        !json_object_object_get_ex(entry, "bool", &value))
        return NULL;
    rd_json_pack(out, value);
    if (json_object_is_type(value, json_type_string))
        return "string";
    if (json_object_is_type(value, json_type_boolean))
        return "bool";
    return json_object_is_type(value, json_type_int) ? "i64" : "f64";
}

static void check_field(json_object *entry, const struct rd_buffer *encoding, const char *hex)
{
    struct rd_buffer expected = {0}, got = {0};
    const char *name = plainest(entry, &expected);
    const struct rd_type *type = name ? rd_builtin_type(name) : NULL;
    uint8_t packed[256];
    size_t len;

    if (!type)
        return;
    cr_assert(!rd_codec_to_struct(type, encoding->data, encoding->len, packed, sizeof packed, &len,
                                  &err) &&
                  !rd_codec_to_msgpack(type, packed, len, &got, &err),
              "%s: %s", hex, err.text);
    cr_expect(got.len == expected.len && memcmp(got.data, expected.data, got.len) == 0, "%s", hex);
    rd_buffer_free(&expected);
    rd_buffer_free(&got);
}

Test(msgpack_suite, every_encoding_of_a_scalar_fills_a_field_alike)
{
    for_each_encoding(check_field);
}

static void check_container(json_object *entry, const struct rd_buffer *encoding, const char *hex)
{
    json_object *expected, *got;

    if (!json_object_object_get_ex(entry, "array", &expected) &&
        !json_object_object_get_ex(entry, "map", &expected))
        return;
    cr_assert_eq(rd_json_unpack(encoding->data, encoding->len, &got, &err), RINGD_OK, "%s", hex);
    cr_expect(json_object_equal(got, expected), "%s", hex);
    json_object_put(got);
}

Test(msgpack_suite, every_encoding_of_a_container_gives_the_same_json)
{
    for_each_encoding(check_container);
}
