/*
 * Files that appear whole or not at all: written beside their place, then renamed into it. If the
 * program ends before that, by die() or by a signal, they are removed.
 */
#ifndef RD_ATOMIC_FILE_H
#define RD_ATOMIC_FILE_H

#include "proto/base/error.h"

struct atomic_file;

/* NULL on failure. `path` must outlive the file. */
struct atomic_file *atomic_file_open(const char *path, struct rd_error *err);

int atomic_file_fd(const struct atomic_file *file);

/* Renames every open file, once all of them are on the disk. That is the end of their use. */
int atomic_files_commit(struct rd_error *err);

#endif
