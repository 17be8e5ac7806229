/* What the daemon says of itself: the answers to ping, list and status. The loop's thread only. */
#ifndef RD_REPORT_H
#define RD_REPORT_H

#include "daemon/broker/asker.h"

/* Uptime counts from here. */
void rd_report_start(void);

/* Each is the caller's to put. */
json_object *rd_report_identity(void);
json_object *rd_report_kernels(void);

/* Asks the engine about each kernel, so it waits while there is none. */
void rd_report_status(struct rd_asker *asker);

#endif
