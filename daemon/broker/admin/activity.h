/* The admin's `activity`: what `ringctl top` and `doctor` show. The loop's thread only. */
#ifndef RD_BROKER_ADMIN_ACTIVITY_H
#define RD_BROKER_ADMIN_ACTIVITY_H

#include "daemon/broker/admin/admin.h"
#include "daemon/broker/base/completion.h"

/* Answers soon, whatever the engine is doing. */
void rd_activity_ask(struct rd_admin *admin, struct rd_completion *completion);

#endif
