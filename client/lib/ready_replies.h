/* Replies that arrived during a wait for something else, in order, until ringd_poll() asks. */
#ifndef RD_READY_REPLIES_H
#define RD_READY_REPLIES_H

#include <ringd/ringd.h>

#include "proto/base/buffer.h"

/* All zeros is empty. Each record is a ringd_reply, then its data or its error's text. */
struct rd_ready_replies {
    struct rd_buffer records;
    size_t first; /* where the oldest begins */
};

static inline bool rd_ready_replies_any(const struct rd_ready_replies *ready)
{
    return ready->first != ready->records.len;
}

/* Makes sure that the next rd_ready_replies_add() has room for an outcome, before one is taken. */
bool rd_ready_replies_prepare(struct rd_ready_replies *ready);

/* Copies `reply`. If there is no memory for its data, it is kept as RINGD_E_SYSTEM. */
void rd_ready_replies_add(struct rd_ready_replies *ready, const ringd_reply *reply);

/* The oldest, of which there must be one. Its data lasts until any other call here. */
void rd_ready_replies_take(struct rd_ready_replies *ready, ringd_reply *reply);

void rd_ready_replies_free(struct rd_ready_replies *ready);

#endif
