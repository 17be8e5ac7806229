/*
 * Reads JSON text. json-c silently clamps an integer that 64 bits cannot hold, and makes a float
 * that is too large infinite. So such an integer is given an exponent, which has json-c read it as
 * a float, and the floats are checked afterwards.
 */
#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "proto/base/field_path.h"
#include "proto/base/json.h"

#define WIDE_SUFFIX "e+0000" /* marks the floats that were written as integers */

static int tokenize(const char *text, size_t len, json_object **value, struct rd_error *err)
{
    struct json_tokener *tokener;
    enum json_tokener_error result;
    size_t end;

    *value = NULL;
    if (len > INT_MAX)
        return rd_fail(err, RINGD_E_INVALID, "the JSON is longer than 2 GiB");
    tokener = json_tokener_new_ex(RD_JSON_MAX_DEPTH);
    if (!tokener)
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    *value = json_tokener_parse_ex(tokener, text, (int)len);
    end = json_tokener_get_parse_end(tokener);
    /* json-c cannot know that a number is over until it sees a NUL. */
    if (json_tokener_get_error(tokener) == json_tokener_continue)
        *value = json_tokener_parse_ex(tokener, "", 1);
    result = json_tokener_get_error(tokener);
    json_tokener_free(tokener);
    if (result == json_tokener_success && end == len)
        return RINGD_OK;
    json_object_put(*value);
    *value = NULL;
    return rd_fail(err, RINGD_E_INVALID, "not valid JSON: %s at offset %zu",
                   result == json_tokener_success ? "more follows the value"
                                                  : json_tokener_error_desc(result),
                   end);
}

/* The length of the string, comment, number or other byte at `at`, in text that json-c accepts. */
static size_t token_length(const char *at, const char *end)
{
    const char *next = at + 1;

    if (*at == '"' || *at == '\'') {
        while (next < end && *next != *at)
            next += *next == '\\' && next + 1 < end ? 2 : 1;
        next += next < end;
    } else if (*at == '/' && next < end) {
        const char *close = *next == '*' ? "*/" : "\n";

        next = memmem(next + 1, (size_t)(end - next - 1), close, strlen(close));
        next = next ? next + strlen(close) : end;
    } else if (*at == '-' || isdigit((unsigned char)*at)) {
        while (next < end && *next && strchr("0123456789.eE+-", *next))
            next++;
    }
    return (size_t)(next - at);
}

static bool is_wide_integer(const char *token, size_t len)
{
    const char *limit = *token == '-' ? "9223372036854775808" : "18446744073709551615";
    size_t first = *token == '-';

    while (first < len && token[first] == '0')
        first++;
    for (size_t i = first; i < len; i++) {
        if (!isdigit((unsigned char)token[i]))
            return false;
    }
    len -= first;
    return len == strlen(limit) ? memcmp(token + first, limit, len) > 0 : len > strlen(limit);
}

/* Copies the text with a suffix on each wide integer. If there is none, `out` stays empty. */
static void mark_wide_integers(const char *text, const char *end, struct rd_buffer *out)
{
    for (const char *at = text, *next; at < end; at = next) {
        next = at + token_length(at, end);
        if (is_wide_integer(at, (size_t)(next - at))) {
            rd_buffer_append(out, text, (size_t)(next - text));
            rd_buffer_append(out, WIDE_SUFFIX, strlen(WIDE_SUFFIX));
            text = next;
        }
    }
    if (out->len)
        rd_buffer_append(out, text, (size_t)(end - text));
}

static int check_floats(json_object *value, const struct rd_field_path *path, bool allow_wide,
                        struct rd_error *err)
{
    struct rd_field_path inner = {.parent = path};
    struct json_object_iter member;

    if (json_object_is_type(value, json_type_double)) {
        const char *text = json_object_get_userdata(value); /* as written; not for Infinity */
        const char *suffix = text ? strstr(text, WIDE_SUFFIX) : NULL;
        double size = fabs(json_object_get_double(value));

        if (text && isinf(size))
            return RD_FIELD_FAIL(path, err, "%.40s is too large for any number type", text);
        if (suffix && size >= 0x1p63 && !allow_wide)
            return RD_FIELD_FAIL(path, err, "the integer %.*s does not fit 64 bits",
                                 (int)(suffix - text), text);
    } else if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreachC(value, member)
        {
            inner.name = member.key;
            if (check_floats(member.val, &inner, allow_wide, err))
                return err->status;
        }
    }
    for (; inner.index < rd_json_length(value); inner.index++) {
        if (check_floats(json_object_array_get_idx(value, inner.index), &inner, allow_wide, err))
            return err->status;
    }
    return RINGD_OK;
}

static int parse(const char *text, size_t len, bool allow_wide, json_object **value,
                 struct rd_error *err)
{
    struct rd_buffer marked = {0};
    int status;

    /* First as it was written, so that an error's offset is the user's. */
    if (tokenize(text, len, value, err))
        return err->status;
    mark_wide_integers(text, text + len, &marked);
    status = rd_buffer_check(&marked, err);
    if (!status && marked.len) {
        json_object_put(*value);
        status = tokenize((const char *)marked.data, marked.len, value, err);
    }
    rd_buffer_free(&marked);
    if (!status && !(status = check_floats(*value, NULL, allow_wide, err)))
        return RINGD_OK;
    json_object_put(*value);
    *value = NULL;
    return status;
}

int rd_json_parse(const char *text, size_t len, json_object **value, struct rd_error *err)
{
    return parse(text, len, true, value, err);
}

int rd_json_parse_untyped(const char *text, size_t len, json_object **value, struct rd_error *err)
{
    return parse(text, len, false, value, err);
}
