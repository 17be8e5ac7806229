/* The texts, paths and files that tests make, manifests among them. */
#include "tests/system/harness.h"

#include <libgen.h>
#include <limits.h>
#include <stdalign.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <zlib.h>

struct allocation {
    struct allocation *earlier;
    alignas(16) char data[];
};

static struct allocation *allocations;

void *allocate(size_t bytes)
{
    struct allocation *fresh = calloc(1, sizeof *fresh + bytes);

    if (!fresh)
        abort();
    fresh->earlier = allocations;
    allocations = fresh;
    return fresh->data;
}

char *text(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *result = allocate(size);
    va_start(arguments, format);
    vsnprintf(result, size, format, arguments);
    va_end(arguments);
    return result;
}

const char *source_path(const char *name)
{
    const char *moved = getenv("RINGD_SOURCE_DIR");
    char root[PATH_MAX];

    cr_assert(realpath(moved ? moved : RD_SOURCE_DIR, root), "no checkout: set RINGD_SOURCE_DIR");
    return text("%s/%s", root, name);
}

const char *build_path(const char *name)
{
    char root[PATH_MAX];

    cr_assert(realpath("/proc/self/exe", root));
    return text("%s/%s", dirname(dirname(root)), name);
}

static void write_at(const char *path, const void *data, size_t len)
{
    FILE *file = fopen(path, "wbe");

    cr_assert(file, "%s: %s", path, strerror(errno));
    ASSERT_EQ(fwrite(data, 1, len, file), len);
    ASSERT_EQ(fclose(file), 0);
}

const char *write_file(const char *name, const void *data, size_t len)
{
    write_at(temp_path(name), data, len);
    return temp_path(name);
}

const char *write_text(const char *name, const char *content)
{
    return write_file(name, content, strlen(content));
}

const char *write_npy(const char *name, const char *layout, const char *shape, const void *data,
                      size_t len)
{
    const size_t header = 128;
    char *file = allocate(header + len + 1);

    memcpy(file, "\x93NUMPY\1\0\x76", 10);
    snprintf(file + 10, header - 9, "%-117s\n",
             text("{'descr': '%.*s', 'fortran_order': %s, 'shape': (%s), }",
                  (int)strcspn(layout, "F"), layout, strchr(layout, 'F') ? "True" : "False",
                  shape));
    memcpy(file + header, data, len);
    return write_file(name, file, header + len);
}

char *read_text(const char *path)
{
    FILE *file = fopen(path, "re");
    char *content = NULL;
    size_t size = 0;

    char *result = text("%s", file && getdelim(&content, &size, '\0', file) > 0 ? content : "");
    free(content);
    if (file)
        fclose(file);
    return result;
}

const char *manifest(const char *name)
{
    if (strchr(name, '/'))
        return name;
    const char *const *folder =
        LIST("tests/system/kernels", "tests/gpu/kernels", text("client/examples/%s", name));
    for (; *folder; folder++) {
        const char *path = source_path(text("%s/%s.yaml", *folder, name));

        if (access(path, R_OK) == 0)
            return path;
    }
    return build_path(text("share/ringd/kernels/%s.yaml", name));
}

const char *variant(const char *name, const char *keys)
{
    /* With keys that only the daemon reads, it has the same image in the cache as its base. */
    const char *content = text("extends: \"%s\"\n%s\n", manifest(name), keys);

    /* A path that is the same for every test and every run, so that it compiles only once. */
    const char *cache = text("%s", getenv("RINGD_CACHE_DIR"));
    mkdir(cache, 0700);
    const char *path = text("%s/%s-%08lx.yaml", cache, name,
                            crc32(0, (const Bytef *)content, (uInt)strlen(content)));
    const char *draft = text("%s.%d", path, getpid());
    write_at(draft, content, strlen(content));
    ASSERT_EQ(rename(draft, path), 0);
    return path;
}

void fill_pattern(void *data, size_t len, uint64_t seed)
{
    uint64_t word = (seed + 1) * UINT64_C(0x9e3779b97f4a7c15);
    char *at = data;

    for (; len >= sizeof word; len -= sizeof word, word += UINT64_C(0xd1342543de82ef95))
        at = mempcpy(at, &word, sizeof word);
    memcpy(at, &word, len);
}
