/* Reads the index of a .safetensors file: a u64 length, and that much JSON. The data follows. */
#include "proto/npy/safetensors.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/json.h"
#include "proto/base/text.h"
#include "proto/schema/scalar.h"

#define MAX_INDEX_BYTES (4u << 20) /* some 30,000 tensors */

#define REFUSE(err, ...) rd_fail(err, RINGD_E_BAD_MANIFEST, __VA_ARGS__)

struct index {
    int fd;
    json_object *tensors;
    uint64_t data_at, data_bytes;
};

struct rd_array_path rd_array_path(const char *path)
{
    const char *slash = strrchr(path, '/');
    struct rd_array_path parts = {0};
    struct stat about;

    snprintf(parts.file, sizeof parts.file, "%.*s", slash ? (int)(slash - path) : 0, path);
    if (slash && rd_ends_with(parts.file, RD_SAFETENSORS_SUFFIX) &&
        (stat(parts.file, &about) || !S_ISDIR(about.st_mode)))
        snprintf(parts.name, sizeof parts.name, "%.*s",
                 (int)(strlen(slash + 1) - (rd_ends_with(slash, ".npy") ? strlen(".npy") : 0)),
                 slash + 1);
    else
        snprintf(parts.file, sizeof parts.file, "%s", path);
    return parts;
}

static int read_index(struct index *index, uint64_t file_bytes, struct rd_error *err)
{
    uint64_t len;
    char *text;
    int status;

    if (rd_npy_pread(index->fd, &len, sizeof len, 0, err))
        return err->status;
    if (len > MAX_INDEX_BYTES || sizeof len + len > file_bytes)
        return REFUSE(err, "it does not start with a safetensors header of up to %u bytes",
                      MAX_INDEX_BYTES);
    if (!(text = malloc(len + 1)))
        return rd_fail(err, RINGD_E_SYSTEM, "out of memory");
    status = rd_npy_pread(index->fd, text, len, sizeof len, err);
    if (!status && (rd_json_parse(text, len, &index->tensors, err) ||
                    !json_object_is_type(index->tensors, json_type_object)))
        status = REFUSE(err, "its safetensors header is not a JSON object");
    free(text);
    if (status)
        return status;
    json_object_object_del(index->tensors, "__metadata__");
    index->data_at = sizeof len + len;
    index->data_bytes = file_bytes - index->data_at;
    return RINGD_OK;
}

/* Close it in either case. */
static int open_index(struct index *index, const char *file, struct rd_error *err)
{
    uint64_t bytes = 0;

    *index = (struct index){.fd = rd_npy_open_regular(file, &bytes, err)};
    return index->fd < 0 ? index->fd : read_index(index, bytes, err);
}

static void close_index(struct index *index)
{
    json_object_put(index->tensors);
    if (index->fd >= 0)
        close(index->fd);
}

/* The length of the first `len` bytes of `text`, without the digits that they end in. */
static size_t without_number(const char *text, size_t len)
{
    while (len && isdigit((unsigned char)text[len - 1]))
        len--;
    return len;
}

static const char *find_by_suffix(json_object *tensors, const char *suffix)
{
    const char *found = NULL;

    json_object_object_foreach (tensors, key, value) {
        (void)value;
        if (rd_ends_with(key, suffix) && found)
            return NULL;
        if (rd_ends_with(key, suffix))
            found = key;
    }
    return found;
}

/* The tensor `PREFIXn.SUFFIX` with the least n above `*after`, which becomes that n. */
static const char *find_next_layer(json_object *tensors, const char *suffix, long long *after)
{
    const char *found = NULL, *first = NULL;
    size_t first_prefix = 0;
    long long least = LLONG_MAX;

    json_object_object_foreach (tensors, key, value) {
        (void)value;
        if (!rd_ends_with(key, suffix))
            continue;

        size_t stem = strlen(key) - strlen(suffix), prefix = without_number(key, stem);
        long long number = strtoll(key + prefix, NULL, 10);

        if (!first) {
            first = key;
            first_prefix = prefix;
        }
        if (prefix == stem || prefix != first_prefix || strncmp(key, first, prefix) != 0)
            return NULL;
        if (number > *after && number < least) {
            least = number;
            found = key;
        }
    }
    *after = least;
    return found;
}

static const char *find(json_object *tensors, const char *name)
{
    size_t stem = without_number(name, strlen(name));
    char suffix[NAME_MAX + 2];
    const char *found = NULL;
    long long after = -1;

    if (json_object_object_get_ex(tensors, name, NULL))
        return name;
    snprintf(suffix, sizeof suffix, ".%s", name);
    if ((found = find_by_suffix(tensors, suffix)) || !name[stem])
        return found;
    suffix[1 + stem] = '\0';
    for (long long left = strtoll(name + stem, NULL, 10); left >= 0; left--)
        if (!(found = find_next_layer(tensors, suffix, &after)))
            break;
    return found;
}

static int refuse_name(json_object *tensors, const char *name, struct rd_error *err)
{
    char list[200] = "", shown[64];

    json_object_object_foreach (tensors, key, value) {
        (void)value;
        rd_join(list, sizeof list, ", ", "%s", rd_printable(shown, sizeof shown, key, strlen(key)));
    }
    return REFUSE(err, "the file has no tensor '%s'; it has: %s%s", name, list,
                  strlen(list) == sizeof list - 1 ? "..." : "");
}

static int read_type(const char *dtype, struct rd_npy_header *header, struct rd_error *err)
{
    char name[16];

    rd_printable(name, sizeof name, dtype, strlen(dtype));
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    header->is_bfloat16 = strcmp(name, "bf16") == 0;
    header->scalar = rd_builtin_type(header->is_bfloat16 ? "f32" : name);
    if (header->scalar && rd_type_is_scalar(header->scalar))
        return RINGD_OK;
    return REFUSE(err, "its dtype is '%s'; save it as a plain integer, or a float of 16 to 64 bits",
                  name);
}

static bool read_sizes(json_object *list, size_t most, uint64_t *sizes)
{
    for (size_t i = 0; i < rd_json_length(list) && i < most; i++) {
        json_object *item = json_object_array_get_idx(list, i);

        if (!json_object_is_type(item, json_type_int) || json_object_get_int64(item) < 0)
            return false;
        sizes[i] = json_object_get_uint64(item);
    }
    return list && rd_json_length(list) <= most;
}

static int read_entry(const struct index *index, json_object *entry, struct rd_npy_header *header,
                      struct rd_error *err)
{
    json_object *shape = rd_json_member(entry, "shape", json_type_array);
    uint64_t range[2] = {1, 0};

    *header = (struct rd_npy_header){.rank = (unsigned)rd_json_length(shape)};
    if (!read_sizes(shape, RD_NPY_MAX_RANK, header->shape) ||
        !read_sizes(rd_json_member(entry, "data_offsets", json_type_array), 2, range) ||
        range[0] > range[1])
        return REFUSE(err, "its entry in the header has no valid shape and data_offsets");
    if (range[1] > index->data_bytes)
        return REFUSE(err, "the file is cut short: it has %" PRIu64 " of %" PRIu64 " bytes of data",
                      index->data_bytes, range[1]);
    header->data_at = index->data_at + range[0];
    header->file_bytes = index->data_at + range[1];
    return read_type(rd_json_string(entry, "dtype", ""), header, err);
}

int rd_safetensors_open(const struct rd_array_path *path, struct rd_npy_header *header,
                        struct rd_error *err)
{
    struct index index;
    int result = open_index(&index, path->file, err);

    if (!result) {
        const char *key = find(index.tensors, path->name);

        result = key ? read_entry(&index, json_object_object_get(index.tensors, key), header, err)
                     : refuse_name(index.tensors, path->name, err);
    }
    if (!result) {
        result = index.fd;
        index.fd = -1;
    }
    close_index(&index);
    return result;
}

void rd_safetensors_find_unused(const char *file, const char *const *names, size_t count,
                                char unused[NAME_MAX + 1])
{
    json_object *used = json_object_new_object();
    struct rd_error ignored;
    struct index index;
    bool all_found = open_index(&index, file, &ignored) == RINGD_OK;

    *unused = '\0';
    for (size_t i = 0; all_found && i < count; i++) {
        const char *key = find(index.tensors, names[i]);

        if ((all_found = key))
            json_object_object_add(used, key, NULL);
    }
    if (all_found) {
        json_object_object_foreach (index.tensors, key, value) {
            (void)value;
            if (!*unused && !json_object_object_get_ex(used, key, NULL))
                rd_printable(unused, NAME_MAX + 1, key, strlen(key));
        }
    }
    json_object_put(used);
    close_index(&index);
}
