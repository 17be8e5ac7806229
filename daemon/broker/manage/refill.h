/* Has a loaded kernel take the files of its states that have changed. The loop's thread only. */
#ifndef RD_BROKER_MANAGE_REFILL_H
#define RD_BROKER_MANAGE_REFILL_H

#include "daemon/broker/base/completion.h"
#include "daemon/broker/manage/load.h"

/* Answers once what was taken is in a snapshot. A kernel that has gone meanwhile is no failure. */
void rd_refill(struct rd_loader *loader, const char *id, struct rd_completion *completion);

#endif
