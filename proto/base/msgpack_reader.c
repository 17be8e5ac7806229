/* The guard around msgpack-c's unpacker, and the rules for which value may stand for which. */
#include "proto/base/msgpack_reader.h"

#include <endian.h>
#include <inttypes.h>
#include <math.h>
#include <msgpack.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/text.h"

enum {
    FIXMAP = 0x80,
    FIXARRAY = 0x90,
    FIXSTR = 0xa0,
    NIL = 0xc0,
    FLOAT32 = 0xca,
    FLOAT64 = 0xcb,
    ARRAY16 = 0xdc,
    ARRAY32 = 0xdd,
    MAP16 = 0xde,
    MAP32 = 0xdf,
};

static int cut_short(struct rd_error *err)
{
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the MessagePack ends in the middle of a value");
}

static void advance(struct rd_reader *reader, size_t len)
{
    reader->next += len;
    reader->left -= len;
}

/* How many values follow `value` as its contents. */
static uint64_t contents(const msgpack_object *value)
{
    if (value->type == MSGPACK_OBJECT_MAP)
        return 2 * (uint64_t)value->via.map.size;
    return value->type == MSGPACK_OBJECT_ARRAY ? value->via.array.size : 0;
}

static int open_container(struct rd_reader *reader, msgpack_object *value, struct rd_error *err)
{
    uint8_t tag = reader->next[0];
    bool map = tag < FIXARRAY || tag >= MAP16;
    size_t width = tag < FIXSTR ? 0 : tag == ARRAY16 || tag == MAP16 ? 2 : 4;
    uint32_t count = width ? 0 : tag & 0x0f;

    if (reader->left <= width)
        return cut_short(err);
    for (size_t i = 1; i <= width; i++)
        count = count << 8 | reader->next[i];
    advance(reader, 1 + width);
    if (map)
        *value = (msgpack_object){.type = MSGPACK_OBJECT_MAP, .via.map.size = count};
    else
        *value = (msgpack_object){.type = MSGPACK_OBJECT_ARRAY, .via.array.size = count};
    if (contents(value) > reader->left)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "a MessagePack %s declares %" PRIu32 " entries, but only %zu bytes follow",
                       map ? "map" : "array", count, reader->left);
    return RINGD_OK;
}

/* Long arrays and maps' keys are made of these, and starting msgpack-c's unpacker costs more than
 * reading one. */
static bool read_common_value(struct rd_reader *reader, msgpack_object *value)
{
    uint8_t tag = reader->next[0];
    union {
        uint32_t bits32;
        uint64_t bits64;
        float single;
        double real;
    } raw;

    if (tag < FIXMAP) {
        *value = (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, {.u64 = tag}};
        advance(reader, 1);
    } else if (tag >= FIXSTR && tag < NIL && reader->left > tag - (size_t)FIXSTR) {
        *value = (msgpack_object){MSGPACK_OBJECT_STR,
                                  {.str = {tag - FIXSTR, (const char *)reader->next + 1}}};
        advance(reader, 1 + value->via.str.size);
    } else if (tag == FLOAT32 && reader->left > sizeof raw.single) {
        memcpy(&raw.bits32, reader->next + 1, sizeof raw.bits32);
        raw.bits32 = be32toh(raw.bits32);
        *value = (msgpack_object){MSGPACK_OBJECT_FLOAT32, {.f64 = raw.single}};
        advance(reader, 1 + sizeof raw.single);
    } else if (tag == FLOAT64 && reader->left > sizeof raw.real) {
        memcpy(&raw.bits64, reader->next + 1, sizeof raw.bits64);
        raw.bits64 = be64toh(raw.bits64);
        *value = (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = raw.real}};
        advance(reader, 1 + sizeof raw.real);
    } else {
        return false;
    }
    return true;
}

static int read_scalar(struct rd_reader *reader, msgpack_object *value, struct rd_error *err)
{
    msgpack_zone unused = {0}; /* scalars take nothing from it, but without one it makes its own */
    size_t used = 0;
    msgpack_unpack_return result =
        msgpack_unpack((const char *)reader->next, reader->left, &used, &unused, value);

    if (result == MSGPACK_UNPACK_CONTINUE)
        return cut_short(err);
    if (result != MSGPACK_UNPACK_SUCCESS && result != MSGPACK_UNPACK_EXTRA_BYTES)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "a value starting with byte 0x%02x is not valid MessagePack",
                       reader->next[0]);
    /* msgpack-c leaves an empty one NULL, which not even memchr() of no bytes may be given. */
    if (value->type == MSGPACK_OBJECT_STR && !value->via.str.size)
        value->via.str.ptr = "";
    else if (value->type == MSGPACK_OBJECT_BIN && !value->via.bin.size)
        value->via.bin.ptr = "";
    advance(reader, used);
    return RINGD_OK;
}

struct rd_reader rd_reader_of_payload(const void *data, size_t len)
{
    static const uint8_t empty_map = FIXMAP;

    return len ? (struct rd_reader){data, len} : (struct rd_reader){&empty_map, 1};
}

int rd_reader_end(const struct rd_reader *reader, struct rd_error *err)
{
    if (reader->left > 0)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "%zu bytes follow the payload's MessagePack value",
                       reader->left);
    return RINGD_OK;
}

int rd_reader_next(struct rd_reader *reader, msgpack_object *value, struct rd_error *err)
{
    uint8_t tag;

    *value = (msgpack_object){.type = MSGPACK_OBJECT_NIL};
    if (reader->left == 0)
        return cut_short(err);
    tag = reader->next[0];
    if ((tag >= FIXMAP && tag < FIXSTR) || (tag >= ARRAY16 && tag <= MAP32))
        return open_container(reader, value, err);
    return read_common_value(reader, value) ? RINGD_OK : read_scalar(reader, value, err);
}

int rd_reader_skip(struct rd_reader *reader, const msgpack_object *value, struct rd_error *err)
{
    for (uint64_t pending = contents(value); pending > 0; pending--) {
        msgpack_object inner;

        if (rd_reader_next(reader, &inner, err))
            return err->status;
        pending += contents(&inner);
    }
    return RINGD_OK;
}

static bool is_float(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64;
}

static bool is_whole_float(const msgpack_object *value, double from, double below)
{
    return is_float(value) && value->via.f64 >= from && value->via.f64 < below &&
           value->via.f64 == trunc(value->via.f64);
}

bool rd_value_is_inexact(const msgpack_object *value)
{
    return is_float(value) && fabs(value->via.f64) >= 0x1p53;
}

bool rd_value_unsigned(const msgpack_object *value, uint64_t max, uint64_t *number)
{
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *number = value->via.u64;
    else if (is_whole_float(value, 0, 0x1p64))
        *number = (uint64_t)value->via.f64;
    else
        return false;
    return *number <= max;
}

bool rd_value_signed(const msgpack_object *value, int64_t min, int64_t max, int64_t *number)
{
    if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
        (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 <= INT64_MAX))
        *number = value->via.i64;
    else if (is_whole_float(value, -0x1p63, 0x1p63))
        *number = (int64_t)value->via.f64;
    else
        return false;
    return *number >= min && *number <= max;
}

bool rd_value_double(const msgpack_object *value, double *number)
{
    if (is_float(value))
        *number = value->via.f64;
    else if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *number = (double)value->via.u64;
    else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        *number = (double)value->via.i64;
    else
        return false;
    return true;
}

bool rd_value_bool(const msgpack_object *value, bool *truth)
{
    uint64_t number;

    if (value->type == MSGPACK_OBJECT_BOOLEAN)
        *truth = value->via.boolean;
    else if (rd_value_unsigned(value, 1, &number))
        *truth = number == 1;
    else
        return false;
    return true;
}

bool rd_value_bytes(const msgpack_object *value, const char **data, size_t *len)
{
    bool str = value->type == MSGPACK_OBJECT_STR;

    if (!str && value->type != MSGPACK_OBJECT_BIN)
        return false;
    *data = str ? value->via.str.ptr : value->via.bin.ptr;
    *len = str ? value->via.str.size : value->via.bin.size;
    return true;
}

const char *rd_value_describe(const msgpack_object *value, char text[RD_VALUE_TEXT])
{
    char excerpt[RD_VALUE_TEXT - 2];

    switch (value->type) {
    case MSGPACK_OBJECT_NIL:
        return "nil";
    case MSGPACK_OBJECT_BOOLEAN:
        return value->via.boolean ? "true" : "false";
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        snprintf(text, RD_VALUE_TEXT, "%" PRIu64, value->via.u64);
        return text;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        snprintf(text, RD_VALUE_TEXT, "%" PRId64, value->via.i64);
        return text;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        snprintf(text, RD_VALUE_TEXT, "%.15g", value->via.f64);
        return text;
    case MSGPACK_OBJECT_STR:
        rd_printable(excerpt, sizeof excerpt, value->via.str.ptr, value->via.str.size);
        snprintf(text, RD_VALUE_TEXT, "\"%s\"", excerpt);
        return text;
    case MSGPACK_OBJECT_BIN:
        snprintf(text, RD_VALUE_TEXT, "a bin of %" PRIu32 " bytes", value->via.bin.size);
        return text;
    case MSGPACK_OBJECT_ARRAY:
        snprintf(text, RD_VALUE_TEXT, "an array of %" PRIu32, value->via.array.size);
        return text;
    case MSGPACK_OBJECT_MAP:
        return "a map";
    default:
        return "an extension value";
    }
}

bool rd_value_is_word(const msgpack_object *value, const char *word)
{
    const char *data;
    size_t len;

    return rd_value_bytes(value, &data, &len) && len == strlen(word) &&
           memcmp(data, word, len) == 0;
}
