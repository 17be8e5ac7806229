/* Files that appear whole or not at all: written beside their place, then renamed into it. */
#ifndef RD_ATOMIC_FILE_H
#define RD_ATOMIC_FILE_H

#include <stddef.h>

#include "proto/base/error.h"

struct atomic_file;

/* NULL on failure. `path` must outlive the file. A signal that ends the program removes it. */
struct atomic_file *atomic_file_open(const char *path, struct rd_error *err);

int atomic_file_write(struct atomic_file *file, const void *data, size_t len, struct rd_error *err);

/* Renames every open file, once all of them are on the disk. */
int atomic_files_commit(struct rd_error *err);

/* Frees every file, and removes those that were not committed. */
void atomic_files_close(void);

#endif
