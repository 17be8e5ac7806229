/* Memory for one request, freed all at once. One thread at a time. */
#include "daemon/broker/net/api/scratch.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct rd_scratch_block {
    struct rd_scratch_block *next;
    alignas(max_align_t) char room[];
};

void *rd_scratch_alloc(struct rd_scratch *scratch, size_t count, size_t size)
{
    struct rd_scratch_block *block;
    size_t bytes;

    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = roundup(bytes, alignof(max_align_t));
    if (bytes <= sizeof scratch->room - scratch->inline_bytes) {
        scratch->inline_bytes += bytes;
        return scratch->room + scratch->inline_bytes - bytes;
    }
    bytes += sizeof *block;
    if ((scratch->limit && scratch->heap_bytes + bytes > scratch->limit) ||
        !(block = calloc(1, bytes)))
        return NULL;
    scratch->heap_bytes += bytes;
    block->next = scratch->blocks;
    scratch->blocks = block;
    return block->room;
}

char *rd_scratch_text(struct rd_scratch *scratch, const char *text, size_t len)
{
    char *copy = rd_scratch_alloc(scratch, len + 1, 1);

    return copy ? memcpy(copy, text, len) : NULL;
}

void rd_scratch_free(struct rd_scratch *scratch)
{
    for (struct rd_scratch_block *block; (block = scratch->blocks); free(block))
        scratch->blocks = block->next;
}
