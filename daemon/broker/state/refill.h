/* Has a loaded kernel take the files of its states that have changed. The loop's thread only. */
#ifndef RD_REFILL_H
#define RD_REFILL_H

#include "daemon/broker/asker.h"

/* Answers once what was taken is in a snapshot. A kernel that has gone meanwhile is no failure. */
void rd_refill(const char *id, struct rd_asker *asker);

#endif
