/* Which arrays of several dimensions may fill a flat field, such as f32[64] or f32[]. */
#ifndef RD_SHAPE_H
#define RD_SHAPE_H

#include <sys/types.h>

#include "proto/schema/types.h"

#define RD_SHAPE_TEXT 128

/* As NumPy prints it: "(64, 10)", "(3,)". */
const char *rd_shape_text(char text[RD_SHAPE_TEXT], const ssize_t *shape, int rank);

/*
 * The last axis must be one row: of `row_length` elements, or else all of a fixed array. One row
 * may also stand as a column. A span with no `row_length` takes any shape. Fails with
 * RINGD_E_BAD_PAYLOAD, giving both shapes.
 */
int rd_shape_check(const struct rd_type *flat, uint32_t row_length, const ssize_t *shape, int rank,
                   struct rd_error *err);

#endif
