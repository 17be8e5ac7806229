/* Makes nodes and strings. A tree's root owns them all, and they are freed together. */
#include "daemon/yaml/yaml.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/base/must.h"

struct block {
    struct block *next;
    max_align_t bytes[];
};

/* The root comes first, so that the rest is found from it. */
struct document {
    struct rd_yaml root;
    struct block *blocks;
};

struct rd_yaml *rd_yaml_new(void)
{
    struct document *document = rd_must(calloc(1, sizeof *document));
    return &document->root;
}

void rd_yaml_free(struct rd_yaml *root)
{
    struct document *document = (struct document *)root;
    if (!document)
        return;
    for (struct block *block = document->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(document);
}

void *rd_yaml_allocate(struct rd_yaml *owner, size_t size)
{
    struct document *document = (struct document *)owner;
    struct block *block = rd_must(calloc(1, sizeof *block + size));
    block->next = document->blocks;
    document->blocks = block;
    return block->bytes;
}

char *rd_yaml_format(struct rd_yaml *owner, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = rd_yaml_allocate(owner, size);
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

struct rd_yaml *rd_yaml_like(struct rd_yaml *owner, const struct rd_yaml *node)
{
    struct rd_yaml *copy = rd_yaml_allocate(owner, sizeof *copy);
    *copy = *node;
    copy->count = 0;
    copy->items = NULL;
    return copy;
}

void rd_yaml_append(struct rd_yaml *owner, struct rd_yaml *parent, struct rd_yaml *item)
{
    size_t count = parent->count;
    if ((count & (count - 1)) == 0) {
        struct rd_yaml **items = rd_yaml_allocate(owner, (count ? 2 * count : 1) * sizeof(void *));
        for (size_t i = 0; i < count; i++)
            items[i] = parent->items[i];
        parent->items = items;
    }
    parent->items[parent->count++] = item;
}

struct rd_yaml *rd_yaml_argument(struct rd_yaml *owner, const char *option, const char *key,
                                 const char *text)
{
    return rd_yaml_like(owner, &(struct rd_yaml){.kind = RD_YAML_SCALAR,
                                                 .file = option,
                                                 .key = rd_yaml_format(owner, "%s", key),
                                                 .text = rd_yaml_format(owner, "%s", text)});
}
