/* Strings, lists of them and whole files. Running out of memory ends the program. */
#ifndef RD_SUPPORT_H
#define RD_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "proto/base/error.h"
#include "proto/base/must.h"
#include "proto/base/text.h"

/* Bytes from malloc, with a NUL after them. */
struct rd_text {
    char *data;
    size_t len;
};

/* All zeros is empty. `items` ends with NULL, as exec wants. */
struct rd_strings {
    char **items;
    size_t count;
};

char *rd_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* What is written to the stream is in `text` once it is closed. */
FILE *rd_text_open(struct rd_text *text);

/* The folder of an absolute path, to be freed. */
char *rd_folder_of(const char *path);

/* A copy of `text` without any `part`, to be freed. `part` may be NULL. */
char *rd_without(const char *text, const char *part);

void rd_strings_add(struct rd_strings *list, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool rd_strings_has(const struct rd_strings *list, const char *text);
void rd_strings_free(struct rd_strings *list);

/* Reads to the end, and closes `fd`. False, with errno set and `text` empty, on failure. */
bool rd_read_fd(int fd, struct rd_text *text);

/* The same for a regular file. */
bool rd_read_file(const char *path, struct rd_text *text);

/* Replaces `folder`/`name` in one step, making the folders within `name`. */
int rd_write_file(const char *folder, const char *name, const void *data, size_t len,
                  struct rd_error *err);

void rd_remove_tree(const char *path);

#endif
