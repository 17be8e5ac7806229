/*
 * Takes the events that do not start on the device, such as clients', to the kernels that subscribe
 * to them. Each subscription is fed through a lane of its own. The loop's thread only.
 */
#ifndef RD_FEEDS_H
#define RD_FEEDS_H

#include "daemon/broker/kernels/version.h"

/* A kernel has gone from one version to another. Either may be NULL. */
void rd_feeds_change(const struct rd_version *before, const struct rd_version *next);

#endif
