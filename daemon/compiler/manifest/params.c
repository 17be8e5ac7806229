/*
 * A manifest's `params`. Each is declared by one file of the `extends` chain, and takes its value
 * from the last of these to give one: its default, the files that extend that one, and `--set`.
 */
#include "daemon/compiler/manifest/internal.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/suggest.h"
#include "proto/base/text.h"

#define MAX_ITEMS 256
#define MAX_WORD_BYTES 63

/* A parameter's `type` is an rd_param_type, or one of these. */
enum {
    FORM_UNTYPED = -1,
    FORM_INTS = RD_PARAM_PATH + 1,
    FORM_WORDS,
};

static const char *const type_names[] = {"int",  "float", "bool",  "word",
                                         "path", "ints",  "words", NULL};

/* A parameter's long form. */
struct param_form {
    int type;
    const struct rd_yaml *default_value, *min, *max, *choices;
    uint32_t max_items;
};

static const struct rd_key param_keys[] = {
    {RD_KEY(param_form, type, CHOICE), .choices = type_names},
    {"default", RD_KEY_NODE, .offset = offsetof(struct param_form, default_value)},
    {RD_KEY(param_form, min, NODE)},
    {RD_KEY(param_form, max, NODE)},
    {RD_KEY(param_form, choices, NODE)},
    {RD_KEY(param_form, max_items, U32), .min = 1, .max = MAX_ITEMS},
    {0},
};

/* Where a parameter comes from. */
struct origin {
    const struct rd_yaml *declaration;
    const struct rd_yaml *value; /* NULL: its default */
};

struct origins {
    size_t count;
    struct origin of[RD_MAX_PARAMS];
};

static struct origin *find_origin(struct origins *all, const char *name)
{
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(all->of[i].declaration->key, name) == 0)
            return &all->of[i];
    return NULL;
}

static int declare(struct origins *all, const struct rd_yaml *node, struct rd_error *err)
{
    if (!rd_name_is_valid(node->key, strlen(node->key), MAX_WORD_BYTES))
        return rd_yaml_fail(node, err,
                            "a parameter's name is up to %d lower-case letters, digits and "
                            "underscores, and starts with no digit",
                            MAX_WORD_BYTES);
    if (strcmp(node->key, "i") == 0 || strcmp(node->key, "processors") == 0)
        return rd_yaml_fail(node, err, "expressions have that name already; choose another");
    struct origin *origin = find_origin(all, node->key);
    if (!origin && all->count == RD_MAX_PARAMS)
        return rd_yaml_fail(node, err, "a kernel has at most %d parameters", RD_MAX_PARAMS);
    *(origin ? origin : &all->of[all->count++]) = (struct origin){.declaration = node};
    return 0;
}

static int assign(struct origins *all, const struct rd_yaml *node, struct rd_error *err)
{
    struct origin *origin = find_origin(all, node->key);
    if (origin) {
        origin->value = node;
        return 0;
    }
    struct rd_suggestion suggestion = {.word = node->key};
    char list[300] = "";
    for (size_t i = 0; i < all->count; i++) {
        rd_suggest(&suggestion, all->of[i].declaration->key);
        rd_join(list, sizeof list, ", ", "%s", all->of[i].declaration->key);
    }
    if (suggestion.best)
        return rd_yaml_fail(node, err, "unknown parameter%s", suggestion.hint);
    return rd_yaml_fail(node, err, "unknown parameter; this kernel has %s", *list ? list : "none");
}

/* In a file that extends another only the long form declares, so that a typo is noticed. */
static int gather_file(struct origins *all, const struct rd_yaml *map, bool is_base,
                       struct rd_error *err)
{
    int status = rd_yaml_expect(map, RD_YAML_MAP, err);
    for (size_t i = 0; !status && map && i < map->count; i++) {
        const struct rd_yaml *node = map->items[i];
        status = (is_base || node->kind == RD_YAML_MAP ? declare : assign)(all, node, err);
    }
    return status;
}

static int gather_setting(struct rd_arena *arena, struct origins *all, const char *setting,
                          struct rd_error *err)
{
    const char *equals = strchr(setting, '=');
    if (!equals || equals == setting)
        return rd_fail(err, RINGD_E_INVALID, "--set %.80s: expected NAME=VALUE", setting);
    const char *name = rd_format(arena, "%.*s", (int)(equals - setting), setting);
    const char *option = rd_format(arena, "--set %.80s", name);
    return assign(all, rd_yaml_argument(arena, option, name, equals + 1), err);
}

static int read_word(const struct rd_yaml *node, const char **out, struct rd_error *err)
{
    if (rd_yaml_string(node, out, err))
        return err->status;
    size_t len = 0;
    while (isalnum((unsigned char)node->text[len]) || node->text[len] == '_')
        len++;
    if (len && len <= MAX_WORD_BYTES && !node->text[len])
        return 0;
    return rd_yaml_fail(node, err,
                        "expected a word of 1 to %d letters, digits and underscores, not '%.80s'",
                        MAX_WORD_BYTES, node->text);
}

static bool parse_real(const struct rd_yaml *node, double *out)
{
    char *end;
    if (node->kind != RD_YAML_SCALAR)
        return false;
    *out = strtod(node->text, &end);
    return end != node->text && !*end && isfinite(*out);
}

int rd_read_real(const struct rd_yaml *node, double *out, struct rd_error *err)
{
    if (!node || parse_real(node, out))
        return 0;
    return rd_yaml_fail(node, err, "expected a finite number, such as 0.5 or 1e-6");
}

static int read_float(const struct param_form *form, const struct rd_yaml *node, const char **out,
                      struct rd_error *err)
{
    double min = -DBL_MAX, max = DBL_MAX, value = 0;
    if (rd_read_real(form->min, &min, err) || rd_read_real(form->max, &max, err) ||
        rd_read_real(node, &value, err))
        return err->status;
    if (value < min || value > max)
        return rd_yaml_fail(node, err, "must be at %s %g, not %.80s",
                            value < min ? "least" : "most", value < min ? min : max, node->text);
    *out = rd_format(node->arena, "%.15g", value);
    if (strtod(*out, NULL) != value)
        *out = rd_format(node->arena, "%.17g", value);
    return 0;
}

static int read_int(const struct param_form *form, const struct rd_yaml *node, int64_t *out,
                    struct rd_error *err)
{
    /* INT64_MIN has no literal. */
    int64_t min = -INT64_MAX, max = INT64_MAX;
    if ((form->min && rd_yaml_integer(form->min, min, max, &min, err)) ||
        (form->max && rd_yaml_integer(form->max, min, max, &max, err)))
        return err->status;
    if (!form->max && rd_yaml_integer(node, INT64_MIN, max, out, err) == 0 && *out < min)
        return rd_yaml_fail(node, err, "must be at least %lld, not %s", (long long)min, node->text);
    return rd_yaml_integer(node, min, max, out, err);
}

static int read_item(const struct param_form *form, const struct rd_param *param,
                     const struct rd_yaml *node, struct rd_param_item *item, struct rd_error *err)
{
    bool truth;
    int index;
    switch (param->type) {
    case RD_PARAM_INT:
        return read_int(form, node, &item->number, err);
    case RD_PARAM_FLOAT:
        return read_float(form, node, &item->text, err);
    case RD_PARAM_BOOL:
        if (rd_yaml_bool(node, &truth, err))
            return err->status;
        item->number = truth;
        break;
    case RD_PARAM_WORD:
        if (!param->choices)
            return read_word(node, &item->text, err);
        if (rd_yaml_choice(node, param->choices, &index, err))
            return err->status;
        *item = (struct rd_param_item){index, param->choices[index]};
        break;
    case RD_PARAM_PATH:
        return rd_yaml_path(node, &item->text, err);
    }
    return 0;
}

/* Makes a list of "1,2,3" or "[1, 2, 3]". */
static const struct rd_yaml *split(const struct rd_yaml *scalar)
{
    struct rd_yaml *list = rd_yaml_like(scalar);
    char *rest = rd_format(scalar->arena, "%s", scalar->text);
    list->kind = RD_YAML_LIST;
    if (rest[0] == '[' && rest[strlen(rest) - 1] == ']') {
        rest[strlen(rest) - 1] = '\0';
        rest++;
    }
    for (char *word, *next = *rest ? rest : NULL; (word = strsep(&next, ","));) {
        struct rd_yaml *item = rd_yaml_like(scalar);
        item->text = word + strspn(word, " ");
        for (size_t len = strlen(item->text); len && item->text[len - 1] == ' ';)
            item->text[--len] = '\0';
        rd_yaml_append(list, item);
    }
    return list;
}

static int read_items(const struct param_form *form, const struct rd_yaml *value,
                      struct rd_param *param, struct rd_error *err)
{
    if (param->is_list && value->kind == RD_YAML_SCALAR)
        value = split(value);
    bool is_list = param->is_list && value->kind == RD_YAML_LIST;
    param->count = is_list ? value->count : 1;
    unsigned most = form->max_items ? form->max_items : MAX_ITEMS;
    if (param->count > most)
        return rd_yaml_fail(value, err, "a list has at most %u items", most);
    struct rd_param_item *items = rd_arena_allocate(value->arena, param->count * sizeof *items);
    param->items = items;
    for (size_t i = 0; i < param->count; i++)
        if (read_item(form, param, is_list ? value->items[i] : value, &items[i], err))
            return err->status;
    return 0;
}

static int read_choices(const struct rd_yaml *list, struct rd_param *param, struct rd_error *err)
{
    size_t count = rd_yaml_length(list);
    if (param->type != RD_PARAM_WORD)
        return rd_yaml_fail(list, err, "only a word has choices");
    if (count < 1 || count > MAX_ITEMS)
        return rd_yaml_fail(list, err, "takes 1 to %d words", MAX_ITEMS);
    const char **choices = rd_arena_allocate(list->arena, (count + 1) * sizeof *choices);
    param->choices = choices;
    for (size_t i = 0; i < count; i++) {
        if (read_word(rd_yaml_item(list, i), &choices[i], err))
            return err->status;
        for (size_t k = 0; k < i; k++)
            if (strcasecmp(choices[k], choices[i]) == 0)
                return rd_yaml_fail(list, err, "'%s' is given twice", choices[i]);
    }
    return 0;
}

/* The type of a parameter that declares none, from its default. */
static enum rd_param_type infer_type(const struct rd_yaml *value)
{
    struct rd_error ignored;
    int64_t whole;
    double real;
    if (value->kind != RD_YAML_SCALAR)
        return RD_PARAM_WORD;
    if (strcasecmp(value->text, "true") == 0 || strcasecmp(value->text, "false") == 0)
        return RD_PARAM_BOOL;
    if (!strchr(value->text, '.') &&
        rd_yaml_integer(value, INT64_MIN, INT64_MAX, &whole, &ignored) == 0)
        return RD_PARAM_INT;
    return parse_real(value, &real) ? RD_PARAM_FLOAT : RD_PARAM_WORD;
}

static int read_type(const struct param_form *form, const struct rd_yaml *declaration,
                     struct rd_param *param, struct rd_error *err)
{
    if (form->type != FORM_UNTYPED) {
        param->is_list = form->type == FORM_INTS || form->type == FORM_WORDS;
        param->type = form->type == FORM_INTS    ? RD_PARAM_INT
                      : form->type == FORM_WORDS ? RD_PARAM_WORD
                                                 : (enum rd_param_type)form->type;
    } else if (rd_yaml_length(form->default_value)) {
        param->is_list = form->default_value->kind == RD_YAML_LIST;
        param->type =
            form->choices ? RD_PARAM_WORD : infer_type(rd_yaml_item(form->default_value, 0));
        if (param->is_list && param->type != RD_PARAM_WORD)
            param->type = RD_PARAM_INT;
    } else {
        return rd_yaml_fail(declaration, err, "needs a default or a type, as in {type: int}");
    }
    const struct rd_yaml *bound = form->min ? form->min : form->max;
    if (bound && param->type != RD_PARAM_INT && param->type != RD_PARAM_FLOAT)
        return rd_yaml_fail(bound, err, "only a number has a range");
    if (form->max_items && !param->is_list)
        return rd_yaml_fail(declaration, err, "only a list has max_items");
    return 0;
}

static int read_form(struct rd_manifest *m, const struct rd_yaml *declaration,
                     struct param_form *form, struct rd_param *param, struct rd_error *err)
{
    const struct rd_yaml *expanded;
    if (rd_expand_param(m, declaration, &expanded, err))
        return err->status;
    if (declaration->kind != RD_YAML_MAP)
        form->default_value = expanded;
    else if (rd_yaml_read(expanded, param_keys, form, err))
        return err->status;
    if (read_type(form, declaration, param, err))
        return err->status;
    return form->choices ? read_choices(form->choices, param, err) : 0;
}

static int read_param(struct rd_manifest *m, const struct origin *origin, struct rd_param *param,
                      struct rd_error *err)
{
    struct param_form form = {.type = FORM_UNTYPED};
    const struct rd_yaml *value = origin->value;
    if (value)
        param->given_by = value->line ? RD_GIVEN_BY_MANIFEST : RD_GIVEN_BY_SET;
    if (read_form(m, origin->declaration, &form, param, err))
        return err->status;
    /* What `--set` gives is taken as it is. */
    if (value && value->line && rd_expand_param(m, origin->value, &value, err))
        return err->status;
    if (!value && form.default_value) {
        struct rd_yaml named = *form.default_value;
        named.key = origin->declaration->key;
        return read_items(&form, &named, param, err);
    }

    bool is_optional = !form.default_value && rd_yaml_get(origin->declaration, "default");
    param->is_null = is_optional && (!value || value->kind == RD_YAML_NULL ||
                                     (value->kind == RD_YAML_SCALAR && !*value->text));
    if (param->is_null)
        return 0;
    if (!value)
        return rd_yaml_fail(origin->declaration, err,
                            "needs a value; give `--set %s=...`, or set it under `params` in a "
                            "manifest that extends this one",
                            param->name);
    return read_items(&form, value, param, err);
}

static json_object *item_to_json(enum rd_param_type type, struct rd_param_item item)
{
    if (type == RD_PARAM_INT)
        return json_object_new_int64(item.number);
    if (type == RD_PARAM_BOOL)
        return json_object_new_boolean(item.number != 0);
    if (type == RD_PARAM_FLOAT)
        return json_object_new_double(strtod(item.text, NULL));
    return json_object_new_string(item.text);
}

static json_object *value_to_json(const struct rd_param *param)
{
    if (param->is_null)
        return NULL;
    if (!param->is_list)
        return item_to_json(param->type, param->items[0]);
    json_object *list = json_object_new_array();
    for (size_t i = 0; i < param->count; i++)
        json_object_array_add(list, item_to_json(param->type, param->items[i]));
    return list;
}

/* Parameters may use each other in any order, so go round until all are known, or no more are. */
static int read_all(struct rd_manifest *m, const struct origins *all, struct rd_error *err)
{
    for (size_t i = 0; i < all->count; i++)
        m->params[m->kernel.param_count++] =
            (struct rd_param){.name = all->of[i].declaration->key, .is_pending = true};
    for (size_t pending = all->count; pending;) {
        size_t before = pending;
        for (size_t i = 0; i < all->count; i++) {
            if (!m->params[i].is_pending)
                continue;
            struct rd_param param = {.name = m->params[i].name};
            if (read_param(m, &all->of[i], &param, err) == 0) {
                m->params[i] = param;
                m->kernel.params[i] = (struct rd_param_description){
                    param.name, value_to_json(&param), param.given_by};
                pending--;
            } else if (err->status != RINGD_E_AGAIN) {
                return err->status;
            }
        }
        if (pending == before)
            return err->status;
    }
    return 0;
}

int rd_read_params(struct rd_manifest *m, const char *const *settings, struct rd_error *err)
{
    struct origins all = {0};
    for (unsigned i = m->document_count; i-- > 0;)
        if (gather_file(&all, rd_yaml_get(m->documents[i], "params"), i == m->document_count - 1,
                        err))
            return err->status;
    for (; settings && *settings; settings++)
        if (gather_setting(m->documents[0]->arena, &all, *settings, err))
            return err->status;
    return read_all(m, &all, err);
}
