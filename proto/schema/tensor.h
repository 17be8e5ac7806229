/*
 * Tensors in a packed payload: every way in and out places and reads them here. Any thread.
 *
 * A tensor's *head* lies in its struct. It is a span, and then a u32 for each axis. The span's
 * length is the product of those, and its elements are in row-major order.
 */
#ifndef RD_TENSOR_H
#define RD_TENSOR_H

#include <sys/types.h>

#include "proto/schema/types.h"

#define RD_TENSOR_ALIGN 16u    /* of the elements, from the payload's start */
#define RD_MAX_AXIS (1u << 24) /* no payload has more elements */

struct rd_tensor {
    unsigned rank;
    ssize_t shape[RD_MAX_RANK];
    uint32_t offset, len; /* as in a span */
};

/* Checks a shape, which may have any rank, and sets *len. Fails with RINGD_E_BAD_PAYLOAD. */
int rd_tensor_check_shape(const struct rd_type *type, const ssize_t *shape, unsigned rank,
                          uint64_t *len, struct rd_error *err);

/* Writes a head, given a shape that has been checked. */
void rd_tensor_write_head(void *head, const ssize_t *shape, unsigned rank, uint32_t offset,
                          uint32_t len);

/*
 * Checks the tensor's shape, takes room for it after the `*used` bytes of `payload`, and writes its
 * head at `at`. The caller then fills in `tensor->len` elements at `tensor->offset`. Fails with
 * RINGD_E_BAD_PAYLOAD, or with RINGD_E_TOO_BIG if the payload would pass `limit`.
 */
int rd_tensor_place(const struct rd_type *type, struct rd_tensor *tensor, void *payload, size_t at,
                    size_t *used, size_t limit, struct rd_error *err);

/*
 * Copies the head at `at`, which must lie within the payload, and checks the copy against the type
 * and the payload's `len`. Fails with RINGD_E_BAD_PAYLOAD.
 */
int rd_tensor_read(const struct rd_type *type, const void *payload, size_t len, size_t at,
                   struct rd_tensor *tensor, struct rd_error *err);

/* The label of element `index` of a tensor that has labels, and has been read; NULL if it has none.
 */
const char *rd_tensor_label(const struct rd_type *type, const void *payload,
                            const struct rd_tensor *tensor, uint32_t index);

/* Where an axis's size lies in a struct. */
struct rd_axis_site {
    const struct rd_span_site *tensor;
    unsigned axis;
    uint32_t offset;
};

/* The first axis, among these spans of one struct, that has the same name as the given one. */
struct rd_axis_site rd_first_axis(const struct rd_span_site *sites,
                                  const struct rd_span_site *tensor, unsigned axis);

static inline uint32_t rd_axis_offset(const struct rd_span_site *tensor, unsigned axis)
{
    return tensor->offset + (2 + axis) * (uint32_t)sizeof(uint32_t);
}

/* Checks that a packed struct's axes of one name have one size. Fails with RINGD_E_BAD_PAYLOAD. */
int rd_tensor_check_axes(const struct rd_type *owner, const void *packed, struct rd_error *err);

#endif
