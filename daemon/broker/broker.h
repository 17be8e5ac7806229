/* The daemon from start to exit. For the main thread, which becomes the loop's; once a process. */
#ifndef RD_BROKER_H
#define RD_BROKER_H

#include "daemon/broker/config.h"

/* Serves until SIGTERM or SIGINT, or a failure, which it logs. Returns the exit status. */
int rd_broker_serve(const struct rd_flags *flags, struct rd_config *config);

/* Logs whatever in the directories, manifests or snapshots would spoil a start. The same return. */
int rd_broker_check(const struct rd_config *config);

#endif
