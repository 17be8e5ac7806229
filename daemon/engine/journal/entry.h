/* Makes a kernel's entry in the journal, from what the collector and its inboxes give. */
#ifndef RD_ENGINE_ENTRY_H
#define RD_ENGINE_ENTRY_H

#include "daemon/engine/journal/journal.h"

struct rd_entry_draft {
    struct rd_kernel *kernel;
    struct rd_buffer *out;
    size_t start, begun; /* in `out`: of its head, and of its sections */
    bool changed;
};

void rd_begin_draft(struct rd_entry_draft *draft, struct rd_kernel *kernel, uint64_t commit,
                    struct rd_buffer *out);

/* For each result of the kernel's collection. */
void rd_add_collected(struct rd_entry_draft *draft, const struct rd_collection_result *result);

/*
 * Adds the waiting messages. If nothing has changed, takes the entry back and returns false.
 * `result` is NULL for a kernel that writes no state.
 */
bool rd_end_draft(struct rd_engine *engine, struct rd_entry_draft *draft,
                  const struct rd_collection_result *result);

/* Of serialised messages. Those that the disk has already need no entry. */
uint64_t rd_digest_messages(const void *data, size_t len);

#endif
