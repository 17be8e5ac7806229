/*
 * Whether kernels that name each other agree: that each route's target is there, takes messages
 * from kernels, and has the same types. A refusal names both kernels. The loop's thread only.
 */
#ifndef RD_LINKS_H
#define RD_LINKS_H

#include "daemon/broker/kernels/version.h"

/* For one change by itself: a kernel that is to join the loaded ones or replace one, or to go. */
int rd_links_check_load(const struct rd_version *version, struct rd_error *err);
int rd_links_check_unload(const struct rd_version *version, struct rd_error *err);

/*
 * Kernels that load together may come in any order, so they are checked as a whole. Propose each,
 * then judge them with the stored kernels that are loaded, or withdraw them.
 */
void rd_links_propose(struct rd_version *version);
int rd_links_judge(struct rd_error *err);
void rd_links_withdraw(void);

/*
 * Once such kernels have loaded, or failed to: lets those run that were waiting for their targets.
 * Fails for a configured kernel whose routes are wrong, and only logs that of a stored one.
 */
int rd_links_settle(struct rd_error *err);

#endif
