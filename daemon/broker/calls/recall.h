/*
 * The receipts (daemon/abi/receipt.h) that an earlier daemon left, by which a resend of one of its
 * writes is known. They are read before any call is taken, and then any thread may look them up.
 */
#ifndef RD_BROKER_CALLS_RECALL_H
#define RD_BROKER_CALLS_RECALL_H

#include "daemon/abi/receipt.h"
#include "proto/base/buffer.h"

/* All zeros is none. */
struct rd_recall {
    struct rd_buffer receipts;
    struct rd_buffer index; /* pointers to the last of each request, sorted */
};

/* Takes those within `window_ms` of the newest. What cannot be read is logged. */
void rd_recall_load(struct rd_recall *recall, const char *state_dir, uint64_t window_ms);
void rd_recall_free(struct rd_recall *recall);

/* That of the same user, client and id, or NULL. */
const struct rd_receipt *rd_recall_find(const struct rd_recall *recall,
                                        const struct rd_receipt_tag *tag);

#endif
