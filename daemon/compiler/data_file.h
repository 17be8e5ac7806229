/* Files that may be too large to hold in memory, such as a model, known by a digest. */
#ifndef RD_DATA_FILE_H
#define RD_DATA_FILE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "proto/base/error.h"

#define RD_DIGEST_DIGITS 32

struct rd_data_file {
    const char *path;
    uint64_t bytes;
    char digest[RD_DIGEST_DIGITS + 1]; /* XXH3 of 128 bits, in hexadecimal */
};

/*
 * Reads up to `most` bytes, setting the file's `bytes` and `digest` from them, and writes them to
 * `copy` unless that is negative. False, with errno set, if a read or a write fails.
 */
bool rd_digest_stream(FILE *from, uint64_t most, int copy, struct rd_data_file *file);

/* The same for all of `file->path`, which must be a regular file. */
int rd_digest_file(struct rd_data_file *file, int copy, struct rd_error *err);

#endif
