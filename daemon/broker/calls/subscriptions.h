/*
 * Takes the events that do not start on the device, such as clients', to the kernels that subscribe
 * to them. Each subscription has a lane of its own. The loop's thread only.
 */
#ifndef RD_BROKER_CALLS_SUBSCRIPTIONS_H
#define RD_BROKER_CALLS_SUBSCRIPTIONS_H

#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/registry/version.h"

/* Starts zeroed but for the first two. */
struct rd_kernel_subscriptions {
    struct rd_lane_table *lane_table;
    struct rd_topics *topics;

    LIST_HEAD(, rd_kernel_subscription) list;
};

/* A kernel has gone from one version to another. Either may be NULL. */
void rd_subscriptions_update(struct rd_kernel_subscriptions *subscriptions,
                             const struct rd_version *before, const struct rd_version *next);

#endif
