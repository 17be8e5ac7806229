/* Structs to and from JSON, by their tables of keys. */
#include "proto/base/keys.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* From the member of `key`, to the one of the same struct whose offset is `key->at`. */
#define SIBLING(type, key, member, at) (*(type *)((char *)(member) - (key)->offset + (key)->at))

static bool is_in_json(const struct rd_key *key)
{
    return key->type != RD_KEY_NODE && key->type != RD_KEY_OTHER;
}

static bool is_zero(const char *bytes, size_t size)
{
    return !bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* `old` is what the key holds so far, or NULL. */
static json_object *write_value(const struct rd_key *key, const void *member, json_object *old)
{
    json_object *value;

    if (key->nullable && is_zero(member, key->size))
        return NULL;
    switch (key->type) {
    case RD_KEY_BOOL:
        return json_object_new_boolean(*(const bool *)member);
    case RD_KEY_I32:
        return json_object_new_int64(*(const int32_t *)member);
    case RD_KEY_U32:
        return json_object_new_uint64(*(const uint32_t *)member);
    case RD_KEY_U64:
        return json_object_new_uint64(*(const uint64_t *)member);
    case RD_KEY_DOUBLE:
        return json_object_new_double(*(const double *)member);
    case RD_KEY_STRING:
        return json_object_new_string(*(const char *const *)member);
    case RD_KEY_TEXT:
        return json_object_new_string(member);
    case RD_KEY_CHOICE:
        return json_object_new_string(key->choices[*(const int *)member]);
    case RD_KEY_MAP:
        value = old ? json_object_get(old) : json_object_new_object();
        rd_keys_to_json(key->keys, member, value);
        return value;
    case RD_KEY_STRINGS:
        value = json_object_new_array();
        for (const char *const *each = *(const char **const *)member; *each; each++)
            json_object_array_add(value, json_object_new_string(*each));
        return value;
    default:
        value = json_object_new_array();
        size_t count =
            key->count_at ? SIBLING(unsigned, key, member, count_at) : key->size / key->item->size;
        for (size_t i = 0; i < count; i++)
            json_object_array_add(value,
                                  write_value(key->item, (const char *)member + i * key->item->size,
                                              old ? json_object_array_get_idx(old, i) : NULL));
        return value;
    }
}

void rd_keys_to_json(const struct rd_key *keys, const void *in, json_object *object)
{
    for (const struct rd_key *key = keys; key->name; key++) {
        const char *member = (const char *)in + key->offset;

        if (is_in_json(key) && (!key->present_at || SIBLING(bool, key, member, present_at)))
            json_object_object_add(
                object, key->name,
                write_value(key, member, json_object_object_get(object, key->name)));
    }
}

static int expect(json_object *value, json_type type, struct rd_error *err)
{
    if (json_object_is_type(value, type) ||
        (type == json_type_double && json_object_is_type(value, json_type_int)))
        return 0;
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "expected %s, not %s", json_type_to_name(type),
                   json_type_to_name(json_object_get_type(value)));
}

static int read_integer(enum rd_key_type type, json_object *value, void *member,
                        struct rd_error *err)
{
    int64_t number = json_object_get_int64(value);

    if (type == RD_KEY_I32 ? number != (int32_t)number
                           : number < 0 || (type == RD_KEY_U32 && number > UINT32_MAX))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "%s is out of range", rd_json_text(value, false));
    if (type == RD_KEY_U64)
        *(uint64_t *)member = json_object_get_uint64(value);
    else
        *(uint32_t *)member = (uint32_t)number;
    return 0;
}

static int read_string(const struct rd_key *key, const char *text, void *member,
                       struct rd_error *err)
{
    if (key->type == RD_KEY_STRING) {
        *(const char **)member = text;
        return 0;
    }
    if (key->type == RD_KEY_TEXT)
        return (size_t)snprintf(member, key->size, "%s", text) < key->size
                   ? 0
                   : rd_fail(err, RINGD_E_BAD_PAYLOAD, "over %zu bytes", key->size - 1);
    for (int *index = memset(member, 0, sizeof *index); key->choices[*index]; ++*index)
        if (strcmp(key->choices[*index], text) == 0)
            return 0;
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "'%.40s' is unknown", text);
}

static int read_value(const struct rd_key *key, json_object *value, void *member,
                      struct rd_error *err);

static int read_items(const struct rd_key *item, json_object *list, char *out, struct rd_error *err)
{
    for (size_t i = 0; i < rd_json_length(list); i++)
        if (read_value(item, json_object_array_get_idx(list, i), out + i * item->size, err))
            return rd_error_prefix(err, "item %zu: ", i);
    return 0;
}

static int read_list(const struct rd_key *key, json_object *list, void *member,
                     struct rd_error *err)
{
    static const struct rd_key string = {.type = RD_KEY_STRING, .size = sizeof(char *)};
    size_t count = rd_json_length(list);

    if (key->type == RD_KEY_STRINGS)
        return (*(void **)member = calloc(count + 1, string.size))
                   ? read_items(&string, list, *(void **)member, err)
                   : rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    size_t room = key->size / key->item->size;
    if (key->count_at ? count > room : count != room)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "expected %s%zu items, not %zu",
                       key->count_at ? "at most " : "", room, count);
    if (key->count_at)
        SIBLING(unsigned, key, member, count_at) = (unsigned)count;
    return read_items(key->item, list, member, err);
}

static int read_value(const struct rd_key *key, json_object *value, void *member,
                      struct rd_error *err)
{
    if (!value && key->nullable)
        return 0;
    switch (key->type) {
    case RD_KEY_BOOL:
        *(bool *)member = json_object_get_boolean(value);
        return expect(value, json_type_boolean, err);
    case RD_KEY_DOUBLE:
        *(double *)member = json_object_get_double(value);
        return expect(value, json_type_double, err);
    case RD_KEY_I32:
    case RD_KEY_U32:
    case RD_KEY_U64:
        return expect(value, json_type_int, err) ? err->status
                                                 : read_integer(key->type, value, member, err);
    case RD_KEY_MAP:
        return rd_keys_from_json(key->keys, value, member, err);
    case RD_KEY_STRINGS:
    case RD_KEY_LIST:
        return expect(value, json_type_array, err) ? err->status
                                                   : read_list(key, value, member, err);
    default:
        return expect(value, json_type_string, err)
                   ? err->status
                   : read_string(key, json_object_get_string(value), member, err);
    }
}

int rd_keys_from_json(const struct rd_key *keys, json_object *object, void *out,
                      struct rd_error *err)
{
    if (expect(object, json_type_object, err))
        return err->status;
    for (const struct rd_key *key = keys; key->name; key++) {
        char *member = (char *)out + key->offset;
        json_object *value;
        bool present = json_object_object_get_ex(object, key->name, &value);

        if (key->present_at)
            SIBLING(bool, key, member, present_at) = present;
        if (!is_in_json(key) || (!present && (key->optional || key->present_at)))
            continue;
        if (!present)
            return rd_fail(err, RINGD_E_BAD_PAYLOAD, "%s: missing", key->name);
        if (read_value(key, value, member, err))
            return rd_error_prefix(err, "%s: ", key->name);
    }
    return 0;
}

int rd_json_require(json_object *object, const char *key, json_type type, json_object **value,
                    struct rd_error *err)
{
    if (!json_object_object_get_ex(object, key, value))
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "%s: missing", key);
    return expect(*value, type, err) ? rd_error_prefix(err, "%s: ", key) : 0;
}
