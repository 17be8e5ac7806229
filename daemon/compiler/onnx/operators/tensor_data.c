/* Turns a file's tensors into constant arrays. */
#include "daemon/compiler/onnx/operators/tensor_data.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define STRING 8   /* a tensor's data_type */
#define EXTERNAL 1 /* a tensor's data_location */

const struct rd_mapped_file *rd_map_file(rd_graph *graph, struct rd_model_file *file,
                                         const char *path)
{
    RD_EACH_ITEM (struct rd_mapped_file, known, file->mapped)
        if (strcmp(known->path, path) == 0)
            return known;
    struct rd_mapped_file *mapped = rd_graph_allocate(graph, 1, sizeof *mapped);
    struct stat about;
    mapped->path = path;
    RD_APPEND(graph, file->mapped, mapped);

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        rd_reject(graph, "cannot read %s: %s", path, strerror(errno));
    bool regular = fstat(fd, &about) == 0 && S_ISREG(about.st_mode);
    void *data = regular && about.st_size
                     ? mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                     : NULL;
    int cause = errno;
    close(fd);
    if (!regular || data == MAP_FAILED)
        rd_reject(graph, "cannot read %s: %s", path,
                  regular ? strerror(cause) : "it is not a regular file");
    mapped->data = data;
    mapped->bytes = (size_t)about.st_size;
    return mapped;
}

void rd_unmap_files(struct rd_model_file *file)
{
    RD_EACH_ITEM (struct rd_mapped_file, mapped, file->mapped)
        if (mapped->data)
            munmap(mapped->data, mapped->bytes);
}

static const char *entry(const Onnx__Tensor *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (tensor->external_data[i]->key && strcmp(tensor->external_data[i]->key, key) == 0)
            return tensor->external_data[i]->value;
    return NULL;
}

static size_t number_entry(rd_graph *graph, const Onnx__Tensor *tensor, const char *key,
                           size_t otherwise)
{
    const char *text = entry(tensor, key);
    if (text && (!*text || text[strspn(text, "0123456789")]))
        rd_reject(graph, "the %s of its external data is not a number", key);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static bool is_within(const char *path, const char *folder)
{
    return folder && rd_skip_prefix(&path, folder) && (*path == '/' || strcmp(folder, "/") == 0);
}

/* A model must not be able to make the daemon serve its other files as weights. */
static const char *path_within(rd_graph *graph, const struct rd_model_file *file,
                               const char *location)
{
    const char *path = rd_format(graph->arena, "%s/%s", file->folders[0], location);
    bool leaves = *location == '/' || strstr(rd_format(graph->arena, "/%s/", location), "/../");
    const char *real = leaves ? NULL : rd_arena_keep(graph->arena, realpath(path, NULL));
    if (!leaves && !real)
        rd_reject(graph, "cannot read its external data, '%s': %s", rd_shown(graph, location),
                  strerror(errno));
    if (leaves || !(is_within(real, file->folders[0]) || is_within(real, file->folders[1])))
        rd_reject(graph,
                  "its external data, '%s', lies outside the model's folder; put the file itself "
                  "beside the model",
                  rd_shown(graph, location));
    return path;
}

static const void *external_data(rd_graph *graph, struct rd_model_file *file,
                                 const Onnx__Tensor *tensor, size_t bytes)
{
    const char *location = entry(tensor, "location");
    if (!location)
        rd_reject(graph, "its external data has no location");
    const struct rd_mapped_file *mapped =
        rd_map_file(graph, file, path_within(graph, file, location));
    size_t offset = number_entry(graph, tensor, "offset", 0);
    if (number_entry(graph, tensor, "length", bytes) != bytes)
        rd_reject(graph, "its shape needs %zu bytes, which is not the length of its external data",
                  bytes);
    if (offset > mapped->bytes || bytes > mapped->bytes - offset)
        rd_reject(graph, "'%s' is cut short: it has %zu bytes, and %zu are needed from %zu on",
                  rd_shown(graph, location), mapped->bytes, bytes, offset);
    return (const char *)mapped->data + offset;
}

/* Narrow elements are listed as wider integers, and those of f16 as its bits. */
static const void *listed_data(rd_graph *graph, const Onnx__Tensor *tensor, enum rd_element element,
                               size_t count)
{
    const void *items = tensor->int32_data;
    size_t listed = tensor->n_int32_data, width = 4, bytes = rd_elements[element].bytes;
    if (element == RD_F32) {
        items = tensor->float_data;
        listed = tensor->n_float_data;
    } else if (element == RD_F64 || element == RD_I64 || element == RD_U32) {
        items = element == RD_F64   ? (void *)tensor->double_data
                : element == RD_I64 ? (void *)tensor->int64_data
                                    : (void *)tensor->uint64_data;
        listed = element == RD_F64   ? tensor->n_double_data
                 : element == RD_I64 ? tensor->n_int64_data
                                     : tensor->n_uint64_data;
        width = 8;
    }
    if (listed != count)
        rd_reject(graph, "its shape needs %zu elements, and it has %zu", count, listed);
    if (width == bytes)
        return items;
    char *data = rd_graph_allocate(graph, count, bytes);
    for (size_t i = 0; i < count; i++)
        memcpy(data + i * bytes, (const char *)items + i * width, bytes);
    return data;
}

rd_array *rd_strings_array(rd_graph *graph, char *const *items, size_t count)
{
    struct rd_string_table *table = rd_graph_allocate(graph, 1, sizeof *table);
    rd_array *array = rd_array_new(graph, RD_I64, RD_TUPLE(rd_int(graph, (int64_t)count)));
    *table = (struct rd_string_table){items, count};
    rd_define(array, array->index.at[0])->strings = table;
    return array;
}

static rd_array *string_data(rd_graph *graph, const Onnx__Tensor *tensor)
{
    if (tensor->n_dims != 1 || tensor->dims[0] != (int64_t)tensor->n_string_data ||
        !tensor->dims[0])
        rd_reject(graph, "strings can only be labels, in a list of one axis");
    return rd_strings_array(graph, tensor->string_data, tensor->n_string_data);
}

rd_array *rd_tensor_data(rd_graph *graph, struct rd_model_file *file, const Onnx__Tensor *tensor)
{
    if (tensor->data_type == STRING)
        return string_data(graph, tensor);
    enum rd_element element = rd_element_of(graph, tensor->data_type);
    struct rd_tuple shape = {0};
    for (size_t i = 0; i < tensor->n_dims; i++)
        rd_push(&shape, rd_int(graph, tensor->dims[i]));
    size_t count = (size_t)rd_size(rd_array_new(graph, element, shape))->high;
    size_t bytes = count * rd_elements[element].bytes;
    if (!count)
        return rd_constant(graph, element, shape, NULL);
    if (tensor->data_location == EXTERNAL)
        return rd_constant(graph, element, shape, external_data(graph, file, tensor, bytes));
    if (!tensor->has_raw_data)
        return rd_constant(graph, element, shape, listed_data(graph, tensor, element, count));
    if (tensor->raw_data.len != bytes)
        rd_reject(graph, "its shape needs %zu bytes, and it has %zu", bytes, tensor->raw_data.len);
    return rd_constant(graph, element, shape, tensor->raw_data.data);
}
