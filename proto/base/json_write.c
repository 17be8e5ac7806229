/* Writes JSON text straight into a buffer, where a json-c tree would be too large or too slow. */
#include "proto/base/json_write.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/base/json.h"
#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"

const char *rd_json_float_text(char text[RD_JSON_FLOAT_TEXT], double number, bool single)
{
    if (!isfinite(number))
        return isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity";
    for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, RD_JSON_FLOAT_TEXT, "%.*g", digits, number);
        if ((single ? strtof(text, NULL) : strtod(text, NULL)) == number)
            break;
    }
    if (!text[strspn(text, "-0123456789")])
        memcpy(text + strlen(text), ".0", sizeof ".0");
    return text;
}

bool rd_json_bin_is_text(const char *data, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        if ((unsigned char)data[i] < ' ' && data[i] != '\n' && data[i] != '\t' && data[i] != '\r')
            return false;
    }
    return rd_utf8_prefix(data, len) == len;
}

void rd_json_write_unsigned(struct rd_buffer *out, uint64_t number)
{
    char digits[20], *first = digits + sizeof digits;

    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    rd_buffer_append(out, first, (size_t)(digits + sizeof digits - first));
}

static void write_escaped(struct rd_buffer *out, const char *text, size_t len)
{
    const char *run = text;

    for (const char *at = text; at < text + len; at++) {
        char escape[8] = {'\\', *at == '\n' ? 'n' : *at};

        if ((unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
            continue;
        if (escape[1] < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*at);
        rd_buffer_append(out, run, (size_t)(at - run));
        rd_json_write(out, escape);
        run = at + 1;
    }
    rd_buffer_append(out, run, (size_t)(text + len - run));
}

void rd_json_write_string(struct rd_buffer *out, const char *data, size_t len)
{
    size_t valid;

    rd_json_write(out, "\"");
    for (; (valid = rd_utf8_prefix(data, len)) < len; data += valid + 1, len -= valid + 1) {
        write_escaped(out, data, valid);
        rd_json_write(out, "?");
    }
    write_escaped(out, data, len);
    rd_json_write(out, "\"");
}

static void write_bin(struct rd_buffer *out, const char *data, size_t len)
{
    if (rd_json_bin_is_text(data, len)) {
        rd_json_write_string(out, data, len);
        return;
    }
    for (size_t i = 0; i < len; i++) {
        rd_json_write(out, i ? "," : "[");
        rd_json_write_unsigned(out, (unsigned char)data[i]);
    }
    rd_json_write(out, "]");
}

void rd_json_write_scalar(struct rd_buffer *out, const msgpack_object *value)
{
    char text[RD_JSON_FLOAT_TEXT];

    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        rd_json_write(out, value->via.boolean ? "true" : "false");
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        rd_json_write_unsigned(out, value->via.u64);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        rd_json_write(out, "-");
        rd_json_write_unsigned(out, 0 - value->via.u64);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        rd_json_write(
            out, rd_json_float_text(text, value->via.f64, value->type == MSGPACK_OBJECT_FLOAT32));
        break;
    case MSGPACK_OBJECT_STR:
        rd_json_write_string(out, value->via.str.ptr, value->via.str.size);
        break;
    case MSGPACK_OBJECT_BIN:
        write_bin(out, value->via.bin.ptr, value->via.bin.size);
        break;
    default:
        rd_json_write(out, "null");
    }
}

static int write_value(struct rd_reader *reader, unsigned depth, struct rd_buffer *out,
                       struct rd_error *err)
{
    msgpack_object value;
    bool is_map;

    if (rd_reader_next(reader, &value, err))
        return err->status;
    is_map = value.type == MSGPACK_OBJECT_MAP;
    if (!is_map && value.type != MSGPACK_OBJECT_ARRAY) {
        rd_json_write_scalar(out, &value);
        return 0;
    }
    if (depth > RD_JSON_MAX_DEPTH)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "values are nested more than %d deep",
                       RD_JSON_MAX_DEPTH);
    rd_json_write(out, is_map ? "{" : "[");
    for (uint64_t i = 0; i < (is_map ? 2ull * value.via.map.size : value.via.array.size); i++) {
        rd_json_write(out, is_map && i % 2 ? ":" : i ? "," : "");
        if (write_value(reader, depth + 1, out, err))
            return err->status;
    }
    rd_json_write(out, is_map ? "}" : "]");
    return 0;
}

int rd_json_from_msgpack(const void *data, size_t len, struct rd_buffer *out, struct rd_error *err)
{
    struct rd_reader reader = rd_reader_of_payload(data, len);

    return write_value(&reader, 1, out, err) ? err->status : rd_buffer_check(out, err);
}
