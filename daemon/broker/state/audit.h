/* Finds what is wrong with the stored snapshots before a start does. It changes nothing. */
#ifndef RD_AUDIT_H
#define RD_AUDIT_H

#include "daemon/abi/engine_protocol.h"

/* Reads every snapshot to its end, and logs each that is bad. Returns whether none is. */
bool rd_audit_snapshots(void);

/* Fails if the snapshot that the kernel would start from is of other states. Reads only its head.
 */
int rd_audit_fit(const struct rd_kernel_plan *plan, struct rd_error *err);

#endif
