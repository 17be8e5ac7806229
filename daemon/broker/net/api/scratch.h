/*
 * Memory for one request, freed all at once. A small request takes none from the heap. Unlike an
 * arena it can fail, as callers choose the sizes. One thread at a time.
 */
#ifndef RD_BROKER_NET_API_SCRATCH_H
#define RD_BROKER_NET_API_SCRATCH_H

#include <stdalign.h>
#include <stddef.h>

#include "proto/base/error.h"

/* Starts zeroed. */
struct rd_scratch {
    size_t limit; /* on what it takes from the heap; 0 for none */
    size_t heap_bytes, inline_bytes;
    struct rd_scratch_block *blocks;
    alignas(max_align_t) char room[1536];
};

/* Zeroed memory, or NULL. */
void *rd_scratch_alloc(struct rd_scratch *scratch, size_t count, size_t size);

/* A copy with a NUL after it, or NULL. */
char *rd_scratch_text(struct rd_scratch *scratch, const char *text, size_t len);

void rd_scratch_free(struct rd_scratch *scratch);

static inline int rd_fail_memory(struct rd_error *err)
{
    rd_fail(err, RINGD_E_SYSTEM, "the daemon is out of memory");
    return RINGD_E_SYSTEM;
}

#endif
