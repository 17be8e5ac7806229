/* Streams a .npy file as little-endian, C-order values of a wanted type, in bounded memory. */
#ifndef RD_NPY_H
#define RD_NPY_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/base/error.h"

struct rd_npy;

/*
 * Opens a file that must have exactly this shape, to be read as `scalar` ("bool", "i8" to "u64",
 * "f16" to "f64"). Gives NULL on failure. Errors start with the path, and are
 * RINGD_E_BAD_MANIFEST where the file is at fault. With `rows`, the file may have fewer along its
 * first axis, and *rows says how many. The path may also name a tensor; see safetensors.h.
 */
struct rd_npy *rd_npy_open(const char *path, const char *scalar, const uint64_t *shape,
                           unsigned rank, uint64_t *rows, struct rd_error *err);

/*
 * Has rd_npy_read() refuse a row, along the first axis, whose largest finite magnitude is neither 0
 * nor from range[0] to range[1]. Two zeros set no limit.
 */
void rd_npy_limit_rows(struct rd_npy *npy, const double range[2]);

/*
 * Fills `out` with as many whole values as fit, which must be at least one. Returns their bytes, 0
 * at the end, or a negative status. Floats are rounded to the nearest; a value that the wanted
 * type cannot hold is an error naming its index.
 */
ssize_t rd_npy_read(struct rd_npy *npy, void *out, size_t size, struct rd_error *err);

/* NULL is allowed. */
void rd_npy_close(struct rd_npy *npy);

#endif
