/* JSON values, as tests write, search and compare them. */
#include "tests/system/harness.h"

json_object *json_keep(json_object *value)
{
    /* Held by memory that stays reachable, it is no leak. */
    *(json_object **)allocate(sizeof(json_object *)) = value;
    return value;
}

json_object *json_parse(const char *source)
{
    enum json_tokener_error error;
    json_object *value = json_tokener_parse_verbose(source, &error);

    cr_assert(error == json_tokener_success, "not JSON: %s", source);
    return json_keep(value);
}

const char *json_text(json_object *value)
{
    return json_object_to_json_string_ext(value,
                                          JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

json_object *json_at(json_object *value, const char *pointer)
{
    json_object *found = NULL;

    if (json_pointer_get(value, pointer, &found) != 0)
        cr_assert_fail("no %s in %s", pointer, json_text(value));
    return found;
}

int64_t int_at(json_object *value, const char *pointer)
{
    return json_object_get_int64(json_at(value, pointer));
}

const char *text_at(json_object *value, const char *pointer)
{
    return json_object_get_string(json_at(value, pointer));
}

static bool is_number(json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           json_object_is_type(value, json_type_double);
}

bool json_same(json_object *a, json_object *b)
{
    if (json_object_get_type(a) != json_object_get_type(b))
        return is_number(a) && is_number(b) &&
               json_object_get_double(a) == json_object_get_double(b);

    if (json_object_is_type(a, json_type_array)) {
        bool same = json_object_array_length(a) == json_object_array_length(b);

        for (size_t i = 0; same && i < json_object_array_length(a); i++)
            same = json_same(json_object_array_get_idx(a, i), json_object_array_get_idx(b, i));
        return same;
    }
    if (json_object_is_type(a, json_type_object)) {
        json_object_object_foreach (a, key, member) {
            if (!json_same(member, json_object_object_get(b, key)))
                return false;
        }
        return json_object_object_length(a) == json_object_object_length(b);
    }
    return json_object_equal(a, b);
}
