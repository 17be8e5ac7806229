/*
 * Backups. One is a state directory with no journal: the stored kernels, one snapshot of each
 * kernel, and the receipts. Any thread.
 */
#ifndef RD_BACKUP_H
#define RD_BACKUP_H

#include <stdint.h>

#include "proto/base/error.h"

struct rd_backup_summary {
    unsigned stored_kernels, snapshots;
    uint64_t bytes;
};

/* Makes the directory `backup`, whole or not at all. A daemon may be using `state_dir`. */
int rd_write_backup(const char *state_dir, const char *backup, struct rd_backup_summary *summary,
                    struct rd_error *err);

/* Into a state directory that the caller has locked, and that must hold no state. */
int rd_restore_backup(const char *backup, const char *state_dir, struct rd_backup_summary *summary,
                      struct rd_error *err);

#endif
