/*
 * A model's folder in a Triton repository: NAME/VERSION/model.onnx, and perhaps NAME/config.pbtxt.
 * It stands for the ONNX file of its newest version. What the configuration says of answers is
 * followed or refused, and what it says only of scheduling and placement has no meaning here.
 */
#include "daemon/compiler/manifest/internal.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "daemon/compiler/manifest/pbtxt.h"
#include "proto/base/paths.h"

#define DEFAULT_BATCH                                                          \
    4 /* Triton's, for a model that can batch and whose tensors are not listed \
       */

#define OTHER(key) .name = #key, .type = RD_KEY_OTHER

static const struct rd_key config_keys[] = {
    {OTHER(name)},
    {OTHER(platform)},
    {OTHER(backend)},
    {OTHER(default_model_filename)},
    {OTHER(version_policy)},
    {RD_KEY(rd_triton_model, max_batch_size, U32), .max = INT32_MAX},
    {OTHER(input)},
    {OTHER(output)},
    {OTHER(optimization)},
    /* These change no answer. */
    {OTHER(dynamic_batching)},
    {OTHER(instance_group)},
    {OTHER(metric_tags)},
    {OTHER(model_metrics)},
    {OTHER(model_warmup)},
    {OTHER(parameters)},
    {OTHER(response_cache)},
    {OTHER(model_transaction_policy)},
    {0},
};

static const char *const refused_keys[] = {
    "batch_input",       "batch_output",     "cc_model_filenames",      "ensemble_scheduling",
    "sequence_batching", "model_operations", "model_repository_agents", "runtime",
};

static const struct rd_key tensor_keys[] = {
    {OTHER(name), .required = true},
    {OTHER(data_type)},
    {OTHER(dims)},
    {OTHER(reshape)},
    {OTHER(format)},
    {OTHER(label_filename)}, /* for classification, which a request is refused */
    {OTHER(allow_ragged_batch)},
    {OTHER(optional)},
    {OTHER(is_shape_tensor)},
    {OTHER(is_non_linear_format_io)},
    {0},
};

static int refuse(const struct rd_yaml *node, struct rd_error *err)
{
    return rd_yaml_fail(node, err,
                        "ringd does not do this, and the model's answers depend on it; remove it, "
                        "or move the model out of the repository");
}

static int refuse_if_set(const struct rd_yaml *map, const char *key, struct rd_error *err)
{
    const struct rd_yaml *node = rd_yaml_get(map, key);
    bool set = false;
    if (node && rd_yaml_bool(node, &set, err))
        return err->status;
    return set ? refuse(node, err) : 0;
}

static const char *text_at(const struct rd_yaml *map, const char *key, const char *otherwise)
{
    const struct rd_yaml *node = rd_yaml_get(map, key);
    return node && node->text && *node->text ? node->text : otherwise;
}

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool rd_is_triton_model(const char *name)
{
    return strchr(name, '/') && is_folder(name);
}

/* ---- Before the import ---- */

static int check_config(struct rd_manifest *m, struct rd_error *err)
{
    const char *const expected[][2] = {{"name", m->kernel.triton.name},
                                       {"platform", "onnxruntime_onnx"},
                                       {"backend", "onnxruntime"}};
    const struct rd_yaml *config = m->triton_config;
    for (size_t i = 0; i < sizeof expected / sizeof *expected; i++)
        if (strcmp(text_at(config, expected[i][0], expected[i][1]), expected[i][1]) != 0)
            return rd_yaml_fail(rd_yaml_get(config, expected[i][0]), err, "must be \"%s\", as %s",
                                expected[i][1],
                                i ? "ringd serves only ONNX" : "its folder is named");
    for (size_t i = 0; i < sizeof refused_keys / sizeof *refused_keys; i++)
        if (rd_yaml_get(config, refused_keys[i]))
            return refuse(rd_yaml_get(config, refused_keys[i]), err);
    if (rd_yaml_read(config, config_keys, &m->kernel.triton, err))
        return err->status;
    return refuse_if_set(rd_yaml_get(config, "model_transaction_policy"), "decoupled", err);
}

/* The highest that the policy lists, or else that has a folder. */
static int choose_version(const struct rd_yaml *config, const char *folder, int64_t *newest,
                          struct rd_error *err)
{
    const struct rd_yaml *specific = rd_yaml_get(rd_yaml_get(config, "version_policy"), "specific");
    const struct rd_yaml *listed = rd_yaml_get(specific, "versions");
    DIR *entries = specific ? NULL : opendir(folder);
    int64_t version;
    *newest = -1;
    for (size_t i = 0; i < rd_yaml_length(listed); i++) {
        if (rd_yaml_integer(rd_yaml_item(listed, i), 0, INT64_MAX, &version, err))
            return err->status;
        *newest = version > *newest ? version : *newest;
    }
    if (specific)
        return *newest < 0 ? rd_yaml_fail(specific, err, "lists no versions") : 0;
    if (!entries)
        return rd_fail_errno(err, "%s", folder);
    for (const struct dirent *entry; (entry = readdir(entries));) {
        version = strtoll(entry->d_name, NULL, 10);
        if (version > *newest &&
            strcmp(rd_format(config->arena, "%" PRId64, version), entry->d_name) == 0 &&
            is_folder(rd_format(config->arena, "%s/%s", folder, entry->d_name)))
            *newest = version;
    }
    closedir(entries);
    if (*newest < 0)
        return rd_fail(
            err, RINGD_E_BAD_MANIFEST,
            "%s is a folder, but not a Triton model's, which has 1/model.onnx or the like", folder);
    return 0;
}

/* TensorRT's precision is the one setting of `optimization` that changes answers. */
static int read_precision(const struct rd_yaml *config, const char **precision,
                          struct rd_error *err)
{
    const struct rd_yaml *accelerators =
        rd_yaml_get(rd_yaml_get(rd_yaml_get(config, "optimization"), "execution_accelerators"),
                    "gpu_execution_accelerator");
    for (size_t i = 0; i < rd_yaml_length(accelerators); i++) {
        const struct rd_yaml *list = rd_yaml_get(rd_yaml_item(accelerators, i), "parameters");
        for (size_t k = 0; k < rd_yaml_length(list); k++) {
            const struct rd_yaml *parameter = rd_yaml_item(list, k);
            const char *key = text_at(parameter, "key", ""),
                       *value = text_at(parameter, "value", "0");
            bool is_mode = strcmp(key, "precision_mode") == 0, is_on = strchr("1tT", *value);
            if (is_mode ? strcmp(value, "FP16") == 0 : is_on && strcmp(key, "trt_fp16_enable") == 0)
                *precision = "f16";
            else if (is_mode ? strcmp(value, "FP32") != 0
                             : is_on && strcmp(key, "trt_int8_enable") == 0)
                return refuse(parameter, err);
        }
    }
    return 0;
}

/* An absent file is an empty one. Its document adds no keys, but has it stored with the kernel. */
static int read_config(struct rd_manifest *m, const char *path, struct rd_error *err)
{
    struct rd_yaml *document = rd_add_empty_document(m, path, err);
    if (!document)
        return err->status;
    char *text = rd_arena_allocate(document->arena, RD_YAML_MAX_BYTES + 1);
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(text, 1, RD_YAML_MAX_BYTES + 1, file) : 0;
    bool failed = file ? ferror(file) : errno != ENOENT;
    if (failed)
        rd_fail_errno(err, "%s", path);
    else if ((failed = size > RD_YAML_MAX_BYTES))
        rd_fail(err, RINGD_E_BAD_MANIFEST, "%s is over %u bytes", path, RD_YAML_MAX_BYTES);
    if (file)
        fclose(file);
    return failed || !(m->triton_config = rd_pbtxt_parse(document, text, size, err)) ? err->status
                                                                                     : 0;
}

int rd_read_triton_model(struct rd_manifest *m, const char *path, struct rd_error *err)
{
    char folder[PATH_MAX], config[PATH_MAX], id[RD_KERNEL_NAME_MAX + 1];
    const char *precision = NULL;
    int64_t version;
    size_t len = strlen(path);
    while (len > 1 && path[len - 1] == '/')
        len--;
    snprintf(folder, sizeof folder, "%.*s", (int)len, path);
    struct rd_yaml *root = rd_add_empty_document(m, folder, err);
    if (!root || rd_path_join(config, folder, "config.pbtxt", err) || read_config(m, config, err))
        return err->status;

    struct rd_triton_model *triton = &m->kernel.triton;
    triton->name = rd_format(root->arena, "%s", basename(folder));
    if (check_config(m, err) || choose_version(m->triton_config, folder, &version, err) ||
        read_precision(m->triton_config, &precision, err))
        return err->status;
    triton->version = rd_format(root->arena, "%" PRId64, version);
    rd_id_from_name(id, triton->name, strlen(triton->name));
    rd_yaml_append(root, rd_yaml_argument(root->arena, root->file, "id", id));
    if (precision) {
        struct rd_yaml *params = rd_yaml_argument(root->arena, root->file, "params", "");
        params->kind = RD_YAML_MAP;
        rd_yaml_append(params, rd_yaml_argument(root->arena, root->file, "precision", precision));
        rd_yaml_append(root, params);
    }

    /* A model with external data may be a folder of that name. */
    char *file = rd_format(root->arena, "%s/%s/%s", folder, triton->version,
                           text_at(m->triton_config, "default_model_filename", "model.onnx"));
    return rd_read_bare_model(
        m, is_folder(file) ? rd_format(root->arena, "%s/model.onnx", file) : file, err);
}

/* ---- After it: the configuration's tensors must be the model's ---- */

static bool has_batch_axis(const struct rd_type *tensor)
{
    return tensor->rank && tensor->axes[0].min != tensor->axes[0].max;
}

/* The first that has none, or NULL. */
static const struct rd_field *without_batch_axis(const struct rd_message *message)
{
    const struct rd_type *const both[] = {message->request, message->reply};
    for (int side = 0; side < 2; side++)
        for (uint32_t i = 0; i < both[side]->count; i++)
            if (!has_batch_axis(both[side]->fields[i].type))
                return &both[side]->fields[i];
    return NULL;
}

static int check_data_type(const struct rd_yaml *node, const struct rd_type *tensor,
                           struct rd_error *err)
{
    static const char *const kinds[] = {
        [RD_KIND_SIGNED] = "INT", [RD_KIND_UNSIGNED] = "UINT", [RD_KIND_FLOAT] = "FP"};
    const struct rd_type *element = tensor->element;
    if (!node)
        return 0;
    const char *own =
        tensor->labels ? "TYPE_STRING"
        : element->kind == RD_KIND_BOOL
            ? "TYPE_BOOL"
            : rd_format(node->arena, "TYPE_%s%u", kinds[element->kind], 8 * element->size);
    return node->text && strcmp(node->text, own) == 0
               ? 0
               : rd_yaml_fail(node, err, "the model has %s", own);
}

/* The one reshape that is followed is the usual one: [1] outside, where the model has no axis. */
static int check_dims(const struct rd_yaml *entry, const struct rd_type *tensor, bool batches,
                      struct rd_error *err)
{
    const struct rd_yaml *dims = rd_yaml_get(entry, "dims"),
                         *reshape = rd_yaml_get(entry, "reshape");
    unsigned rank = tensor->rank - batches;
    if (reshape && (rank || rd_yaml_length(rd_yaml_get(reshape, "shape"))))
        return refuse(reshape, err);
    bool fits = !dims || rd_yaml_length(dims) == (rank ? rank : 1);
    for (size_t i = 0; fits && i < rd_yaml_length(dims); i++) {
        struct rd_axis axis = rank ? tensor->axes[batches + i] : (struct rd_axis){NULL, 1, 1};
        int64_t size;
        if (rd_yaml_integer(rd_yaml_item(dims, i), -1, INT64_MAX, &size, err))
            return err->status;
        fits = size == -1 || (size >= axis.min && size <= axis.max);
    }
    return fits ? 0
                : rd_yaml_fail(dims, err, "the model has %s%s", tensor->name,
                               batches ? ", whose first axis is the batch" : "");
}

static int check_tensor(const struct rd_yaml *entry, const struct rd_type *owner, bool batches,
                        struct rd_error *err)
{
    struct rd_suggestion suggestion = {.word = text_at(entry, "name", "")};
    if (rd_yaml_read(entry, tensor_keys, &(char){0}, err) ||
        refuse_if_set(entry, "optional", err) || refuse_if_set(entry, "allow_ragged_batch", err) ||
        refuse_if_set(entry, "is_shape_tensor", err) ||
        refuse_if_set(entry, "is_non_linear_format_io", err))
        return err->status;
    for (const struct rd_field *field = owner->fields; field < owner->fields + owner->count;
         field++) {
        if (strcmp(field->name, suggestion.word) != 0)
            rd_suggest(&suggestion, field->name);
        else if (check_data_type(rd_yaml_get(entry, "data_type"), field->type, err))
            return err->status;
        else
            return check_dims(entry, field->type, batches, err);
    }
    return rd_yaml_fail(entry, err, "the model has no %s '%s'%s", entry->key, suggestion.word,
                        suggestion.hint);
}

int rd_check_triton_model(struct rd_manifest *m, struct rd_error *err)
{
    const struct rd_yaml *config = m->triton_config;
    const struct rd_yaml *inputs = rd_yaml_get(config, "input"),
                         *outputs = rd_yaml_get(config, "output");
    const struct rd_message *infer = &m->kernel.schema->messages[0];
    struct rd_triton_model *triton = &m->kernel.triton;
    if (!config)
        return 0;

    const struct rd_field *unbatched = without_batch_axis(infer);
    if (triton->max_batch_size && unbatched)
        return rd_yaml_fail(rd_yaml_get(config, "max_batch_size"), err,
                            "the model cannot batch, as '%s' is %s; make it 0", unbatched->name,
                            unbatched->type->name);
    if (!triton->max_batch_size && !unbatched && !inputs && !outputs)
        triton->max_batch_size = DEFAULT_BATCH;
    for (size_t i = 0; i < rd_yaml_length(inputs); i++)
        if (check_tensor(rd_yaml_item(inputs, i), infer->request, triton->max_batch_size, err))
            return err->status;
    triton->outputs = rd_must(calloc(rd_yaml_length(outputs) + 1, sizeof *triton->outputs));
    for (size_t i = 0; i < rd_yaml_length(outputs); i++) {
        if (check_tensor(rd_yaml_item(outputs, i), infer->reply, triton->max_batch_size, err))
            return err->status;
        triton->outputs[i] = text_at(rd_yaml_item(outputs, i), "name", "");
    }
    return 0;
}
