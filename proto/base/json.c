/* Members of JSON objects. */
#include "proto/base/json.h"

#include <msgpack.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/msgpack_reader.h"
#include "proto/base/suggest.h"
#include "proto/base/text.h"

msgpack_object rd_json_scalar(json_object *value)
{
    json_type type = json_object_get_type(value);

    if (type == json_type_boolean)
        return (msgpack_object){MSGPACK_OBJECT_BOOLEAN,
                                {.boolean = json_object_get_boolean(value)}};
    if (type == json_type_double)
        return (msgpack_object){MSGPACK_OBJECT_FLOAT64, {.f64 = json_object_get_double(value)}};
    if (type != json_type_int)
        return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
    if (json_object_get_int64(value) < 0)
        return (msgpack_object){MSGPACK_OBJECT_NEGATIVE_INTEGER,
                                {.i64 = json_object_get_int64(value)}};
    return (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER,
                            {.u64 = json_object_get_uint64(value)}};
}

json_object *rd_json_member(json_object *object, const char *key, json_type type)
{
    json_object *member = json_object_object_get(object, key);

    return json_object_is_type(member, type) ? member : NULL;
}

const char *rd_json_string(json_object *object, const char *key, const char *fallback)
{
    json_object *member = rd_json_member(object, key, json_type_string);

    return member ? json_object_get_string(member) : fallback;
}

uint64_t rd_json_u64(json_object *object, const char *key, uint64_t fallback)
{
    msgpack_object value = rd_json_scalar(json_object_object_get(object, key));
    uint64_t number;

    return rd_value_unsigned(&value, UINT64_MAX, &number) ? number : fallback;
}

int64_t rd_json_i64(json_object *object, const char *key, int64_t fallback)
{
    msgpack_object value = rd_json_scalar(json_object_object_get(object, key));
    int64_t number;

    return rd_value_signed(&value, INT64_MIN, INT64_MAX, &number) ? number : fallback;
}

bool rd_json_bool(json_object *object, const char *key, bool fallback)
{
    json_object *member = rd_json_member(object, key, json_type_boolean);

    return member ? json_object_get_boolean(member) : fallback;
}

size_t rd_json_length(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

static int check_known(const char *name, const struct rd_json_key *keys, struct rd_error *err)
{
    struct rd_suggestion suggestion = {.word = name};
    char shown[RD_VALUE_TEXT];

    for (const struct rd_json_key *key = keys; key->name; key++) {
        if (strcmp(name, key->name) == 0)
            return RINGD_OK;
        rd_suggest(&suggestion, key->name);
    }
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "unknown field '%s'%s",
                   rd_printable(shown, sizeof shown, name, strlen(name)), suggestion.hint);
}

static bool has_type(json_object *member, json_type type)
{
    msgpack_object value = rd_json_scalar(member);
    uint64_t number;

    if (type == json_type_int)
        return rd_value_unsigned(&value, UINT64_MAX, &number);
    if (!json_object_is_type(member, type))
        return false;
    /* A NUL inside a string would cut it short unseen. */
    return type != json_type_string ||
           strlen(json_object_get_string(member)) == (size_t)json_object_get_string_len(member);
}

int rd_json_check(json_object *object, const struct rd_json_key *keys, struct rd_error *err)
{
    struct json_object_iter member;

    if (!json_object_is_type(object, json_type_object))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "the payload must be a map");
    json_object_object_foreachC(object, member)
    {
        if (check_known(member.key, keys, err))
            return err->status;
    }
    for (const struct rd_json_key *key = keys; key->name; key++) {
        json_object *given = json_object_object_get(object, key->name);

        if (!given && key->required)
            return rd_fail(err, RINGD_E_BAD_PAYLOAD, "field '%s': missing", key->name);
        if (given && !has_type(given, key->type))
            return rd_fail(err, RINGD_E_BAD_PAYLOAD, "field '%s': expected %s", key->name,
                           key->type == json_type_int ? "a whole number, 0 or more"
                                                      : json_type_to_name(key->type));
    }
    return RINGD_OK;
}

void rd_json_set_string(json_object *object, const char *key, const char *value)
{
    json_object_object_add(object, key, value ? json_object_new_string(value) : NULL);
}

void rd_json_set_u64(json_object *object, const char *key, uint64_t value)
{
    json_object_object_add(object, key, json_object_new_uint64(value));
}

void rd_json_set_i64(json_object *object, const char *key, int64_t value)
{
    json_object_object_add(object, key, json_object_new_int64(value));
}

void rd_json_set_bool(json_object *object, const char *key, bool value)
{
    json_object_object_add(object, key, json_object_new_boolean(value));
}
