/*
 * Who keeps faulting: each kernel's count of faults, its callers' counts, and which of them are
 * refused for it. The loop's thread only, but for rd_quarantine_check.
 */
#ifndef RD_QUARANTINE_H
#define RD_QUARANTINE_H

#include <json-c/json.h>

#include "daemon/broker/guard/identity.h"
#include "proto/base/error.h"

struct rd_kernel;
struct rd_yaml;

/* The configuration's `quarantine`. docs/faults.md says what each means. */
struct rd_quarantine_rules {
    uint32_t caller_faults, kernel_faults; /* 0: never */
    uint32_t forget_ms;
    uint32_t probation_ms;
};

/* `section` may be NULL. */
int rd_quarantine_read(const struct rd_yaml *section, struct rd_quarantine_rules *rules,
                       struct rd_error *err);

/* They count from the next fault on. */
void rd_quarantine_set_rules(const struct rd_quarantine_rules *rules);
const struct rd_quarantine_rules *rd_quarantine_rules(void);

/*
 * Between two engines. Counts a fault against the kernel, and against `caller` unless that is NULL.
 * Returns whether either is quarantined by it; a kernel that is counts as paused.
 */
bool rd_quarantine_strike(struct rd_kernel *kernel, const struct rd_identity *caller);

/* Any thread. RINGD_E_QUARANTINED if the kernel is, or this caller of it. `caller` may be NULL. */
int rd_quarantine_check(const char *kernel, const struct rd_identity *caller, struct rd_error *err);

/* Once the engine has resumed, replaced or unloaded the kernel: all start afresh. */
void rd_quarantine_lift(struct rd_kernel *kernel);

/* How many of the kernel's callers are quarantined. */
unsigned rd_quarantined_callers(const struct rd_kernel *kernel);

/* Adds to the kernel's entry in the status, whose `state` and `reason` it may replace. */
void rd_quarantine_report(const struct rd_kernel *kernel, json_object *entry);

#endif
