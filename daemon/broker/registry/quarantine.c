/*
 * Who keeps faulting, and is refused for it. The loop's thread only, but for rd_quarantine_check.
 */
#include "daemon/broker/registry/quarantine.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/base/pidfd.h"
#include "daemon/broker/registry/registry.h"
#include "proto/base/clock.h"

/* Of one kernel. Past that, the one that faulted longest ago is forgotten. */
#define MAX_CALLERS 64

#define REMEDY "`ringctl resume %s` or a new load lifts that"

struct record {
    uint32_t faults; /* with no pause of forget_ms between them */
    uint64_t last_ns;
    bool quarantined;
    struct rd_pidfd process; /* of a local caller that is */
    char name[RD_IDENTITY_TEXT];
};

struct rd_fault_history {
    struct rd_name_entry by_id;
    struct record kernel;
    unsigned count;
    struct record callers[MAX_CALLERS];
};

/* A name that a new connection keeps. A whole user is too much to refuse for one process's bug. */
static const char *name_of(const struct rd_identity *caller, char name[RD_IDENTITY_TEXT])
{
    return rd_identity_is_local(caller) ? rd_identity_text(caller, name)
                                        : rd_identity_user(caller, name);
}

static struct record *find_caller(struct rd_fault_history *history, const char *name, pid_t pid)
{
    for (unsigned i = 0; i < history->count; i++)
        if (strcmp(history->callers[i].name, name) == 0 &&
            !rd_pid_is_reused(&history->callers[i].process, pid))
            return &history->callers[i];
    return NULL;
}

static struct record *add_caller(struct rd_quarantine_table *quarantine,
                                 struct rd_fault_history *history, const char *name)
{
    struct record *record = history->callers;

    if (history->count < MAX_CALLERS)
        record += history->count++;
    else
        for (unsigned i = 1; i < MAX_CALLERS; i++)
            if (history->callers[i].last_ns < record->last_ns)
                record = &history->callers[i];
    quarantine->count -= record->quarantined;
    rd_pidfd_close(&record->process);
    *record = (struct record){0};
    snprintf(record->name, sizeof record->name, "%s", name);
    return record;
}

/* Returns whether this is the fault that quarantines it. */
static bool count_fault(struct rd_quarantine_table *quarantine, struct record *record,
                        uint32_t most)
{
    uint64_t now = rd_now_ns();

    if (now - record->last_ns > quarantine->rules.forget_ms * RD_MS)
        record->faults = 0;
    record->last_ns = now;
    record->faults++;
    if (record->quarantined || !most || record->faults < most)
        return false;
    record->quarantined = true;
    quarantine->count++;
    return true;
}

bool rd_quarantine_add_fault(struct rd_quarantine_table *quarantine,
                             struct rd_loaded_kernel *kernel, const struct rd_identity *caller)
{
    struct rd_fault_history *history = quarantine->histories[kernel->index];
    const char *id = kernel->version->plan.id;
    struct record *record = NULL;
    char name[RD_IDENTITY_TEXT];
    bool quarantines_caller, quarantines_kernel;

    if (!history && !(history = calloc(1, sizeof *history)))
        return false;
    pthread_mutex_lock(&quarantine->lock);
    quarantine->histories[kernel->index] = history;
    if (!*history->kernel.name) {
        snprintf(history->kernel.name, sizeof history->kernel.name, "%s", id);
        rd_name_index_add(&quarantine->by_id, &history->by_id, history->kernel.name);
    }
    if (caller && !(record = find_caller(history, name_of(caller, name), caller->pid)))
        record = add_caller(quarantine, history, name);
    quarantines_caller = record && count_fault(quarantine, record, quarantine->rules.caller_faults);
    if (quarantines_caller && rd_identity_is_local(caller))
        record->process = rd_pidfd_open(caller->pid);
    quarantines_kernel = count_fault(quarantine, &history->kernel, quarantine->rules.kernel_faults);
    pthread_mutex_unlock(&quarantine->lock);

    if (record)
        rd_log_as(RD_LOG_WARNING, id, "%s: the fault came from a request of %s", id, name);
    else
        rd_log_as(RD_LOG_WARNING, id, "%s: the fault came from this kernel", id);
    if (quarantines_caller)
        rd_log_as(RD_LOG_WARNING, id, "%s: quarantined %s after %u faults; " REMEDY, id, name,
                  record->faults, id);
    if (quarantines_kernel) {
        kernel->holds |= RD_HOLD_QUARANTINE;
        rd_log_as(RD_LOG_KERNEL_HELD, id, "quarantined %s after %u faults; " REMEDY, id,
                  history->kernel.faults, id);
    }
    return quarantines_caller || quarantines_kernel;
}

static int check_history(struct rd_fault_history *history, const struct rd_identity *caller,
                         struct rd_error *err)
{
    const char *id = history->kernel.name;
    char name[RD_IDENTITY_TEXT];
    const struct record *record =
        caller ? find_caller(history, name_of(caller, name), caller->pid) : NULL;

    if (history->kernel.quarantined)
        return rd_fail(err, RINGD_E_QUARANTINED, "'%s' is quarantined after %u faults; " REMEDY, id,
                       history->kernel.faults, id);
    if (record && record->quarantined)
        return rd_fail(err, RINGD_E_QUARANTINED,
                       "%s is quarantined after its requests made '%s' fault %u times; " REMEDY,
                       name, id, record->faults, id);
    return 0;
}

int rd_quarantine_check(struct rd_quarantine_table *quarantine, const char *kernel,
                        const struct rd_identity *caller, struct rd_error *err)
{
    struct rd_name_entry *entry;

    if (!quarantine->count)
        return 0;
    RD_LOCK_SCOPE(&quarantine->lock);
    entry = rd_name_index_find(&quarantine->by_id, kernel);
    return entry ? check_history(RD_OWNER(entry, struct rd_fault_history, by_id), caller, err) : 0;
}

unsigned rd_quarantined_callers(struct rd_quarantine_table *quarantine,
                                const struct rd_loaded_kernel *kernel)
{
    const struct rd_fault_history *history = quarantine->histories[kernel->index];
    unsigned count = 0;

    for (unsigned i = 0; history && i < history->count; i++)
        count += history->callers[i].quarantined;
    return count;
}

void rd_quarantine_lift(struct rd_quarantine_table *quarantine,
                        const struct rd_loaded_kernel *kernel)
{
    struct rd_fault_history *history = quarantine->histories[kernel->index];

    pthread_mutex_lock(&quarantine->lock);
    quarantine->count -=
        rd_quarantined_callers(quarantine, kernel) + (history && history->kernel.quarantined);
    quarantine->histories[kernel->index] = NULL;
    if (history)
        rd_name_index_remove(&quarantine->by_id, &history->by_id);
    pthread_mutex_unlock(&quarantine->lock);
    for (unsigned i = 0; history && i < history->count; i++)
        rd_pidfd_close(&history->callers[i].process);
    free(history);
}

void rd_quarantine_report(struct rd_quarantine_table *quarantine,
                          const struct rd_loaded_kernel *kernel, json_object *entry)
{
    const struct rd_fault_history *history = quarantine->histories[kernel->index];
    json_object *callers = json_object_new_array();

    if (kernel->holds & RD_HOLD_QUARANTINE) {
        rd_json_set_string(entry, "state", "quarantined");
        rd_json_set_string(entry, "reason", "it kept faulting");
    }
    for (unsigned i = 0; history && i < history->count; i++)
        if (history->callers[i].quarantined)
            json_object_array_add(callers, json_object_new_string(history->callers[i].name));
    rd_json_set_u64(entry, "faults", history ? history->kernel.faults : 0);
    json_object_object_add(entry, "quarantined_callers", callers);
    rd_json_set_bool(entry, "interrupted_write", kernel->interrupted_write);
}
