/* Reads the kinds of value that several sections of a manifest share. */
#include "daemon/compiler/manifest/internal.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

int rd_check_name(const struct rd_yaml *node, const char *name, unsigned max, struct rd_error *err)
{
    if (rd_name_is_valid(name, strlen(name), max))
        return 0;
    return rd_yaml_fail(node, err,
                        "'%.80s' must be 1 to %u lower-case letters, digits and underscores, and "
                        "not start with a digit",
                        name, max);
}

int rd_stat_path(const struct rd_yaml *node, const char *path, mode_t type, struct stat *about,
                 struct rd_error *err)
{
    if (stat(path, about) || access(path, R_OK))
        rd_yaml_fail(node, err, "%s: %s", path, strerror(errno));
    else if ((about->st_mode & S_IFMT) != type)
        rd_yaml_fail(node, err, "%s is not a %s", path, type == S_IFDIR ? "folder" : "file");
    else
        return 0;
    return err->status = RINGD_E_BAD_MANIFEST;
}

/* Such as 16x16, "16, 16" or NumPy's (16, 16), each of which YAML takes for one word. */
static bool spells_dimensions(const struct rd_yaml *node)
{
    const char *text = node->kind == RD_YAML_SCALAR ? node->text : "";
    return *text != '0' && strpbrk(text, "x,") && !text[strspn(text, "0123456789x, ()")];
}

int rd_read_extent(const struct rd_yaml *node, unsigned max_rank, int64_t max, uint64_t *out,
                   struct rd_error *err)
{
    size_t rank = rd_yaml_length(node);
    if (spells_dimensions(node))
        return rd_yaml_fail(node, err, "expected a number, or a list such as [16, 16], not '%.40s'",
                            node->text);
    if (rank < 1 || rank > max_rank)
        return rd_yaml_fail(node, err, "takes 1 to %u dimensions, not %zu", max_rank, rank);
    for (size_t i = 0; i < rank; i++) {
        int64_t size;
        if (rd_yaml_integer(rd_yaml_item(node, i), 1, max, &size, err))
            return err->status;
        out[i] = (uint64_t)size;
    }
    return 0;
}
