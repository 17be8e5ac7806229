/* Everything that the daemon counts, in Prometheus's text format. The loop's thread only. */
#ifndef RD_BROKER_ADMIN_METRICS_H
#define RD_BROKER_ADMIN_METRICS_H

#include "daemon/broker/admin/admin.h"

/* As of the last samples. To free(); NULL without memory. */
char *rd_metrics_text(struct rd_admin *admin);

#endif
