/* Allocations that are freed together, as a list. */
#include "daemon/yaml/arena.h"

#include <stdio.h>

#include "proto/base/must.h"

struct rd_arena_entry {
    struct rd_arena_entry *previous;
    void *allocated;
};

void *rd_arena_keep(struct rd_arena *arena, void *allocated)
{
    if (allocated) {
        struct rd_arena_entry *entry = rd_must(malloc(sizeof *entry));
        *entry = (struct rd_arena_entry){arena->last, allocated};
        arena->last = entry;
    }
    return allocated;
}

void *rd_arena_allocate(struct rd_arena *arena, size_t size)
{
    return rd_arena_keep(arena, rd_must(calloc(1, size ? size : 1)));
}

char *rd_vformat(struct rd_arena *arena, const char *format, va_list args)
{
    char *text;
    return rd_arena_keep(arena, rd_must(vasprintf(&text, format, args) < 0 ? NULL : text));
}

char *rd_format(struct rd_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = rd_vformat(arena, format, args);
    va_end(args);
    return text;
}

void rd_arena_free(struct rd_arena *arena)
{
    for (struct rd_arena_entry *entry; (entry = arena->last); free(entry)) {
        arena->last = entry->previous;
        free(entry->allocated);
    }
}
