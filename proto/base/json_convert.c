/* json-c values to and from MessagePack, and to text. */
#include <msgpack.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/json.h"
#include "proto/base/json_write.h"
#include "proto/base/msgpack_reader.h"
#include "proto/base/text.h"

void rd_json_pack(struct rd_buffer *out, json_object *value)
{
    msgpack_packer packer = rd_buffer_packer(out);
    struct json_object_iter member;

    switch (json_object_get_type(value)) {
    case json_type_string:
        rd_pack_bytes_as_text(&packer, json_object_get_string(value),
                              (size_t)json_object_get_string_len(value));
        break;
    case json_type_array:
        msgpack_pack_array(&packer, rd_json_length(value));
        for (size_t i = 0; i < rd_json_length(value); i++)
            rd_json_pack(out, json_object_array_get_idx(value, i));
        break;
    case json_type_object:
        msgpack_pack_map(&packer, (size_t)json_object_object_length(value));
        json_object_object_foreachC(value, member)
        {
            rd_pack_string(&packer, member.key);
            rd_json_pack(out, member.val);
        }
        break;
    default:
        msgpack_pack_object(&packer, rd_json_scalar(value));
    }
}

static json_object *from_float(double number, bool single)
{
    char room[RD_JSON_FLOAT_TEXT];
    const char *text = rd_json_float_text(room, number, single);

    if (text[strspn(text, "+-.0123456789e")]) /* not finite, or the locale has no decimal point */
        return json_object_new_double(number);
    return json_object_new_double_s(number, text);
}

static json_object *from_bin(const char *data, size_t len)
{
    json_object *array;

    if (rd_json_bin_is_text(data, len))
        return json_object_new_string_len(data, (int)len);
    array = json_object_new_array();
    for (size_t i = 0; array && i < len; i++)
        json_object_array_add(array, json_object_new_int((unsigned char)data[i]));
    return array;
}

/* A container comes out empty. */
static json_object *from_value(const msgpack_object *value)
{
    switch (value->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return json_object_new_boolean(value->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return json_object_new_uint64(value->via.u64);
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return json_object_new_int64(value->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        return from_float(value->via.f64, value->type == MSGPACK_OBJECT_FLOAT32);
    case MSGPACK_OBJECT_STR:
        return json_object_new_string_len(value->via.str.ptr, (int)value->via.str.size);
    case MSGPACK_OBJECT_BIN:
        return from_bin(value->via.bin.ptr, value->via.bin.size);
    case MSGPACK_OBJECT_ARRAY:
        return json_object_new_array_ext(1);
    default:
        return json_object_new_object();
    }
}

/* The caller puts *json even after a failure. */
static int unpack(struct rd_reader *reader, unsigned depth, json_object **json,
                  struct rd_error *err);

static int unpack_element(struct rd_reader *reader, unsigned depth, json_object *array,
                          struct rd_error *err)
{
    json_object *element;
    int status = unpack(reader, depth, &element, err);

    if (!status && json_object_array_add(array, element) == 0)
        return RINGD_OK;
    json_object_put(element);
    return status ? status : rd_fail(err, RINGD_E_SYSTEM, "out of memory");
}

static int unpack_member(struct rd_reader *reader, unsigned depth, json_object *object,
                         struct rd_error *err)
{
    char text[RD_VALUE_TEXT], *name;
    msgpack_object key;
    json_object *member;
    const char *data;
    size_t len;
    int status;

    if (rd_reader_next(reader, &key, err))
        return err->status;
    if (!rd_value_bytes(&key, &data, &len) || memchr(data, '\0', len))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "a map's keys must be names, and one is %s",
                       rd_value_describe(&key, text));
    status = unpack(reader, depth, &member, err);
    name = strndup(data, len);
    if (!status && (!name || json_object_object_add(object, name, member) != 0))
        status = rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    if (status)
        json_object_put(member);
    free(name);
    return status;
}

static int unpack(struct rd_reader *reader, unsigned depth, json_object **json,
                  struct rd_error *err)
{
    msgpack_object value;
    int status = rd_reader_next(reader, &value, err);

    *json = NULL;
    if (status || value.type == MSGPACK_OBJECT_NIL)
        return status;
    if (depth > RD_JSON_MAX_DEPTH)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "values are nested more than %d deep",
                       RD_JSON_MAX_DEPTH);
    if (value.type == MSGPACK_OBJECT_EXT)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "MessagePack extension values are not accepted");
    *json = from_value(&value);
    if (!*json)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    if (value.type == MSGPACK_OBJECT_ARRAY) {
        for (uint32_t i = 0; !status && i < value.via.array.size; i++)
            status = unpack_element(reader, depth + 1, *json, err);
    } else if (value.type == MSGPACK_OBJECT_MAP) {
        for (uint32_t i = 0; !status && i < value.via.map.size; i++)
            status = unpack_member(reader, depth + 1, *json, err);
    }
    return status;
}

int rd_json_unpack(const void *data, size_t len, json_object **value, struct rd_error *err)
{
    struct rd_reader reader = rd_reader_of_payload(data, len);

    if (!unpack(&reader, 1, value, err) && !rd_reader_end(&reader, err))
        return RINGD_OK;
    json_object_put(*value);
    *value = NULL;
    return err->status;
}

const char *rd_json_text(json_object *value, bool pretty)
{
    int layout = pretty ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED : 0;

    return json_object_to_json_string_ext(value, layout | JSON_C_TO_STRING_NOSLASHESCAPE);
}
