/* Replies that arrived during a wait for something else, in order, until ringd_poll() asks. */
#ifndef RD_KEPT_H
#define RD_KEPT_H

#include <ringd/ringd.h>

#include "proto/buffer.h"

/* All zeros is empty. Each record is a ringd_reply, then its data or its error's text. */
struct rd_kept {
    struct rd_buffer records;
    size_t first; /* where the oldest begins */
};

static inline bool rd_kept_any(const struct rd_kept *kept)
{
    return kept->first != kept->records.len;
}

/* Makes sure that the next rd_kept_add() has room for an outcome, before one is taken. */
bool rd_kept_prepare(struct rd_kept *kept);

/* Copies `reply`. If there is no memory for its data, it is kept as RINGD_E_SYSTEM. */
void rd_kept_add(struct rd_kept *kept, const ringd_reply *reply);

/* The oldest, of which there must be one. Its data lasts until any other call here. */
void rd_kept_take(struct rd_kept *kept, ringd_reply *reply);

void rd_kept_free(struct rd_kept *kept);

#endif
