/*
 * Receipts (daemon/abi/receipt.h) on the disk. They are in the journal, in entries of the reserved
 * id RD_RECEIPTS_ID, until their segments go. The newest are then kept in a file. Any thread.
 */
#ifndef RD_RECEIPTS_H
#define RD_RECEIPTS_H

#include "daemon/abi/receipt.h"
#include "daemon/storage/journal_dir.h"

#define RD_RECEIPTS_ID "ringd"
#define RD_RECEIPTS_FILE "receipts" /* within the state directory */

/* Appends those of the file and then those of the view, each in the order of their commits. */
int rd_read_receipts(const char *state_dir, const struct rd_journal_view *view,
                     struct rd_buffer *receipts, struct rd_error *err);

/* Lastingly replaces the file with the newest of these. */
int rd_write_receipts(const char *state_dir, const struct rd_buffer *receipts,
                      struct rd_error *err);

/* Before the view's segments are removed: adds its receipts to the file. */
int rd_keep_receipts(const char *state_dir, const struct rd_journal_view *view,
                     struct rd_error *err);

#define RD_EACH_RECEIPT(receipt, buffer)                                               \
    for (const struct rd_receipt *receipt = (const void *)(buffer)->data;              \
         (buffer)->len && (const uint8_t *)(receipt) < (buffer)->data + (buffer)->len; \
         (receipt) = (const void *)((const uint8_t *)(receipt) + rd_receipt_bytes(receipt)))

#endif
