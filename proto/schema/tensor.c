/* Checks tensors' shapes, and places and reads their heads. */
#include "proto/schema/tensor.h"

#include <inttypes.h>
#include <ringd/ringd.h>
#include <string.h>
#include <sys/param.h>

#include "proto/schema/shape.h"

int rd_tensor_check_shape(const struct rd_type *type, const ssize_t *shape, unsigned rank,
                          uint64_t *len, struct rd_error *err)
{
    char text[RD_SHAPE_TEXT];
    bool fits = rank == type->rank;

    *len = 1;
    for (unsigned i = 0; fits && i < rank; i++) {
        fits = shape[i] >= type->axes[i].min && shape[i] <= type->axes[i].max;
        *len = MIN(*len * (uint64_t)shape[i], UINT64_C(1) << 32); /* which is too big anyway */
    }
    if (fits)
        return RINGD_OK;
    return rd_fail(err, RINGD_E_BAD_PAYLOAD, "shape %s does not fit %s",
                   rd_shape_text(text, shape, (int)rank), type->name);
}

void rd_tensor_write_head(void *head, const ssize_t *shape, unsigned rank, uint32_t offset,
                          uint32_t len)
{
    uint32_t words[2 + RD_MAX_RANK] = {offset, len};

    for (unsigned i = 0; i < rank; i++)
        words[2 + i] = (uint32_t)shape[i];
    memcpy(head, words, (2 + rank) * sizeof *words);
}

int rd_tensor_place(const struct rd_type *type, struct rd_tensor *tensor, void *payload, size_t at,
                    size_t *used, size_t limit, struct rd_error *err)
{
    uint64_t start = rd_align_up(*used, RD_TENSOR_ALIGN), len, end;
    char text[RD_SHAPE_TEXT];

    if (rd_tensor_check_shape(type, tensor->shape, tensor->rank, &len, err))
        return err->status;
    tensor->offset = tensor->len = 0;
    if (len) {
        end = start + len * type->element->size;
        if (end > MIN(limit, UINT32_MAX))
            return rd_fail(err, RINGD_E_TOO_BIG,
                           "shape %s takes the payload over its limit of %zu bytes",
                           rd_shape_text(text, tensor->shape, (int)tensor->rank), limit);
        memset((char *)payload + *used, 0, start - *used);
        tensor->offset = (uint32_t)start;
        tensor->len = (uint32_t)len;
        *used = end;
    }
    rd_tensor_write_head((char *)payload + at, tensor->shape, tensor->rank, tensor->offset,
                         tensor->len);
    return RINGD_OK;
}

int rd_tensor_read(const struct rd_type *type, const void *payload, size_t len, size_t at,
                   struct rd_tensor *tensor, struct rd_error *err)
{
    uint32_t words[2 + RD_MAX_RANK];
    char text[RD_SHAPE_TEXT];
    uint64_t elements;

    memcpy(words, (const char *)payload + at, type->size);
    *tensor = (struct rd_tensor){type->rank, .offset = words[1] ? words[0] : 0, .len = words[1]};
    for (unsigned i = 0; i < type->rank; i++)
        tensor->shape[i] = words[2 + i];
    if (rd_tensor_check_shape(type, tensor->shape, tensor->rank, &elements, err))
        return err->status;
    if (elements != tensor->len)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD, "%" PRIu32 " elements do not make shape %s",
                       tensor->len, rd_shape_text(text, tensor->shape, (int)tensor->rank));
    if (tensor->offset % RD_TENSOR_ALIGN != 0)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "offset %" PRIu32 " is not a multiple of %u, as a tensor's must be",
                       tensor->offset, RD_TENSOR_ALIGN);
    if (tensor->offset + elements * type->element->size > len)
        return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                       "%" PRIu32 " elements at offset %" PRIu32
                       " run past the payload's %zu bytes",
                       tensor->len, tensor->offset, len);
    return RINGD_OK;
}

const char *rd_tensor_label(const struct rd_type *type, const void *payload,
                            const struct rd_tensor *tensor, uint32_t index)
{
    uint64_t number;

    memcpy(&number, (const char *)payload + tensor->offset + index * sizeof number, sizeof number);
    return json_object_get_string(json_object_array_get_idx(type->labels, number));
}

struct rd_axis_site rd_first_axis(const struct rd_span_site *sites,
                                  const struct rd_span_site *tensor, unsigned axis)
{
    const char *name = tensor->type->axes[axis].name;

    for (const struct rd_span_site *site = sites; name && site <= tensor; site++)
        for (unsigned i = 0; i < site->type->rank; i++)
            if (site->type->axes[i].name && strcmp(site->type->axes[i].name, name) == 0)
                return (struct rd_axis_site){site, i, rd_axis_offset(site, i)};
    return (struct rd_axis_site){tensor, axis, rd_axis_offset(tensor, axis)};
}

static uint32_t word_at(const void *packed, uint32_t offset)
{
    uint32_t word;

    memcpy(&word, (const char *)packed + offset, sizeof word);
    return word;
}

int rd_tensor_check_axes(const struct rd_type *owner, const void *packed, struct rd_error *err)
{
    struct rd_span_site sites[RD_MAX_SPANS];

    if (!owner->has_tensors)
        return RINGD_OK;
    rd_type_spans(owner, sites);
    for (const struct rd_span_site *site = sites; site < sites + owner->span_count; site++) {
        for (unsigned axis = 0; axis < site->type->rank; axis++) {
            struct rd_axis_site first = rd_first_axis(sites, site, axis);
            uint32_t size = word_at(packed, rd_axis_offset(site, axis));

            if (size != word_at(packed, first.offset))
                return rd_fail(err, RINGD_E_BAD_PAYLOAD,
                               "field '%s': axis '%s' is %" PRIu32 ", but in '%s' it is %" PRIu32,
                               site->name, site->type->axes[axis].name, size, first.tensor->name,
                               word_at(packed, first.offset));
        }
    }
    return RINGD_OK;
}
