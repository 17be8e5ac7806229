/*
 * Finds what is wrong with the stored snapshots before a start does. It changes nothing. The loop's
 * thread only.
 */
#ifndef RD_BROKER_MANAGE_VERIFY_H
#define RD_BROKER_MANAGE_VERIFY_H

#include "daemon/abi/engine_protocol.h"
#include "daemon/broker/registry/store.h"

/* Reads every snapshot to its end, and logs each that is bad. Returns whether none is. */
bool rd_verify_snapshots(struct rd_kernel_store *store);

/*
 * Fails if the snapshot that the kernel would start from is of other states. Reads only its head.
 */
int rd_verify_snapshot_fit(struct rd_kernel_store *store, const struct rd_kernel_plan *plan,
                           struct rd_error *err);

#endif
