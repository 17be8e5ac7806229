/* Lists of strings, and comparisons of settings. Any thread. */
#ifndef RD_BROKER_BASE_STRING_LIST_H
#define RD_BROKER_BASE_STRING_LIST_H

#include <string.h>

#include "daemon/yaml/yaml.h"
#include "proto/base/buffer.h"

/* A list is a buffer of strings end to end, each with its NUL. */
#define RD_EACH_STRING(each, list)                      \
    for (const char *each = (const char *)(list)->data; \
         each && each < (const char *)(list)->data + (list)->len; each += strlen(each) + 1)

/* A lack of memory shows in rd_buffer_check(). */
static inline void rd_strings_append(struct rd_buffer *list, const char *string)
{
    rd_buffer_append(list, string, strlen(string) + 1);
}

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

/* Appends each string of a YAML list that passes `check`. `list` may be NULL. */
static inline int rd_strings_read(struct rd_buffer *out, const struct rd_yaml *list,
                                  int (*check)(const char *, struct rd_error *),
                                  struct rd_error *err)
{
    for (size_t i = 0; i < rd_yaml_length(list); i++) {
        const struct rd_yaml *item = rd_yaml_item(list, i);
        const char *text;

        if (rd_yaml_string(item, &text, err))
            return err->status;
        if (check(text, err))
            return rd_yaml_locate(item, err);
        rd_strings_append(out, text);
    }
    return rd_buffer_check(out, err);
}

#endif
