/*
 * Who keeps faulting: each kernel's count of faults, its callers' counts, and which of them are
 * refused for it. The loop's thread only, but for rd_quarantine_check.
 */
#ifndef RD_BROKER_REGISTRY_QUARANTINE_H
#define RD_BROKER_REGISTRY_QUARANTINE_H

#include <json-c/json.h>
#include <pthread.h>
#include <stdatomic.h>

#include "daemon/abi/limits.h"
#include "daemon/broker/auth/identity.h"
#include "daemon/broker/base/name_index.h"
#include "daemon/broker/base/settings.h"
#include "proto/base/error.h"

struct rd_loaded_kernel;

struct rd_quarantine_table {
    /* Guards the histories. The loop alone writes them, so it reads them freely. */
    pthread_mutex_t lock;
    struct rd_fault_history *histories[RD_MAX_KERNELS]; /* by kernel index, or NULL */
    struct rd_name_index by_id;
    atomic_uint count;                /* of quarantines; at 0, a check takes no lock */
    struct rd_quarantine_rules rules; /* a change counts from the next fault on */
};

/*
 * Between two engines. Counts a fault against the kernel, and against `caller` unless that is NULL.
 * Returns whether either is quarantined by it; a kernel that is gets RD_HOLD_QUARANTINE.
 */
bool rd_quarantine_add_fault(struct rd_quarantine_table *quarantine,
                             struct rd_loaded_kernel *kernel, const struct rd_identity *caller);

/* Any thread. RINGD_E_QUARANTINED if the kernel is, or this caller of it. `caller` may be NULL. */
int rd_quarantine_check(struct rd_quarantine_table *quarantine, const char *kernel,
                        const struct rd_identity *caller, struct rd_error *err);

/* Once the engine has resumed, replaced or unloaded the kernel: all start afresh. */
void rd_quarantine_lift(struct rd_quarantine_table *quarantine,
                        const struct rd_loaded_kernel *kernel);

/* How many of the kernel's callers are quarantined. */
unsigned rd_quarantined_callers(struct rd_quarantine_table *quarantine,
                                const struct rd_loaded_kernel *kernel);

/* Adds to the kernel's entry in the status, whose `state` and `reason` it may replace. */
void rd_quarantine_report(struct rd_quarantine_table *quarantine,
                          const struct rd_loaded_kernel *kernel, json_object *entry);

#endif
