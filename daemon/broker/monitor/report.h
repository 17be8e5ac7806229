/* What the daemon says of itself: the answers to ping, list and status. The loop's thread only. */
#ifndef RD_REPORT_H
#define RD_REPORT_H

#include <time.h>

#include "daemon/broker/asker.h"
#include "daemon/broker/kernels/kernels.h"

/* Uptime counts from here. */
void rd_report_start(void);
time_t rd_report_start_time(void);

/* What to call the kernel's state, given the engine's word: one of these, which end with NULL. */
const char *rd_report_state(const struct rd_kernel *kernel, enum rd_kernel_state state);
extern const char *const rd_state_names[];

/* Each is the caller's to put. */
json_object *rd_report_identity(void);
json_object *rd_report_kernels(void);
json_object *rd_report_daemon(void); /* the status, but for the kernels */

/* Asks the engine about each kernel, so it waits while there is none. */
void rd_report_status(struct rd_asker *asker);

#endif
