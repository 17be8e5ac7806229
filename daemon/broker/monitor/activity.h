/* The admin's `activity`: the counts behind `ringctl top`, and the daemon's health. Loop only. */
#ifndef RD_ACTIVITY_H
#define RD_ACTIVITY_H

#include "daemon/broker/asker.h"

/* Answers soon, whatever the engine is doing. */
void rd_activity_ask(struct rd_asker *asker);

#endif
