/* What a .npy file says about itself. */
#ifndef RD_NPY_HEADER_H
#define RD_NPY_HEADER_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/schema/types.h"

#define RD_NPY_MAX_RANK 64       /* NumPy's own limit */
#define RD_NPY_HEADER_BYTES 1536 /* enough for any that we write */

struct rd_npy_header {
    const struct rd_type *scalar;
    bool big_endian;
    bool fortran_order;
    unsigned rank;
    uint64_t shape[RD_NPY_MAX_RANK];
    uint64_t data_at;
};

/* Reads the header of format 1, 2 or 3 from the start of the file. */
int rd_npy_header_read(int fd, struct rd_npy_header *header, struct rd_error *err);

/* Writes the header that NumPy would for a little-endian array in C order. Returns its bytes. */
size_t rd_npy_header_write(char out[RD_NPY_HEADER_BYTES], const struct rd_npy_header *header);

/* Reads exactly `len` bytes at `offset`; a file that ends first is named as cut short. */
int rd_npy_pread(int fd, void *out, size_t len, uint64_t offset, struct rd_error *err);

#endif
