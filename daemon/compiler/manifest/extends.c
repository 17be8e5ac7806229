/* Finds a manifest by path or by a built-in's name, follows `extends`, and merges the chain. */
#include "daemon/compiler/manifest/internal.h"

#include <glob.h>
#include <string.h>

#include "proto/base/paths.h"
#include "proto/base/text.h"

static bool is_bare(const char *name)
{
    return *name && !strpbrk(name, "./");
}

static bool is_file(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && !S_ISDIR(about.st_mode);
}

static int refuse_name(const char *name, const char *as_file, const char *folder,
                       struct rd_error *err)
{
    char pattern[PATH_MAX], meant[PATH_MAX], list[300] = "";
    glob_t found = {0};
    if (snprintf(meant, sizeof meant, "%s.yaml", as_file) < PATH_MAX && is_file(meant))
        return rd_fail(err, RINGD_E_BAD_MANIFEST,
                       "'%.80s' is neither a file nor a built-in; did you mean '%.80s.yaml'?", name,
                       name);
    if (rd_path_join(pattern, folder, "*.yaml", err))
        return err->status;
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *file = strrchr(found.gl_pathv[i], '/') + 1;
        rd_join(list, sizeof list, ", ", "%s", strsep(&file, "."));
    }
    globfree(&found);
    return rd_fail(err, RINGD_E_BAD_MANIFEST, "'%.80s' is neither a file nor a built-in (%s)", name,
                   list);
}

/* A bare `name` is a built-in's before it is a file's. `as_file` is where that file would be. */
static int locate(const char *name, const char *as_file, char path[PATH_MAX], struct rd_error *err)
{
    char folder[PATH_MAX], file[NAME_MAX + 1];
    bool may_be_built_in = is_bare(name) && rd_installed_path(folder, RD_KERNELS_DIR, err) == 0;
    snprintf(file, sizeof file, "%s.yaml", name);
    if (may_be_built_in && rd_path_join(path, folder, file, err) == 0 && is_file(path))
        return 0;
    if (may_be_built_in && !is_file(as_file))
        return refuse_name(name, as_file, folder, err);
    if (snprintf(path, PATH_MAX, "%s", as_file) >= PATH_MAX)
        return rd_fail(err, RINGD_E_BAD_MANIFEST, "%.80s...: the path is too long", as_file);
    return 0;
}

const struct rd_yaml *rd_add_document(struct rd_manifest *m, struct rd_yaml *root,
                                      struct rd_error *err)
{
    if (!root)
        return NULL;
    if (m->document_count == RD_MAX_MANIFEST_FILES) {
        rd_fail(err, RINGD_E_BAD_MANIFEST, "%s: a manifest reads at most %d files", root->file,
                RD_MAX_MANIFEST_FILES);
        rd_yaml_free(root);
        return NULL;
    }
    m->documents[m->document_count++] = root;
    return rd_yaml_expect(root, RD_YAML_MAP, err) ? NULL : root;
}

const struct rd_yaml *rd_load_document(struct rd_manifest *m, const char *path,
                                       struct rd_error *err)
{
    return rd_add_document(m, rd_yaml_load(path, err), err);
}

static int check_base(const struct rd_manifest *m, const struct rd_yaml *node, const char *path,
                      struct rd_error *err)
{
    struct stat base, seen;
    if (rd_stat_path(node, path, S_IFREG, &base, err))
        return err->status;
    for (unsigned i = 0; i < m->document_count; i++)
        if (stat(m->documents[i]->file, &seen) == 0 && seen.st_dev == base.st_dev &&
            seen.st_ino == base.st_ino)
            return rd_yaml_fail(node, err, "a cycle: %s extends itself through here", node->text);
    return 0;
}

static int find_base(struct rd_manifest *m, const struct rd_yaml *node, char path[PATH_MAX],
                     struct rd_error *err)
{
    const char *as_file;
    if (rd_yaml_path(node, &as_file, err))
        return err->status;
    if (locate(node->text, as_file, path, err))
        return rd_yaml_locate(node, err);
    return check_base(m, node, path, err);
}

int rd_read_chain(struct rd_manifest *m, const char *name, struct rd_error *err)
{
    char path[PATH_MAX];
    int status = locate(name, name, path, err);
    while (!status) {
        const struct rd_yaml *root = rd_load_document(m, path, err);
        if (!root)
            return err->status;
        const struct rd_yaml *base = rd_yaml_given(root, "extends");
        if (!base)
            return 0;
        status = find_base(m, base, path, err);
    }
    return status;
}

const struct rd_yaml *rd_merge_chain(struct rd_manifest *m, const char *id)
{
    struct rd_yaml *root = rd_yaml_like(m->documents[0]);
    root->kind = RD_YAML_MAP;
    if (id)
        rd_yaml_append(root, rd_yaml_argument(root->arena, "--id", "id", id));
    for (unsigned i = 0; i < m->document_count; i++) {
        for (size_t k = 0; k < m->documents[i]->count; k++) {
            struct rd_yaml *node = m->documents[i]->items[k];
            if (!rd_yaml_get(root, node->key) && strcmp(node->key, "params") != 0 &&
                strcmp(node->key, "extends") != 0 && strcmp(node->key, "model") != 0)
                rd_yaml_append(root, node);
        }
    }
    return root;
}
