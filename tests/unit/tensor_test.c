/* Tensors' types, and their way from MessagePack to a packed payload and back. */
#include "proto/schema/tensor.h"

#include "proto/base/json.h"
#include "proto/schema/codec.h"
#include "tests/unit/manifest_support.h"

MANIFEST_SUITE(tensor);

static struct rd_error err;

/* `fields` are the lines of a request. */
static const struct rd_type *request_with(const char *fields)
{
    char text[512];

    snprintf(text, sizeof text, HEAD "    request:\n      %s\n", fields);
    load_manifest(text);
    return loaded->kernel.schema->messages[0].request;
}

/* What the input comes back as, or the error. */
static const char *round_trip(const struct rd_type *type, const char *input)
{
    static char shown[sizeof err.text];
    struct rd_buffer in = {0}, out = {0};
    json_object *json = NULL;
    uint8_t packed[256];
    size_t len;

    append_msgpack(&in, input);
    if (rd_codec_to_struct(type, in.data, in.len, packed, sizeof packed, &len, &err) ||
        rd_codec_check(type, packed, len, &err) ||
        rd_codec_to_msgpack(type, packed, len, &out, &err) ||
        rd_json_unpack(out.data, out.len, &json, &err))
        snprintf(shown, sizeof shown, "%s", err.text);
    else
        snprintf(shown, sizeof shown, "%s", rd_json_text(json, false));
    json_object_put(json);
    rd_buffer_free(&in);
    rd_buffer_free(&out);
    return shown;
}

Test(tensor, a_type_has_one_spelling_and_a_word_for_each_axis)
{
    const struct rd_type *type = request_with("x: tensor< f16 >[0<=n ,2 <= ? <= 9,0, 3<=?<=3]");

    cr_expect_str_eq(type->fields[0].type->name, "tensor<f16>[n, 2<=?<=9, 0, 3]");
    cr_expect_eq(type->size, 24);
}

Test(tensor, a_bad_type_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"tensor<float>[2]", "did you mean 'f32'"},
        {"tensor<float4>[2]", "not 'float4'"},
        {"tensor<f32>", "is written as in"},
        {"tensor<f32>[2 3]", "axis 1 must be"},
        {"tensor<f32>[2,]", "axis 1 must be"},
        {"tensor<f32>[n", "axis 1 must be"},
        {"tensor<f32>[9<=n<=3]", "the lesser bound first"},
        {"tensor<f32>[99999999999]", "from 0 to 16777216"},
        {"tensor<f32>[1,1,1,1,1,1,1,1,1]", "at most 8 axes"},
        {"tensor<f32>[2][3]", "nothing may follow"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[256];

        snprintf(text, sizeof text, HEAD "    request:\n      x: %s\n", cases[i][0]);
        expect_bad_manifest(text, "k.yaml:6:", cases[i][1]);
    }
}

Test(tensor, a_field_whose_name_is_no_identifier_needs_a_member)
{
    expect_bad_manifest(HEAD "    request: {a.b: f32}\n", "k.yaml:5:", "`member`");
    expect_bad_manifest(HEAD "    request: {a: f32, a.b: {type: f32, member: a}}\n",
                        "k.yaml:5:", "fields 'a' and 'a.b' are both 'a' in C");
    expect_bad_manifest(HEAD "    request: {\"a\\nb\": {type: f32, member: a}}\n",
                        "k.yaml:5:", "no control characters");
}

Test(tensor, it_comes_as_nested_arrays_or_as_shape_and_data)
{
    static const char *const inputs[] = {
        "{'x': [[1, 2], [3, 4]], 'n': 7}",
        "{'x': {'shape': [2, 2], 'data': [1, 2, 3, 4]}, 'n': 7}",
        "{'x': {'data': [1, 2, 3, 4], 'shape': [2, 2]}, 'n': 7}",
        "0x92 82 a57368617065 920202 a464617461 c408 0100020003000400 07",
    };
    const struct rd_type *type = request_with("{x: 'tensor<i16>[?, 2]', n: u8}");

    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        cr_expect_str_eq(round_trip(type, inputs[i]),
                         "{\"x\":{\"shape\":[2,2],\"data\":[1,2,3,4]},\"n\":7}");
    cr_expect_str_eq(round_trip(type, "[[], 7]"), "{\"x\":{\"shape\":[0,2],\"data\":[]},\"n\":7}");
}

Test(tensor, a_wrong_value_is_refused_with_its_place)
{
    static const char *const cases[][2] = {
        {"[[1, 2], [true]]", "field 'x': shape (2,) does not fit tensor<i8>[n, 2]"},
        {"[[[1, 2], [3]], [true]]", "field 'x[1]': the shape needs an array of 2 here"},
        {"[[[1, 300]], [true]]", "field 'x[0][1]': 300 does not fit i8"},
        {"[[[1, 2]], [true, true]]", "field 'y': axis 'n' is 2, but in 'x' it is 1"},
        {"[{'shape': [1, 2], 'data': [1]}]", "field 'x.data': the shape needs an array of 2"},
        {"[{'shape': [-1, 2], 'data': []}]", "its shape must be an array"},
        {"[{'shape': [1000, 2], 'data': []}]", "shape (1000, 2) takes the payload over its limit"},
        {"[{'shape': [1, 2]}]", "just the keys 'shape' and 'data'"},
        {"[{'shape': [1, 2], 'values': [1, 2]}]", "just the keys 'shape' and 'data'"},
        {"[[[1, 2], [3, 4]], true]", "field 'y': axis 'n' is 1, but in 'x' it is 2"},
        {"[5]", "5 does not fit tensor<i8>[n, 2]"},
        {"0x92 91920102 82 a57368617065 9101 a464617461 c40102", "byte 0 is neither 0 nor 1"},
    };
    const struct rd_type *type = request_with("{x: 'tensor<i8>[n, 2]', y: 'tensor<bool>[n]'}");

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *outcome = round_trip(type, cases[i][0]);

        expect_contains(outcome, cases[i][1]);
    }
}

Test(tensor, a_message_takes_what_its_shapes_allow_unless_the_manifest_sets_a_limit)
{
    request_with("x: tensor<f32>[n<=1000, 1000]");
    expect_described("/messages/0/max_request_bytes", "4000032");
    expect_described("/max_input_bytes", "4000288");
    request_with("x: tensor<f32>[n]\nscope: grid");
    expect_described("/max_input_bytes", "16777216");
    request_with("x: tensor<f32>[n]\nmax_input_bytes: 1256");
    expect_described("/messages/0/max_request_bytes", "1000");
    request_with("x: bytes\n    reply: {y: u64}");
    expect_described("/messages/0/max_request_bytes", "65536");
    expect_described("/messages/0/max_reply_bytes", "8");
}
