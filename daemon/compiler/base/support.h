/* Strings, lists of them and whole files. What a function gives is in the arena that it takes. */
#ifndef RD_SUPPORT_H
#define RD_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#include "daemon/yaml/arena.h"
#include "proto/base/error.h"
#include "proto/base/must.h"
#include "proto/base/text.h"

/* Bytes, with a NUL after them. */
struct rd_text {
    char *data;
    size_t len;
};

/* Starts as zeros but for `arena`. `items` ends with NULL, as exec wants. */
struct rd_strings {
    struct rd_arena *arena;
    char **items;
    size_t count;
};

/* What is written to the stream is in `text` once it is closed, and is to be kept or freed. */
FILE *rd_text_open(struct rd_text *text);

/* The folder of an absolute path. */
char *rd_folder_of(struct rd_arena *arena, const char *path);

/* A copy of `text` without any `part`. `part` may be NULL. */
char *rd_without(struct rd_arena *arena, const char *text, const char *part);

void rd_strings_add(struct rd_strings *list, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool rd_strings_has(const struct rd_strings *list, const char *text);

/* Reads to the end, and closes `fd`. False, with errno set and `text` empty, on failure. */
bool rd_read_fd(struct rd_arena *arena, int fd, struct rd_text *text);

/* The same for a regular file. */
bool rd_read_file(struct rd_arena *arena, const char *path, struct rd_text *text);

/* Replaces `folder`/`name` in one step, making the folders within `name`. */
int rd_write_file(struct rd_arena *arena, const char *folder, const char *name, const void *data,
                  size_t len, struct rd_error *err);

void rd_remove_tree(const char *path);

#endif
