/* Who keeps faulting, and is refused for it. The loop's thread only, but for rd_quarantine_check.
 */
#include "daemon/broker/supervision/quarantine.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/broker/guard/tether.h"
#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/log.h"
#include "daemon/yaml/yaml.h"
#include "proto/base/clock.h"
#include "proto/base/json.h"

/* Of one kernel. Past that, the one that faulted longest ago is forgotten. */
#define MAX_CALLERS 64

#define REMEDY "`ringctl resume %s` or a new load lifts that"

struct record {
    uint32_t faults; /* with no pause of forget_ms between them */
    uint64_t last_ns;
    bool quarantined;
    struct rd_tether process; /* of a local caller that is */
    char name[RD_IDENTITY_TEXT];
};

struct file {
    struct record kernel;
    unsigned count;
    struct record callers[MAX_CALLERS];
};

/* Guards the files. The loop alone writes them, so it reads them freely. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct file *files[RD_MAX_KERNELS]; /* by the kernel's index; NULL until it faults */
static atomic_uint quarantines;            /* while there are none, a check takes no lock */
static struct rd_quarantine_rules rules;

int rd_quarantine_read(const struct rd_yaml *section, struct rd_quarantine_rules *out,
                       struct rd_error *err)
{
#define KEY(key, least, most)                                                                      \
    {                                                                                              \
#key, RD_KEY_U32, offsetof(struct rd_quarantine_rules, key), .min = (least), .max = (most) \
    }
    static const struct rd_key keys[] = {
        KEY(caller_faults, 0, 1000000),
        KEY(kernel_faults, 0, 1000000),
        KEY(forget_ms, 1, 86400000),
        KEY(probation_ms, 0, 86400000),
        {0},
    };
#undef KEY

    *out = (struct rd_quarantine_rules){
        .caller_faults = 3,
        .kernel_faults = 10,
        .forget_ms = 300000,
        .probation_ms = 10000,
    };
    return rd_yaml_read(section, keys, out, err);
}

void rd_quarantine_set_rules(const struct rd_quarantine_rules *given)
{
    rules = *given;
}

const struct rd_quarantine_rules *rd_quarantine_rules(void)
{
    return &rules;
}

/* A name that a new connection keeps. A whole user is too much to refuse for one process's bug. */
static const char *name_of(const struct rd_identity *caller, char name[RD_IDENTITY_TEXT])
{
    return rd_identity_is_local(caller) ? rd_identity_text(caller, name)
                                        : rd_identity_user(caller, name);
}

static struct record *find_caller(struct file *file, const char *name, pid_t pid)
{
    for (unsigned i = 0; i < file->count; i++)
        if (strcmp(file->callers[i].name, name) == 0 &&
            !rd_pid_is_reused(&file->callers[i].process, pid))
            return &file->callers[i];
    return NULL;
}

static struct record *add_caller(struct file *file, const char *name)
{
    struct record *record = file->callers;

    if (file->count < MAX_CALLERS)
        record += file->count++;
    else
        for (unsigned i = 1; i < MAX_CALLERS; i++)
            if (file->callers[i].last_ns < record->last_ns)
                record = &file->callers[i];
    quarantines -= record->quarantined;
    rd_tether_drop(&record->process);
    *record = (struct record){0};
    snprintf(record->name, sizeof record->name, "%s", name);
    return record;
}

/* Returns whether this is the fault that quarantines it. */
static bool count_fault(struct record *record, uint32_t most)
{
    uint64_t now = rd_now_ns();

    if (now - record->last_ns > rules.forget_ms * RD_MS)
        record->faults = 0;
    record->last_ns = now;
    record->faults++;
    if (record->quarantined || !most || record->faults < most)
        return false;
    record->quarantined = true;
    quarantines++;
    return true;
}

bool rd_quarantine_strike(struct rd_kernel *kernel, const struct rd_identity *caller)
{
    struct file *file = files[kernel->index] ? files[kernel->index] : calloc(1, sizeof *file);
    const char *id = kernel->version->plan.id;
    struct record *record = NULL;
    char name[RD_IDENTITY_TEXT];
    bool bars_caller, bars_kernel;

    if (!file)
        return false;
    pthread_mutex_lock(&lock);
    files[kernel->index] = file;
    snprintf(file->kernel.name, sizeof file->kernel.name, "%s", id);
    if (caller && !(record = find_caller(file, name_of(caller, name), caller->pid)))
        record = add_caller(file, name);
    bars_caller = record && count_fault(record, rules.caller_faults);
    if (bars_caller && rd_identity_is_local(caller))
        record->process = rd_tether_to(caller->pid);
    bars_kernel = count_fault(&file->kernel, rules.kernel_faults);
    pthread_mutex_unlock(&lock);

    if (record)
        rd_log_as(RD_LOG_WARNING, id, "%s: the fault came from a request of %s", id, name);
    else
        rd_log_as(RD_LOG_WARNING, id, "%s: the fault came from this kernel", id);
    if (bars_caller)
        rd_log_as(RD_LOG_WARNING, id, "%s: quarantined %s after %u faults; " REMEDY, id, name,
                  record->faults, id);
    if (bars_kernel) {
        kernel->paused = kernel->quarantined = true;
        rd_log_as(RD_LOG_KERNEL_HELD, id, "quarantined %s after %u faults; " REMEDY, id,
                  file->kernel.faults, id);
    }
    return bars_caller || bars_kernel;
}

static int check_file(struct file *file, const struct rd_identity *caller, struct rd_error *err)
{
    const char *id = file->kernel.name;
    char name[RD_IDENTITY_TEXT];
    const struct record *record =
        caller ? find_caller(file, name_of(caller, name), caller->pid) : NULL;

    if (file->kernel.quarantined)
        return rd_fail(err, RINGD_E_QUARANTINED, "'%s' is quarantined after %u faults; " REMEDY, id,
                       file->kernel.faults, id);
    if (record && record->quarantined)
        return rd_fail(err, RINGD_E_QUARANTINED,
                       "%s is quarantined after its requests made '%s' fault %u times; " REMEDY,
                       name, id, record->faults, id);
    return 0;
}

int rd_quarantine_check(const char *kernel, const struct rd_identity *caller, struct rd_error *err)
{
    int status = 0;

    if (!quarantines)
        return 0;
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < RD_MAX_KERNELS; i++)
        if (files[i] && strcmp(files[i]->kernel.name, kernel) == 0)
            status = check_file(files[i], caller, err);
    pthread_mutex_unlock(&lock);
    return status;
}

unsigned rd_quarantined_callers(const struct rd_kernel *kernel)
{
    const struct file *file = files[kernel->index];
    unsigned count = 0;

    for (unsigned i = 0; file && i < file->count; i++)
        count += file->callers[i].quarantined;
    return count;
}

void rd_quarantine_lift(struct rd_kernel *kernel)
{
    struct file *file = files[kernel->index];

    pthread_mutex_lock(&lock);
    quarantines -= rd_quarantined_callers(kernel) + kernel->quarantined;
    files[kernel->index] = NULL;
    pthread_mutex_unlock(&lock);
    for (unsigned i = 0; file && i < file->count; i++)
        rd_tether_drop(&file->callers[i].process);
    free(file);
    if (kernel->quarantined)
        kernel->paused = kernel->quarantined = false;
}

void rd_quarantine_report(const struct rd_kernel *kernel, json_object *entry)
{
    const struct file *file = files[kernel->index];
    json_object *callers = json_object_new_array();

    if (kernel->quarantined) {
        rd_json_set_string(entry, "state", "quarantined");
        rd_json_set_string(entry, "reason", "it kept faulting");
    }
    for (unsigned i = 0; file && i < file->count; i++)
        if (file->callers[i].quarantined)
            json_object_array_add(callers, json_object_new_string(file->callers[i].name));
    rd_json_set_u64(entry, "faults", file ? file->kernel.faults : 0);
    json_object_object_add(entry, "quarantined_callers", callers);
    rd_json_set_bool(entry, "interrupted_write", kernel->interrupted_write);
}
