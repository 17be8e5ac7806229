/*
 * Whether state that was kept under one manifest may go on under another. Each check fails with
 * RINGD_E_HAS_STATE, and says what differs. Any thread.
 */
#ifndef RD_FIT_H
#define RD_FIT_H

#include "daemon/storage/snapshot_format.h"

/* The states of two full tables must have the same names, places, types and shapes. */
int rd_check_same_states(const struct rd_state_plan *was, const struct rd_state_plan *now,
                         struct rd_error *err);

/* No parameter may have another value only because what gave the old one is left out. */
int rd_check_no_omission(const struct rd_param_records *was, const struct rd_param_records *now,
                         struct rd_error *err);

bool rd_same_params(const struct rd_param_records *a, const struct rd_param_records *b);

/* The snapshot must be of the plan's states. */
int rd_snapshot_check_fit(const char *path, const struct rd_snapshot_head *head,
                          const struct rd_kernel_plan *plan, struct rd_error *err);

#endif
