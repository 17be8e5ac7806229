/*
 * Whether kernels that name each other agree: that each route's target is there, takes messages
 * from kernels, and has the same types. A refusal names both kernels. The loop's thread only.
 */
#ifndef RD_BROKER_REGISTRY_ROUTE_CHECK_H
#define RD_BROKER_REGISTRY_ROUTE_CHECK_H

#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/store.h"
#include "daemon/broker/registry/version.h"

/* Kernels that are, or would be, loaded at once. */
struct rd_kernel_set {
    unsigned count;
    const struct rd_version *member[RD_MAX_KERNELS + 1];
    struct rd_name_entry entries[RD_MAX_KERNELS + 1]; /* one for each member */
    struct rd_name_index by_id;
};

/* Starts zeroed but for the first three. */
struct rd_route_checker {
    struct rd_engine_proxy *engine;
    struct rd_registry *registry;
    struct rd_kernel_store *store;

    struct rd_version *proposed[RD_MAX_KERNELS];
    unsigned proposed_count;
    struct rd_kernel_set kernel_set; /* of the check that is under way */
    struct rd_command loads_done;
};

/* For one change by itself: a kernel that is to join the loaded ones or replace one, or to go. */
int rd_routes_check_load(struct rd_route_checker *checker, const struct rd_version *version,
                         struct rd_error *err);
int rd_routes_check_unload(struct rd_route_checker *checker, const struct rd_version *version,
                           struct rd_error *err);

/*
 * Kernels that load together may come in any order, so they are checked as a whole. Propose each,
 * then check them with the stored kernels that are loaded, or withdraw them.
 */
void rd_routes_propose(struct rd_route_checker *checker, struct rd_version *version);
int rd_routes_check_proposed(struct rd_route_checker *checker, struct rd_error *err);
void rd_routes_withdraw(struct rd_route_checker *checker);

/*
 * Once such kernels have loaded, or failed to: lets those run that were waiting for their targets.
 * Fails for a configured kernel whose routes are wrong, and only logs that of a stored one.
 */
int rd_routes_settle(struct rd_route_checker *checker, struct rd_error *err);

#endif
