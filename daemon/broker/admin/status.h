/* What the daemon says of itself: the answers to list and status. The loop's thread only. */
#ifndef RD_BROKER_ADMIN_STATUS_H
#define RD_BROKER_ADMIN_STATUS_H

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/base/completion.h"
#include "daemon/broker/registry/registry.h"

/* What to call the kernel's state, given the engine's word: one of these, which end with NULL. */
const char *rd_report_state(const struct rd_loaded_kernel *kernel, enum rd_kernel_state state);
extern const char *const rd_state_names[];

/* Each is the caller's to put. */
json_object *rd_report_kernels(struct rd_admin *admin);
json_object *rd_report_daemon(struct rd_admin *admin); /* the status, but for the kernels */

/* Asks the engine about each kernel, so it waits while there is none. */
void rd_report_status(struct rd_admin *admin, struct rd_completion *completion);

/* Where the kernel was at its last sample, as one of rd_placement_names, which ends with NULL. */
extern const char *const rd_placement_names[];
const char *rd_report_placement(const struct rd_loaded_kernel *kernel);

/* Adds that to a kernel's entry, with its evictions and the time that it has waited for room. */
void rd_report_scheduling(json_object *entry, const struct rd_loaded_kernel *kernel);

#endif
