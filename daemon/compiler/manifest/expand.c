/*
 * Replaces each `${...}` by its value, and each counted state or repeated key by its copies. The
 * result is a new tree, since aliases share nodes; it keeps every node's file and line, so the
 * readers that follow know nothing of parameters.
 */
#include "daemon/compiler/manifest/internal.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "daemon/compiler/manifest/expr.h"

struct expansion {
    struct rd_expr_names names;
    bool any_key_takes_paths;
    size_t *repeats; /* in a key, where a list stands for its item `i`: takes the list's length */
    struct rd_error *err;
};

struct text {
    char data[PATH_MAX];
    size_t len; /* beyond the data once it is too long */
};

static void append(struct text *text, const char *more, int len)
{
    if (text->len < sizeof text->data)
        text->len += (size_t)snprintf(text->data + text->len, sizeof text->data - text->len, "%.*s",
                                      len, more);
}

static void append_value(struct text *text, struct rd_expr_value value)
{
    char digits[24];
    if (value.type == RD_PARAM_INT)
        append(text, digits, snprintf(digits, sizeof digits, "%" PRId64, value.number));
    else
        append(text, value.text, value.len);
}

/*
 * A path is the only parameter that holds arbitrary text. Under other keys, such as
 * `extra_options`, it could become code.
 */
static bool takes_paths(const struct expansion *x, const char *key)
{
    static const char *const keys[] = {"file", "source", "constants", "include", "include_dirs"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return x->any_key_takes_paths;
}

static void spread_list(struct rd_yaml *node, const struct rd_param *list)
{
    const struct rd_yaml scalar = *node;
    node->kind = RD_YAML_LIST;
    node->text = NULL;
    for (size_t i = 0; i < list->count; i++) {
        struct text text = {0};
        append_value(&text, rd_expr_item(list, i));
        struct rd_yaml *item = rd_yaml_like(&scalar);
        item->text = rd_format(node->arena, "%s", text.data);
        rd_yaml_append(node, item);
    }
}

/* Works in place, on a copy. */
static int expand_scalar(struct expansion *x, struct rd_yaml *node, bool *absent)
{
    struct text text = {0};
    for (const char *at = node->text; *at;) {
        const char *start = at;
        if (strncmp(at, "${", 2) != 0) {
            bool escaped = strncmp(at, "$${", 3) == 0;
            append(&text, at + escaped, 1 + escaped);
            at += escaped ? 3 : 1;
            continue;
        }
        struct rd_expr_value value;
        at += 2;
        if (rd_expr_evaluate(&at, &x->names, &value, x->err)) {
            rd_error_prefix(x->err, "in '%.120s': ", node->text);
            return rd_yaml_locate(node, x->err);
        }
        *absent |= value.is_null;
        if (value.type == RD_PARAM_PATH && !takes_paths(x, node->key))
            return rd_yaml_fail(
                node, x->err,
                "a path can only go in `file`, `source`, `constants`, `include` or `include_dirs`");
        if (value.list && x->repeats) {
            *x->repeats = value.list->count;
            value = rd_expr_item(value.list, (size_t)*x->names.index);
        }
        if (value.list && (start != node->text || *at))
            return rd_yaml_fail(node, x->err, "%s is a list, and cannot be a part of text",
                                value.list->name);
        if (value.list) {
            spread_list(node, value.list);
            return 0;
        }
        append_value(&text, value);
    }
    if (text.len >= sizeof text.data)
        return rd_yaml_fail(node, x->err, "expands to more than %zu bytes", sizeof text.data - 1);
    node->text = rd_format(node->arena, "%s", text.data);
    return 0;
}

typedef int adder(struct expansion *x, struct rd_yaml *parent, const struct rd_yaml *node,
                  char *key);

/* Adds an entry of a map, once for each item of a list in its key. An empty key is left out. */
static int add_entry(struct expansion *x, struct rd_yaml *map, const struct rd_yaml *entry,
                     adder *add)
{
    if (!strstr(entry->key, "${"))
        return add(x, map, entry, entry->key);

    size_t repeats = 1;
    for (int64_t i = 0; (size_t)i < repeats; i++) {
        struct expansion item = {.names = x->names, .repeats = &repeats, .err = x->err};
        struct rd_yaml key = *entry;
        bool absent = false;
        item.names.index = &i;
        key.text = entry->key;
        if (expand_scalar(&item, &key, &absent))
            return x->err->status;
        item.repeats = NULL;
        if (!absent && repeats && *key.text && add(&item, map, entry, key.text))
            return x->err->status;
    }
    return 0;
}

/* Adds `node`, under `key`, to `parent`, unless it mentions a null parameter. */
static int add_expanded(struct expansion *x, struct rd_yaml *parent, const struct rd_yaml *node,
                        char *key)
{
    struct rd_yaml *copy = rd_yaml_like(node);
    bool absent = false;
    copy->key = key;
    if (node->kind == RD_YAML_SCALAR && strstr(node->text, "${") && expand_scalar(x, copy, &absent))
        return x->err->status;
    for (size_t i = 0; i < node->count; i++)
        if (node->kind == RD_YAML_LIST ? add_expanded(x, copy, node->items[i], key)
                                       : add_entry(x, copy, node->items[i], add_expanded))
            return x->err->status;
    if (!absent && !(node->kind == RD_YAML_LIST && node->count && !copy->count))
        rd_yaml_append(parent, copy);
    return 0;
}

/* Gives NULL for NULL, and for a value that mentions a null parameter. */
static int expand(struct expansion *x, const struct rd_yaml *node, const struct rd_yaml **out)
{
    struct rd_yaml holder = {.arena = node ? node->arena : NULL};
    int status = node ? add_expanded(x, &holder, node, node->key) : 0;
    *out = holder.count ? holder.items[0] : NULL;
    return status;
}

static int add_state(struct expansion *x, struct rd_yaml *states, const struct rd_yaml *state,
                     char *key)
{
    const struct rd_yaml *given;
    int64_t count;
    if (expand(x, rd_yaml_get(state, "count"), &given))
        return x->err->status;
    if (!given || given->kind == RD_YAML_NULL)
        return add_expanded(x, states, state, key);
    if (rd_yaml_integer(given, 0, RD_MAX_STATES, &count, x->err))
        return x->err->status;

    struct expansion counted = *x;
    for (int64_t i = 0; i < count; i++) {
        counted.names.index = &i;
        if (add_expanded(&counted, states, state, rd_format(state->arena, "%s%" PRId64, key, i)))
            return x->err->status;
    }
    return 0;
}

static int add_states(struct expansion *x, struct rd_yaml *root, const struct rd_yaml *map)
{
    struct rd_yaml *states = rd_yaml_like(map);
    rd_yaml_append(root, states);
    for (size_t i = 0; i < map->count; i++) {
        if (add_entry(x, states, map->items[i], add_state))
            return x->err->status;
        if (states->count > RD_MAX_STATES)
            return rd_yaml_fail(map, x->err,
                                "a kernel has at most %u states, and %.80s passes that",
                                RD_MAX_STATES, map->items[i]->key);
    }
    return 0;
}

static struct expansion begin(struct rd_manifest *m, struct rd_error *err)
{
    return (struct expansion){
        .names = {.params = m->params, .count = m->kernel.param_count, .device = m->device},
        .err = err};
}

int rd_expand_param(struct rd_manifest *m, const struct rd_yaml *node, const struct rd_yaml **out,
                    struct rd_error *err)
{
    struct expansion x = begin(m, err);
    x.any_key_takes_paths = true; /* the parameter's own type is checked next */
    return expand(&x, node, out);
}

int rd_expand_file(struct rd_manifest *m, const struct rd_yaml *root, struct rd_error *err)
{
    struct expansion x = begin(m, err);
    struct rd_yaml *copy = rd_yaml_like(root);
    bool is_included = m->file_count > 0;
    m->files[m->file_count++] = copy;
    for (size_t i = 0; i < root->count; i++) {
        const struct rd_yaml *node = root->items[i];
        if (is_included && strcmp(node->key, "types") != 0 && strcmp(node->key, "include") != 0)
            continue;
        bool has_states = strcmp(node->key, "state") == 0 && node->kind == RD_YAML_MAP;
        if (has_states ? add_states(&x, copy, node) : add_expanded(&x, copy, node, node->key))
            return err->status;
    }
    return 0;
}
