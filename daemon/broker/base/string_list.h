/* Lists of strings, and comparisons of settings. Any thread. */
#ifndef RD_BROKER_BASE_STRING_LIST_H
#define RD_BROKER_BASE_STRING_LIST_H

#include <string.h>

#include "proto/base/buffer.h"

struct rd_string_array {
    size_t count;
    char **item;
};

/* The other kind of list is a buffer of strings end to end, each with its NUL. */
#define RD_EACH_STRING(each, list)                      \
    for (const char *each = (const char *)(list)->data; \
         each && each < (const char *)(list)->data + (list)->len; each += strlen(each) + 1)

static inline bool rd_strings_have(const struct rd_buffer *list, const char *string)
{
    RD_EACH_STRING (each, list)
        if (!strcmp(each, string))
            return true;
    return false;
}

static inline bool rd_strings_equal(const struct rd_buffer *a, const struct rd_buffer *b)
{
    return a->len == b->len && (!a->len || memcmp(a->data, b->data, a->len) == 0);
}

/* Either may be NULL. */
static inline bool rd_same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

#endif
