/*
 * Whether state that was kept under one manifest may go on under another. Each check fails with
 * RINGD_E_HAS_STATE, and says what differs. Any thread.
 */
#ifndef RD_FIT_H
#define RD_FIT_H

#include "daemon/storage/snapshot_format.h"

/* The index of the state of that name, or -1. */
int rd_find_state(const struct rd_kernel_plan *plan, const char *name);

/* Whether the memory of one serves the other as it is. */
bool rd_same_state(const struct rd_state_plan *a, const struct rd_state_plan *b);
bool rd_same_states(const struct rd_kernel_plan *a, const struct rd_kernel_plan *b);

/* All that the old states can have saved must have a place in the new states of their names. */
int rd_check_fit(const struct rd_kernel_plan *was, const struct rd_kernel_plan *now,
                 struct rd_error *err);

/* No parameter may have another value only because what gave the old one is left out. */
int rd_check_no_omission(const struct rd_param_records *was, const struct rd_param_records *now,
                         struct rd_error *err);

bool rd_same_params(const struct rd_param_records *a, const struct rd_param_records *b);

/*
 * The layout to read a snapshot into: that of `plan` for each state that it saves in the same way,
 * and the snapshot's own for the others.
 */
void rd_plan_of_snapshot(struct rd_kernel_plan *stored, const struct rd_snapshot_head *head,
                         const struct rd_kernel_plan *plan);

/* rd_check_fit() for a snapshot's states. */
int rd_snapshot_check_fit(const char *path, const struct rd_snapshot_head *head,
                          const struct rd_kernel_plan *plan, struct rd_error *err);

#endif
