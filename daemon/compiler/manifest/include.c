/* Follows `include` to the files whose types a manifest shares. */
#include "daemon/compiler/manifest/internal.h"

/* All that a file of shared types may hold. */
static const struct rd_key shared_keys[] = {
    {.name = "types", .type = RD_KEY_OTHER, .by_caller = true},
    {.name = "include", .type = RD_KEY_OTHER, .by_caller = true},
    {0},
};

struct walk {
    struct rd_manifest *manifest;
    struct {
        struct stat identity;
        bool open; /* its own includes are being followed */
    } files[RD_MAX_MANIFEST_FILES];
    struct rd_error *err;
};

static int follow_includes(struct walk *walk, unsigned index);

static int include_file(struct walk *walk, const struct rd_yaml *node)
{
    struct rd_manifest *m = walk->manifest;
    struct stat identity;
    const char *path;
    if (rd_yaml_path(node, &path, walk->err) ||
        rd_stat_path(node, path, S_IFREG, &identity, walk->err))
        return walk->err->status;
    for (unsigned i = 0; i < m->file_count; i++) {
        const struct stat *seen = &walk->files[i].identity;
        if (seen->st_dev != identity.st_dev || seen->st_ino != identity.st_ino)
            continue;
        if (walk->files[i].open)
            return rd_yaml_fail(node, walk->err, "a cycle: %s includes itself through here",
                                node->text);
        return 0;
    }
    if (m->document_count == RD_MAX_MANIFEST_FILES)
        return rd_yaml_fail(node, walk->err, "more than %d files", RD_MAX_MANIFEST_FILES);

    unsigned index = m->file_count;
    const struct rd_yaml *root = rd_load_document(m, path, walk->err);
    if (!root || rd_expand_file(m, root, walk->err))
        return walk->err->status;
    walk->files[index].identity = identity;
    /* Another kernel's manifest may be included too, and then its other keys are ignored. */
    bool is_manifest = rd_yaml_get(root, "id") || rd_yaml_get(root, "extends");
    if (!is_manifest && rd_yaml_read(root, shared_keys, NULL, walk->err))
        return walk->err->status;
    return follow_includes(walk, index);
}

static int follow_includes(struct walk *walk, unsigned index)
{
    const struct rd_yaml *list = rd_yaml_get(walk->manifest->files[index], "include");
    int status = 0;
    walk->files[index].open = true;
    for (size_t i = 0; !status && i < rd_yaml_length(list); i++)
        status = include_file(walk, rd_yaml_item(list, i));
    walk->files[index].open = false;
    return status;
}

int rd_read_includes(struct rd_manifest *m, struct rd_error *err)
{
    struct walk walk = {.manifest = m, .err = err};
    if (stat(m->files[0]->file, &walk.files[0].identity))
        return rd_fail_errno(err, "%s", m->files[0]->file);
    return follow_includes(&walk, 0);
}
