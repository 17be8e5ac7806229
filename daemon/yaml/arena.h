/* Allocations that are freed together. Running out of memory ends the program. */
#ifndef RD_ARENA_H
#define RD_ARENA_H

#include <stdarg.h>
#include <stddef.h>

/* All zeros is an empty one. */
struct rd_arena {
    struct rd_arena_entry *last;
};

/* Takes over what malloc gave, or NULL, and returns it. */
void *rd_arena_keep(struct rd_arena *arena, void *allocated);

void *rd_arena_allocate(struct rd_arena *arena, size_t size); /* zeroed */
char *rd_format(struct rd_arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
char *rd_vformat(struct rd_arena *arena, const char *format, va_list args)
    __attribute__((format(printf, 2, 0)));

void rd_arena_free(struct rd_arena *arena);

#endif
