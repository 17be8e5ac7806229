/* What a .npy file says about itself. */
#ifndef RD_NPY_HEADER_H
#define RD_NPY_HEADER_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/schema/types.h"

#define RD_NPY_MAX_RANK 64 /* NumPy's own limit */
#define RD_NPY_TUPLE_BYTES 160

struct rd_npy_header {
    const struct rd_type *scalar;
    char *fields; /* or the `descr` of records, without spaces if it was read; free() it */
    bool big_endian;
    bool is_bfloat16; /* the file has only the upper half of each f32 */
    bool fortran_order;
    unsigned rank;
    uint64_t shape[RD_NPY_MAX_RANK];
    uint64_t data_at, file_bytes;
};

/* Returns the open descriptor of a regular file, or a status. */
int rd_npy_open_regular(const char *path, uint64_t *bytes, struct rd_error *err);

/* Reads the header, of format 1, 2 or 3. Returns the open descriptor, or a status. */
int rd_npy_open_file(const char *path, struct rd_npy_header *header, struct rd_error *err);

/* If it is `growable`, the file may have fewer along the first axis. */
int rd_npy_check_shape(const struct rd_npy_header *file, const uint64_t *shape, unsigned rank,
                       bool growable, struct rd_error *err);

/* The file must hold just what its shape says: `count` elements of `size` bytes. */
int rd_npy_check_size(const struct rd_npy_header *file, uint32_t size, uint64_t *count,
                      struct rd_error *err);

/* Appends the header that NumPy would for a little-endian array in C order. */
int rd_npy_header_write(struct rd_buffer *out, const struct rd_npy_header *header,
                        struct rd_error *err);

/* NumPy's "f4" is our f32, and so on. NULL if we have no such type. */
const struct rd_type *rd_npy_scalar_of(const char *code);

/* The other way, with the byte order and in quotes: '<f4'. */
struct rd_npy_code {
    char text[16];
} rd_npy_code_of(const struct rd_type *scalar);

/* "2, 3", in `text`. */
const char *rd_npy_tuple(char text[RD_NPY_TUPLE_BYTES], const uint64_t *numbers, unsigned count);

/* Reads exactly `len` bytes at `offset`; a file that ends first is named as cut short. */
int rd_npy_pread(int fd, void *out, size_t len, uint64_t offset, struct rd_error *err);

#endif
