/* What the two halves of packing share: pack.c walks Python's values, and numbers.c its buffers. */
#ifndef RD_PACKER_H
#define RD_PACKER_H

#include "client/python/native/form.h"

#include "proto/base/field_path.h"

struct rd_packer {
    struct rd_buffer *out; /* moves as it grows, so places in it are offsets */
    size_t limit;
    const char *title;
};

/* What is being filled in, and what to call it. */
struct rd_pack_target {
    const struct rd_form *form;
    size_t at;
    const struct rd_field_path *path;
};

/* Raises the status's exception, blaming the field. Returns false. */
bool rd_pack_refuse(const struct rd_packer *packer, const struct rd_field_path *path, int status,
                    const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Sets *at to zeroed room for a sequence of `count` elements, if its type allows that many. */
bool rd_pack_room(const struct rd_packer *packer, const struct rd_pack_target *target, size_t count,
                  size_t *at);

/* The type of a buffer's items, or NULL unless they are numbers that a message could hold. */
const struct rd_type *rd_buffer_item_type(const Py_buffer *view);

/* Fills a sequence made only of numbers from a buffer of `item`s, of any shape and strides. */
bool rd_pack_numbers(const struct rd_packer *packer, const struct rd_pack_target *target,
                     const Py_buffer *view, const struct rd_type *item);

/* The same for a tensor, which takes the buffer's shape. */
bool rd_pack_tensor(const struct rd_packer *packer, const struct rd_pack_target *target,
                    const Py_buffer *view, const struct rd_type *item);

#endif
