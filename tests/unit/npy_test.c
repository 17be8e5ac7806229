/* Reading .npy files. */
#include "proto/npy/npy.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/npy/header.h"
#include "proto/schema/scalar.h"
#include "tests/unit/support.h"

static char path[128];
static struct rd_buffer values;
static struct rd_error err;

static void set_up(void)
{
    snprintf(path, sizeof path, "%s/a.npy", scratch_dir());
}

static void release(void)
{
    rd_buffer_free(&values);
    remove_scratch_dir();
}

TestSuite(npy, .init = set_up, .fini = release);

static void write_raw(uint8_t version, const char *dict, const void *data, size_t len)
{
    FILE *file = fopen(path, "w");
    uint32_t dict_len = (uint32_t)strlen(dict);

    cr_assert_not_null(file);
    fprintf(file, "\x93NUMPY%c%c", version, 0);
    fwrite(&dict_len, version == 1 ? 2 : 4, 1, file);
    fputs(dict, file);
    fwrite(data, 1, len, file);
    cr_assert_eq(fclose(file), 0);
}

static void write_npy(const char *descr, bool fortran, const char *shape, const void *data,
                      size_t len)
{
    char dict[256];

    snprintf(dict, sizeof dict, "{'descr': %s, 'fortran_order': %s, 'shape': (%s), }   \n", descr,
             fortran ? "True" : "False", shape);
    write_raw(1, dict, data, len);
}

/* Reads the whole file into `values`, `chunk` bytes at a time. */
static int load(const char *scalar, const uint64_t *shape, unsigned rank, size_t chunk)
{
    struct rd_npy *npy = rd_npy_open(path, scalar, shape, rank, NULL, &err);
    ssize_t got;

    if (!npy)
        return err.status;
    rd_buffer_clear(&values);
    do {
        got = rd_npy_read(npy, rd_buffer_extend(&values, chunk), chunk, &err);
        values.len -= chunk - (size_t)(got > 0 ? got : 0);
    } while (got > 0);
    rd_npy_close(npy);
    return (int)got;
}

static void expect_pair(const char *scalar, const void *expected, size_t len)
{
    cr_assert_eq(load(scalar, (uint64_t[]){2}, 1, 9), RINGD_OK, "%s", err.text);
    cr_assert_eq(values.len, len);
    cr_expect_arr_eq(values.data, expected, len);
}

static void expect_refusal(const char *scalar, const char *cause)
{
    cr_expect_eq(load(scalar, (uint64_t[]){2}, 1, 64), RINGD_E_BAD_MANIFEST, "%s", cause);
    expect_contains(err.text, path);
    expect_contains(err.text, cause);
}

Test(npy, formats_1_to_3_load_however_their_dict_is_written)
{
    const float data[] = {1.5f, -2};

    for (uint8_t version = 1; version <= 3; version++) {
        write_raw(version, "{\"shape\":(2L,),'fortran_order':False,'descr':'<f4'}\n", data, 8);
        expect_pair("f32", data, sizeof data);
    }
}

Test(npy, floats_convert_between_widths)
{
    write_npy("'<f8'", false, "2,", (double[]){0.1, -3}, 16);
    expect_pair("f32", (float[]){0.1f, -3}, 8);
    expect_pair("f16", (uint16_t[]){0x2e66, 0xc200}, 4);
    write_npy("'<f2'", false, "2,", (uint16_t[]){0x3c00, 0xc200}, 4);
    expect_pair("f32", (float[]){1, -3}, 8);
}

/* Every f16, the ties between them, and the doubles next to those. */
Test(npy, narrowing_rounds_as_a_message_does)
{
    const struct rd_type *half = rd_builtin_type("f16");
    const uint64_t largest = 0x7bff, count = 4 * largest;
    double *data = malloc(count * sizeof *data);
    unsigned wrong = 0;

    for (uint16_t bits = 0; bits < largest; bits++) {
        double low = rd_scalar_load(half, &bits).via.f64;
        double tie = (low + rd_scalar_load(half, &(uint16_t){bits + 1}).via.f64) / 2;

        memcpy(&data[4 * bits], (double[]){-low, tie, nextafter(tie, 0), -nextafter(tie, 1e9)},
               4 * sizeof *data);
    }
    write_npy("'<f8'", false, "126972,", data, count * sizeof *data);
    cr_assert_eq(load("f16", &count, 1, 1001), RINGD_OK, "%s", err.text);
    for (uint64_t i = 0; i < count; i++) {
        uint16_t expected;

        rd_scalar_store(half, &(msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = data[i]}},
                        &expected);
        wrong += memcmp(values.data + 2 * i, &expected, 2) != 0;
    }
    cr_expect_eq(wrong, 0);
    free(data);
}

Test(npy, narrowing_keeps_an_infinity_but_refuses_to_overflow_to_one)
{
    write_npy("'<f4'", false, "2,", (float[]){INFINITY, 0.1f}, 8);
    expect_pair("f16", (uint16_t[]){0x7c00, 0x2e66}, 4);
    write_npy("'<f4'", false, "2,", (float[]){1, 65520}, 8);
    expect_refusal("f16", "at [1] is 65520");
}

Test(npy, integers_convert_where_nothing_is_lost)
{
    write_npy("'<i8'", false, "2,", (int64_t[]){-128, 127}, 16);
    expect_pair("i8", (int8_t[]){-128, 127}, 2);
    expect_pair("f32", (float[]){-128, 127}, 8);
    write_npy("'|b1'", false, "2,", "\0\7", 2);
    expect_pair("bool", "\0\1", 2);
    expect_pair("u16", (uint16_t[]){0, 1}, 4);
}

Test(npy, big_endian_values_are_byte_swapped)
{
    write_npy("'>i4'", false, "2,", "\0\0\1\2\xff\xff\xff\xfe", 8);
    expect_pair("i32", (int32_t[]){258, -2}, 8);
    expect_pair("f64", (double[]){258, -2}, 16);
}

Test(npy, a_value_that_would_be_lost_is_named)
{
    write_npy("'<i4'", false, "2,", (int32_t[]){1, 16777217}, 8);
    expect_refusal("u8", "the i32 at [1] is 16777217, which u8 cannot hold");
    expect_refusal("f32", "which f32 cannot hold");
    write_npy("'<f8'", false, "2,", (double[]){0.5, 1e300}, 16);
    expect_refusal("i32", "at [0] is 0.5");
    expect_refusal("f32", "at [1] is 1e+300");
}

Test(npy, a_single_value_loads)
{
    write_npy("'|u1'", true, "", "\5", 1);
    cr_expect(load("u8", NULL, 0, 8) == RINGD_OK && values.len == 1 && values.data[0] == 5);
}

Test(npy, an_empty_array_loads)
{
    write_npy("'|u1'", true, "0, 3", "", 0);
    cr_expect(load("u8", (uint64_t[]){0, 3}, 2, 8) == RINGD_OK && values.len == 0);
}

/* Each value is its own index in C order. The large shapes take several tiles. */
Test(npy, both_orders_come_out_in_c_order)
{
    static const uint64_t shapes[][3] = {
        {2, 3, 4}, {1, 1, 7}, {400000, 1, 3}, {1100, 10, 100}, {2, 1, 1100000}};

    for (size_t run = 0; run < 2 * COUNT_OF(shapes); run++) {
        const uint64_t *shape = shapes[run / 2];
        uint64_t count = shape[0] * shape[1] * shape[2], *data = malloc(count * 8), wrong = 0;
        bool fortran = run % 2;
        char text[64];

        for (uint64_t at = 0; at < count; at++) {
            uint64_t i = at % shape[0], j = at / shape[0] % shape[1], k = at / shape[0] / shape[1];

            data[at] = fortran ? (i * shape[1] + j) * shape[2] + k : at;
        }
        snprintf(text, sizeof text, "%zu, %zu, %zu", shape[0], shape[1], shape[2]);
        write_npy("'<u8'", fortran, text, data, count * 8);
        free(data);
        cr_assert_eq(load("u64", shape, 3, 100003), RINGD_OK, "%s", err.text);
        cr_assert_eq(values.len, count * 8);
        for (uint64_t at = 0; at < count; at++)
            wrong += memcmp(values.data + at * 8, &at, 8) != 0;
        cr_expect_eq(wrong, 0, "%s", text);
    }
}

Test(npy, another_shape_is_named_even_if_it_holds_as_many_values)
{
    write_npy("'|u1'", false, "1, 2", "ab", 2);
    expect_refusal("u8", "its shape is [1, 2], but [2] is wanted");
}

Test(npy, a_growable_array_takes_fewer_rows_but_no_other_shape)
{
    uint64_t rows = 0;

    write_npy("'|u1'", false, "2, 3", "abcdef", 6);
    rd_npy_close(rd_npy_open(path, "u8", (uint64_t[]){5, 3}, 2, &rows, &err));
    cr_expect_eq(rows, 2);
    cr_expect_null(rd_npy_open(path, "u8", (uint64_t[]){5, 4}, 2, &rows, &err));
    cr_expect_null(rd_npy_open(path, "u8", (uint64_t[]){1, 3}, 2, &rows, &err));
    expect_contains(err.text, "its shape is [2, 3], but [at most 1, 3] is wanted");
}

Test(npy, a_header_is_written_as_numpy_writes_it)
{
    static const struct {
        const char *scalar, *descr, *shape;
        unsigned rank;
    } cases[] = {{"bool", "|b1", "()", 0}, {"i64", "<i8", "(7,)", 1}, {"f16", "<f2", "(7, 10)", 2}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rd_npy_header header = {rd_builtin_type(cases[i].scalar), .rank = cases[i].rank,
                                       .shape = {7, 10}};
        struct rd_buffer out = {0};
        char dict[118], expected[128];

        snprintf(dict, sizeof dict, "{'descr': '%s', 'fortran_order': False, 'shape': %s, }",
                 cases[i].descr, cases[i].shape);
        snprintf(expected, sizeof expected, "%-117s\n", dict);
        cr_assert_eq(rd_npy_header_write(&out, &header, &(struct rd_error){0}), 0);
        cr_assert_eq(out.len, 128);
        cr_expect_arr_eq(out.data, "\x93NUMPY\1\0\x76", 10);
        cr_expect_arr_eq(out.data + 10, expected, 118);
        rd_buffer_free(&out);
    }
}

Test(npy, a_file_that_is_cut_short_is_refused)
{
    write_npy("'<f4'", false, "2,", "1234567", 7);
    expect_refusal("f32", "cut short: it has 7 of 8 bytes");
    cr_assert_eq(truncate(path, 20), 0);
    expect_refusal("f32", "cut short");
}

Test(npy, bytes_after_the_array_are_refused)
{
    write_npy("'|u1'", false, "2,", "1234", 4);
    expect_refusal("u8", "2 bytes follow its array");
}

Test(npy, a_file_cut_while_it_is_read_is_named)
{
    struct rd_npy *npy;
    char out[2];

    write_npy("'|u1'", false, "2,", "ab", 2);
    npy = rd_npy_open(path, "u8", (uint64_t[]){2}, 1, NULL, &err);
    cr_assert_eq(truncate(path, 20), 0);
    cr_expect_eq(rd_npy_read(npy, out, sizeof out, &err), RINGD_E_BAD_MANIFEST);
    expect_contains(err.text, "cut short");
    rd_npy_close(npy);
}

Test(npy, arrays_of_anything_but_numbers_are_named)
{
    static const char *const cases[][2] = {{"'|O'", "pickled"},
                                           {"[('a', '<f4')]", "records"},
                                           {"'<c8'", "'<c8'"},
                                           {"'<f16'", "'<f16'"},
                                           {"''", "dtype"}};

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_npy(cases[i][0], false, "2,", "", 0);
        expect_refusal("f32", cases[i][1]);
    }
}

Test(npy, a_malformed_header_is_named)
{
    static const char *const dicts[] = {
        "",
        "{",
        "{'descr",
        "{'descr': '|u1', 'shape': (2,)}",
        "{'descr': '|u1', 'fortran_order': 0, 'shape': (2,)}",
        "{'descr': '|u1', 'fortran_order': False, 'shape': (-2,)}",
        "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), 'more': 1}"};

    for (size_t i = 0; i < COUNT_OF(dicts); i++) {
        write_raw(1, dicts[i], "ab", 2);
        expect_refusal("u8", "malformed");
    }
}

Test(npy, an_unknown_format_version_is_named)
{
    write_raw(4, "{}", "", 0);
    expect_refusal("u8", "format 4");
}

Test(npy, what_is_no_npy_file_is_named)
{
    expect_refusal("u8", "No such file");
    cr_assert_eq(mkfifo(path, 0600), 0);
    expect_refusal("u8", "not a regular file");
    cr_assert_eq(unlink(path), 0);
    write_raw(1, "", "", 0);
    cr_assert_eq(truncate(path, 0), 0);
    expect_refusal("u8", "not a .npy file");
}

Test(npy, a_file_can_only_fill_an_array_of_scalars)
{
    expect_refusal("float4", "not of float4");
}
