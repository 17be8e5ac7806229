/*
 * Reads a manifest's `model`, and imports it unless the cache has the outcome.
 *
 * The importer's three files are each cached under their own digest, so a model that differs only
 * in its weights has the same source, and needs no compiling. The entry that points to them is
 * named by the model's digest, the options and this program, and lists the external data.
 */
#include "daemon/compiler/model.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/compiler/cache.h"
#include "daemon/compiler/onnx/import.h"
#include "proto/base/json.h"

#define KEY(member, kind) \
    .name = #member, .type = RD_KEY_##kind, .offset = offsetof(struct rd_import_options, member)

static const struct rd_key model_keys[] = {
    {"file", RD_KEY_OTHER, .required = true},
    {"state", .type = RD_KEY_OTHER},
    {KEY(sessions, U32), .min = 1, .max = 1 << 30},
    {KEY(output, STRING)},
    {KEY(pool, STRING)},
    {KEY(mask, STRING)},
    {KEY(normalize, BOOL)},
    {KEY(search, STRING)},
    {0},
};

enum part {
    MANIFEST,
    SOURCE,
    WEIGHTS,
    PART_COUNT,
};

static const struct {
    const char *name, *extension;
} parts[PART_COUNT] = {
    {RD_MODEL_MANIFEST, "yaml"}, {RD_MODEL_SOURCE, "cu"}, {RD_MODEL_WEIGHTS, "bin"}};

static int read_state(const struct rd_yaml *map, struct rd_import_options *options,
                      struct rd_error *err)
{
    if (!map)
        return 0;
    if (rd_yaml_expect(map, RD_YAML_MAP, err))
        return err->status;
    const char **pairs = rd_arena_allocate(map->arena, (2 * map->count + 1) * sizeof *pairs);
    options->state = pairs;
    for (size_t i = 0; i < map->count; i++) {
        pairs[2 * i] = map->items[i]->key;
        if (rd_yaml_string(map->items[i], &pairs[2 * i + 1], err))
            return err->status;
    }
    return 0;
}

static int read_options(const struct rd_yaml *node, struct rd_import_options *options,
                        struct rd_error *err)
{
    if (node->kind != RD_YAML_MAP)
        return rd_yaml_path(node, &options->path, err);
    if (rd_yaml_read(node, model_keys, options, err) ||
        read_state(rd_yaml_given(node, "state"), options, err))
        return err->status;
    return rd_yaml_path(rd_yaml_get(node, "file"), &options->path, err);
}

static void describe_node(FILE *out, const struct rd_yaml *node)
{
    fprintf(out, "%s%c%s%c%zu%c", node->key, 0, node->text ? node->text : "", 0, node->count, 0);
    for (size_t i = 0; i < node->count; i++)
        describe_node(out, node->items[i]);
}

/* It leaves out where the file is, so that a stored kernel has the key that it was loaded with. */
static int make_key(const struct rd_model_import *model, const struct rd_yaml *node,
                    const char *precision, char key[RD_DIGEST_DIGITS + 1], struct rd_error *err)
{
    struct rd_data_file program = {.path = "/proc/self/exe"};
    if (rd_digest_file(&program, -1, err))
        return err->status;

    struct rd_text text;
    FILE *out = rd_text_open(&text);
    fprintf(out, "%s %s %s\n", program.digest, model->files[0].digest, precision ? precision : "");
    for (size_t i = 0; i < node->count; i++)
        if (strcmp(node->items[i]->key, "file") != 0)
            describe_node(out, node->items[i]);
    fclose(out);
    rd_hash_bytes(rd_arena_keep(model->arena, text.data), text.len, key);
    return 0;
}

/* Makes the model's files itself and these, whose names start at its folder. */
static int digest_external(struct rd_model_import *model, json_object *names, struct rd_error *err)
{
    struct rd_data_file *files =
        rd_arena_allocate(model->arena, (1 + rd_json_length(names)) * sizeof *files);
    files[0] = model->files[0];
    model->files = files;
    for (model->file_count = 1; model->file_count <= rd_json_length(names); model->file_count++) {
        struct rd_data_file *file = &files[model->file_count];
        json_object *name = json_object_array_get_idx(names, model->file_count - 1);
        file->path = rd_format(model->arena, "%s/%s", rd_folder_of(model->arena, files[0].path),
                               json_object_get_string(name));
        if (rd_digest_file(file, -1, err))
            return err->status;
    }
    return 0;
}

static char *all_digests(const struct rd_model_import *model)
{
    struct rd_text text;
    FILE *out = rd_text_open(&text);
    for (size_t i = 0; i < model->file_count; i++)
        fputs(model->files[i].digest, out);
    fclose(out);
    return rd_arena_keep(model->arena, text.data);
}

static bool find(struct rd_model_import *model, const char *key, const char *paths[PART_COUNT])
{
    json_object *entry = rd_cache_read_entry(model->arena, model->cache_dir, key);
    struct rd_error ignored;
    bool found =
        entry &&
        !digest_external(model, rd_json_member(entry, "external", json_type_array), &ignored) &&
        strcmp(all_digests(model), rd_json_string(entry, "digests", "")) == 0;
    for (enum part i = 0; found && i < PART_COUNT; i++)
        found = (paths[i] = rd_cache_find_file(model->arena, model->cache_dir,
                                               rd_json_string(entry, parts[i].name, "")));
    json_object_put(entry);
    return found;
}

/* Moves what the importer wrote into the cache, and fills in `entry`. */
static int keep(struct rd_model_import *model, const char *folder,
                const struct rd_strings *external, json_object *entry,
                const char *paths[PART_COUNT], struct rd_error *err)
{
    struct rd_data_file again = {.path = model->files[0].path};
    const char *beside = rd_folder_of(model->arena, again.path);
    char *real = rd_arena_keep(model->arena, realpath(beside, NULL));
    json_object *names = json_object_new_array();
    json_object_object_add(entry, "external", names);
    for (size_t i = 0; real && i < external->count; i++)
        json_object_array_add(names, json_object_new_string(external->items[i] + strlen(real)));
    if (digest_external(model, names, err) || rd_digest_file(&again, -1, err))
        return err->status;
    if (strcmp(again.digest, model->files[0].digest) != 0)
        return rd_fail(err, RINGD_E_INVALID, "%s changed while it was read; load it again",
                       again.path);
    rd_json_set_string(entry, "digests", all_digests(model));

    for (enum part i = 0; i < PART_COUNT; i++) {
        struct rd_data_file file = {rd_format(model->arena, "%s/%s", folder, parts[i].name), 0, ""};
        paths[i] = rd_cache_file(model->arena, model->cache_dir, &file, parts[i].extension, err);
        if (!paths[i])
            return err->status;
        rd_json_set_string(entry, parts[i].name, strrchr(paths[i], '/') + 1);
    }
    return 0;
}

static int import(struct rd_model_import *model, const struct rd_import_options *options,
                  const char *key, const char *paths[PART_COUNT], struct rd_error *err)
{
    char *folder = rd_format(model->arena, "%s/%s.work.XXXXXX", model->cache_dir, key);
    if (!mkdtemp(folder))
        return rd_fail_errno(err, "cannot make %s", folder);

    struct rd_strings external = {.arena = model->arena};
    json_object *entry = json_object_new_object();
    bool failed = rd_import_model(options, folder, &external, err) ||
                  keep(model, folder, &external, entry, paths, err) ||
                  rd_cache_write_entry(model->arena, model->cache_dir, key, entry, err);
    json_object_put(entry);
    rd_remove_tree(folder);
    return failed ? err->status : 0;
}

static int ensure_folder(struct rd_model_import *model, struct rd_error *err)
{
    const char *parent = getenv("TMPDIR");
    if (model->cache_dir)
        return 0;
    char *folder = rd_format(model->arena, "%s/ringd-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder))
        return rd_fail_errno(err, "cannot make %s", folder);
    model->cache_dir = model->temporary = folder;
    return 0;
}

int rd_import_cached(void *context, const struct rd_yaml *node, const char *precision,
                     struct rd_imported_model *imported, struct rd_error *err)
{
    struct rd_model_import *model = context;
    struct rd_import_options options = {.precision = precision};
    const char *paths[PART_COUNT];
    char key[RD_DIGEST_DIGITS + 1];
    if (read_options(node, &options, err))
        return err->status;

    model->files = rd_arena_allocate(model->arena, sizeof *model->files);
    model->files[0].path = options.path;
    /* The importer refuses what is larger than the format allows, and sooner than it is read. */
    struct stat about;
    bool oversized = stat(options.path, &about) == 0 && about.st_size > INT32_MAX;
    if ((!oversized && rd_digest_file(model->files, -1, err)) || ensure_folder(model, err) ||
        make_key(model, node, precision, key, err) ||
        (!find(model, key, paths) && import(model, &options, key, paths, err)))
        return node->line ? rd_yaml_locate(node, err) : err->status;
    *imported = (struct rd_imported_model){options.path, model->files[0].digest, paths[MANIFEST],
                                           paths[SOURCE], paths[WEIGHTS]};
    return 0;
}

void rd_model_close(struct rd_model_import *model)
{
    if (model->temporary)
        rd_remove_tree(model->temporary);
}
