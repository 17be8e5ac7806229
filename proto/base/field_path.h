/* Where the codec is within a payload. A path lives on the stack, and is text only in an error. */
#ifndef RD_FIELD_PATH_H
#define RD_FIELD_PATH_H

#include <stdint.h>

#include "proto/base/error.h"

/* NULL is the payload itself. */
struct rd_field_path {
    const struct rd_field_path *parent;
    const char *name; /* NULL for an element */
    uint32_t index;
};

/* Puts "field 'points[2].x': " in front of the error's text. Returns its status. */
int rd_field_locate(const struct rd_field_path *path, struct rd_error *err);

/* Fails with RINGD_E_BAD_PAYLOAD, naming the field. */
#define RD_FIELD_FAIL(path, err, ...) \
    (rd_fail(err, RINGD_E_BAD_PAYLOAD, __VA_ARGS__), rd_field_locate(path, err))

#endif
