/* Reads values out of a YAML tree, one at a time or by a table of keys. */
#include "daemon/yaml/yaml.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/suggest.h"
#include "proto/base/text.h"

const struct rd_yaml *rd_yaml_get(const struct rd_yaml *map, const char *key)
{
    for (size_t i = 0; map && map->kind == RD_YAML_MAP && i < map->count; i++)
        if (strcmp(map->items[i]->key, key) == 0)
            return map->items[i];
    return NULL;
}

int rd_yaml_locate(const struct rd_yaml *node, struct rd_error *err)
{
    if (!node->line)
        return rd_error_prefix(err, "%s: ", node->file);
    if (node->key)
        rd_error_prefix(err, "%.80s: ", node->key);
    return rd_error_prefix(err, "%s:%u: ", node->file, node->line);
}

int rd_yaml_fail(const struct rd_yaml *node, struct rd_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    rd_vfail(err, RINGD_E_INVALID, format, args);
    va_end(args);
    rd_yaml_locate(node, err);
    return RINGD_E_INVALID;
}

static int mismatch(const struct rd_yaml *node, const char *wanted, struct rd_error *err)
{
    static const char *const found[] = {
        [RD_YAML_NULL] = "nothing", [RD_YAML_LIST] = "a list", [RD_YAML_MAP] = "a map"};
    if (node->kind == RD_YAML_SCALAR)
        return rd_yaml_fail(node, err, "expected %s, not '%.80s'", wanted, node->text);
    return rd_yaml_fail(node, err, "expected %s, not %s", wanted, found[node->kind]);
}

int rd_yaml_expect(const struct rd_yaml *node, enum rd_yaml_kind kind, struct rd_error *err)
{
    if (!node || node->kind == kind || node->kind == RD_YAML_NULL)
        return 0;
    return mismatch(node, kind == RD_YAML_MAP ? "a map of `key: value`" : "a list", err);
}

size_t rd_yaml_length(const struct rd_yaml *node)
{
    if (!node || node->kind == RD_YAML_NULL)
        return 0;
    return node->kind == RD_YAML_LIST ? node->count : 1;
}

const struct rd_yaml *rd_yaml_item(const struct rd_yaml *node, size_t index)
{
    return node->kind == RD_YAML_LIST ? node->items[index] : node;
}

static int fold(char c)
{
    return c == '-' ? '_' : tolower((unsigned char)c);
}

static int find_word(const struct rd_yaml *node, const char *const *words)
{
    for (int i = 0; node->kind == RD_YAML_SCALAR && words[i]; i++) {
        const char *a = node->text, *b = words[i];
        while (*a && fold(*a) == fold(*b))
            a++, b++;
        if (!*a && !*b)
            return i;
    }
    return -1;
}

int rd_yaml_bool(const struct rd_yaml *node, bool *out, struct rd_error *err)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    int index = find_word(node, words);
    if (index < 0)
        return mismatch(node, "true or false", err);
    *out = index % 2;
    return 0;
}

int rd_yaml_string(const struct rd_yaml *node, const char **out, struct rd_error *err)
{
    if (node->kind != RD_YAML_SCALAR)
        return mismatch(node, "text", err);
    *out = node->text;
    return 0;
}

/* A long double holds every 64-bit integer exactly. */
static bool parse_whole(const char *text, long double *out)
{
    char digits[64], *end;
    size_t length = 0;
    for (const char *at = text; *at; at++) {
        if (length == sizeof digits - 1)
            return false;
        if (*at != '_' || at == text)
            digits[length++] = *at;
    }
    digits[length] = '\0';
    /* In many locales 1.000 is a thousand, so it is refused as ambiguous. */
    const char *point = strchr(digits, '.');
    if (point && strcmp(point, ".000") == 0)
        return false;
    if (digits[0] == '0' && digits[1] == 'o' && isdigit((unsigned char)digits[2]))
        *out = strtoull(digits + 2, &end, 8);
    else
        *out = strtold(digits, &end);
    return end != digits && !*end && (*out < -0x1p63L || *out >= 0x1p63L || *out == (int64_t)*out);
}

int rd_yaml_integer(const struct rd_yaml *node, int64_t min, int64_t max, int64_t *out,
                    struct rd_error *err)
{
    long double value;
    if (node->kind != RD_YAML_SCALAR || !parse_whole(node->text, &value))
        return mismatch(node, "a whole number", err);
    if (value < min || value > max)
        return rd_yaml_fail(node, err, "must be from %" PRId64 " to %" PRId64 ", not %s", min, max,
                            node->text);
    *out = (int64_t)value;
    return 0;
}

int rd_yaml_choice(const struct rd_yaml *node, const char *const *choices, int *out,
                   struct rd_error *err)
{
    int index = find_word(node, choices);
    if (index >= 0) {
        *out = index;
        return 0;
    }
    char list[256] = "";
    for (; *choices; choices++)
        rd_join(list, sizeof list, choices[1] ? ", " : " or ", "%s", *choices);
    return mismatch(node, list, err);
}

static const char *path_root = "";

void rd_yaml_set_root(const char *root)
{
    path_root = root;
}

int rd_yaml_path(const struct rd_yaml *node, const char **out, struct rd_error *err)
{
    char folder[PATH_MAX];
    if (node->kind != RD_YAML_SCALAR || !*node->text)
        return mismatch(node, "a path", err);
    if (node->text[0] == '/') {
        /* A parameter's path comes through here twice, and must get the root only once. */
        bool rooted = rd_starts_with(node->text, path_root);
        *out = rd_format(node->arena, "%s%s", rooted ? "" : path_root, node->text);
        return 0;
    }
    const char *slash = node->line ? strrchr(node->file, '/') : NULL;
    int len = slash ? (int)(slash - node->file) + 1 : 0;
    if (!realpath(len ? rd_format(node->arena, "%.*s", len, node->file) : ".", folder))
        return rd_yaml_fail(node, err, "%s: %s", node->text, strerror(errno));
    *out = rd_format(node->arena, "%s/%s", folder[1] ? folder : "", node->text);
    return 0;
}

static int refuse_key(const struct rd_yaml *node, const struct rd_key *keys, struct rd_error *err)
{
    struct rd_suggestion suggestion = {.word = node->key};
    char list[400] = "";
    for (; keys->name; keys++) {
        const struct rd_key *next = keys + 1;
        if (keys->not_in_yaml)
            continue;
        while (next->not_in_yaml)
            next++;
        rd_suggest(&suggestion, keys->name);
        rd_join(list, sizeof list, next->name ? ", " : " or ", "%s", keys->name);
    }
    if (suggestion.best)
        return rd_yaml_fail(node, err, "unknown key%s", suggestion.hint);
    return rd_yaml_fail(node, err, "unknown key; expected %s", list);
}

static int read_value(const struct rd_yaml *node, const struct rd_key *key, void *member,
                      struct rd_error *err)
{
    int64_t number = 0;
    switch (key->type) {
    case RD_KEY_BOOL:
        return rd_yaml_bool(node, member, err);
    case RD_KEY_STRING:
        return rd_yaml_string(node, member, err);
    case RD_KEY_CHOICE:
        return rd_yaml_choice(node, key->choices, member, err);
    case RD_KEY_NODE:
        *(const struct rd_yaml **)member = node;
        return 0;
    case RD_KEY_U64:
        return rd_yaml_integer(node, key->min, key->max, member, err);
    case RD_KEY_I32:
    case RD_KEY_U32:
        if (rd_yaml_integer(node, key->min, key->max, &number, err))
            return err->status;
        *(uint32_t *)member = (uint32_t)number;
        return 0;
    default:
        return 0;
    }
}

const struct rd_yaml *rd_yaml_given(const struct rd_yaml *map, const char *key)
{
    const struct rd_yaml *node = rd_yaml_get(map, key);
    return node && node->kind != RD_YAML_NULL ? node : NULL;
}

int rd_yaml_read(const struct rd_yaml *map, const struct rd_key *keys, void *out,
                 struct rd_error *err)
{
    if (!map)
        return 0;
    if (rd_yaml_expect(map, RD_YAML_MAP, err))
        return err->status;
    for (size_t i = 0; i < map->count; i++) {
        const struct rd_yaml *node = map->items[i];
        const struct rd_key *key = keys;
        while (key->name && strcmp(key->name, node->key) != 0)
            key++;
        if (!key->name || key->not_in_yaml)
            return refuse_key(node, keys, err);
        if (node->kind != RD_YAML_NULL && !key->by_caller &&
            read_value(node, key, (char *)out + key->offset, err))
            return err->status;
    }
    for (; keys->name; keys++)
        if (keys->required && !rd_yaml_given(map, keys->name))
            return rd_yaml_fail(map, err, "'%s' is required", keys->name);
    return 0;
}
