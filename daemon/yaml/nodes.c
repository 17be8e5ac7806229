/* Makes nodes. Those of one tree share an arena, and are freed together. */
#include "daemon/yaml/yaml.h"

#include "proto/base/must.h"

struct rd_yaml *rd_yaml_new(void)
{
    return rd_yaml_like(&(struct rd_yaml){.arena = rd_must(calloc(1, sizeof(struct rd_arena)))});
}

void rd_yaml_free(struct rd_yaml *root)
{
    struct rd_arena *arena = root ? root->arena : NULL;
    if (arena)
        rd_arena_free(arena);
    free(arena);
}

struct rd_yaml *rd_yaml_like(const struct rd_yaml *node)
{
    struct rd_yaml *copy = rd_arena_allocate(node->arena, sizeof *copy);
    *copy = *node;
    copy->count = 0;
    copy->items = NULL;
    return copy;
}

void rd_yaml_append(struct rd_yaml *parent, struct rd_yaml *item)
{
    size_t count = parent->count;
    if ((count & (count - 1)) == 0) {
        struct rd_yaml **items =
            rd_arena_allocate(parent->arena, (count ? 2 * count : 1) * sizeof(void *));
        for (size_t i = 0; i < count; i++)
            items[i] = parent->items[i];
        parent->items = items;
    }
    parent->items[parent->count++] = item;
}

struct rd_yaml *rd_yaml_argument(struct rd_arena *arena, const char *option, const char *key,
                                 const char *text)
{
    return rd_yaml_like(&(struct rd_yaml){.kind = RD_YAML_SCALAR,
                                          .arena = arena,
                                          .file = option,
                                          .key = rd_format(arena, "%s", key),
                                          .text = rd_format(arena, "%s", text)});
}
