/*
 * A manifest with a `model` extends the one that the importer writes for it. An ONNX file that is
 * loaded by itself stands for a manifest with that key alone.
 */
#include "daemon/compiler/manifest/internal.h"

#include <string.h>

/* The base of every chain with a model. It gets the rest of its keys from the importer. */
static const char base_text[] =
    "params: {precision: {type: word, choices: [f32, f16], default: null}}";

static void add_text(struct rd_yaml *map, const char *key, const char *text)
{
    rd_yaml_append(map, rd_yaml_argument(map->arena, map->file, key, text));
}

struct rd_yaml *rd_add_empty_document(struct rd_manifest *m, const char *file, struct rd_error *err)
{
    struct rd_yaml *root = rd_yaml_new();
    root->kind = RD_YAML_MAP;
    root->file = rd_format(root->arena, "%s", file);
    return rd_add_document(m, root, err) ? root : NULL;
}

int rd_read_bare_model(struct rd_manifest *m, const char *path, struct rd_error *err)
{
    struct rd_yaml *root = rd_add_empty_document(m, path, err);
    if (!root)
        return err->status;
    add_text(root, "model", path);
    return 0;
}

static const struct rd_yaml *find_key(const struct rd_manifest *m, const char *key)
{
    for (unsigned i = 0; i < m->document_count; i++)
        if (rd_yaml_get(m->documents[i], key))
            return rd_yaml_given(m->documents[i], key);
    return NULL;
}

int rd_declare_model(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *node = find_key(m, "model");
    const struct rd_yaml *clash = find_key(m, "source");
    if (!node)
        return 0;
    if (clash || (clash = find_key(m, "constants")))
        return rd_yaml_fail(clash, err, "a `model` brings its own; remove one of the two");
    return rd_add_document(m, rd_yaml_parse(node->file, base_text, strlen(base_text), err), err)
               ? 0
               : err->status;
}

static const char *precision_of(const struct rd_manifest *m)
{
    for (const struct rd_param *param = m->params; param < m->params + m->kernel.param_count;
         param++)
        if (strcmp(param->name, "precision") == 0 && !param->is_null &&
            param->type == RD_PARAM_WORD)
            return param->items[0].text;
    return NULL;
}

int rd_extend_model(struct rd_manifest *m, const struct rd_manifest_options *options,
                    struct rd_error *err)
{
    const struct rd_yaml *given = find_key(m, "model"), *node = given;
    if (!given)
        return 0;
    if (given->line && rd_expand_param(m, given, &node, err))
        return err->status;
    if (!node || !options->import)
        return rd_yaml_fail(given, err, "needs the path of an ONNX file");
    if (options->import(options->import_context, node, precision_of(m), &m->model, err))
        return err->status;
    m->kernel.model = m->model.file;
    m->kernel.model_digest = m->model.digest;

    struct rd_yaml *defaults = rd_add_empty_document(m, given->file, err);
    if (!defaults)
        return err->status;
    char id[RD_KERNEL_NAME_MAX + 1];
    rd_id_of_file(id, m->model.file);
    add_text(defaults, "id", id);
    return rd_load_document(m, m->model.manifest, err) ? 0 : err->status;
}
