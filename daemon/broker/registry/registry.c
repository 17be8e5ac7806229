/* The table of loaded kernels. rd_registry_ref is for any thread, and all else for the loop's. */
#include "daemon/broker/registry/registry.h"

#include <pthread.h>

#include "daemon/broker/base/lock.h"
#include "daemon/broker/base/log.h"
#include "daemon/storage/snapshot_dir.h"

struct rd_loaded_kernel *rd_registry_from(struct rd_registry *registry, uint32_t index)
{
    for (; index < registry->used; index++)
        if (registry->table[index].version)
            return &registry->table[index];
    return NULL;
}

struct rd_loaded_kernel *rd_registry_find(struct rd_registry *registry, const char *id,
                                          struct rd_error *err)
{
    struct rd_name_entry *entry = rd_name_index_find(&registry->by_id, id);

    if (entry)
        return RD_OWNER(entry, struct rd_loaded_kernel, by_id);
    if (registry->closed)
        rd_fail_stopping(err);
    else
        rd_fail(err, RINGD_E_UNKNOWN_KERNEL,
                "no kernel '%s' is loaded; `ringctl list` shows those that are", id);
    return NULL;
}

struct rd_version *rd_registry_ref(struct rd_registry *registry, const char *id,
                                   struct rd_error *err)
{
    const struct rd_loaded_kernel *kernel;

    RD_LOCK_SCOPE(&registry->lock);
    kernel = rd_registry_find(registry, id, err);
    if (!kernel)
        return NULL;
    rd_version_ref(kernel->version);
    return kernel->version;
}

struct rd_loaded_kernel *rd_registry_free_slot(struct rd_registry *registry, struct rd_error *err)
{
    for (uint32_t index = 0; index < RD_MAX_KERNELS; index++) {
        if (!registry->table[index].version) {
            registry->table[index].index = index;
            return &registry->table[index];
        }
    }
    rd_fail(err, RINGD_E_LIMIT, "%u kernels are loaded, which is the most; unload one",
            RD_MAX_KERNELS);
    return NULL;
}

void rd_registry_tag(struct rd_registry *registry, const struct rd_loaded_kernel *kernel,
                     struct rd_version *version)
{
    version->plan.messaging.tag = ++registry->loads * RD_MAX_KERNELS + kernel->index;
}

const struct rd_version *rd_registry_by_tag(const struct rd_registry *registry, uint32_t tag)
{
    const struct rd_version *version = registry->table[tag % RD_MAX_KERNELS].version;

    return version && version->plan.messaging.tag == tag ? version : NULL;
}

struct rd_version *rd_registry_publish(struct rd_registry *registry,
                                       struct rd_loaded_kernel *kernel, struct rd_version *version)
{
    struct rd_version *before = kernel->version;

    if (version && !before)
        kernel->counters = rd_counters_open(&registry->counter_table, version->plan.id);
    else if (before && !version)
        rd_counters_close(&registry->counter_table, kernel->counters);
    RD_LOCK_SCOPE(&registry->lock);
    if (before)
        rd_name_index_remove(&registry->by_id, &kernel->by_id);
    if (version)
        rd_name_index_add(&registry->by_id, &kernel->by_id, version->plan.id);
    kernel->version = version;
    if (registry->used <= kernel->index)
        registry->used = kernel->index + 1;
    registry->changes++;
    return before;
}

void rd_registry_keep_memory(struct rd_loaded_kernel *kernel, const struct rd_engine_answer *answer,
                             struct rd_fds *fds)
{
    rd_fds_close(&kernel->memory);
    kernel->memory = *fds;
    kernel->pack_at = answer->pack_at;
    fds->count = 0;
}

void rd_registry_note_saved(struct rd_loaded_kernel *kernel, uint64_t taken_ms, uint64_t writes)
{
    if (taken_ms > kernel->saved.taken_ms) {
        kernel->saved.taken_ms = taken_ms;
        kernel->saved.writes = writes;
    }
}

void rd_registry_flag_interrupted(struct rd_loaded_kernel *kernel, const char *state_dir,
                                  bool interrupted)
{
    const char *id = kernel->version->plan.id;
    struct rd_snapshot_dir snapshots;
    struct rd_error err;

    if (kernel->interrupted_write == interrupted)
        return;
    kernel->interrupted_write = interrupted;
    if (rd_snapshot_dir_find(&snapshots, state_dir, id, &err) ||
        rd_snapshot_dir_set_interrupted(&snapshots, interrupted, &err))
        rd_log_as(RD_LOG_NOT_SAVED, id, "%s: %s", id, err.text);
}

void rd_registry_close(struct rd_registry *registry)
{
    RD_LOCK_SCOPE(&registry->lock);
    registry->closed = true;
}

void rd_registry_init(struct rd_registry *registry, struct rd_loop *loop)
{
    registry->loop = loop;
    pthread_mutex_init(&registry->lock, NULL);
    pthread_mutex_init(&registry->counter_table.lock, NULL);
    pthread_mutex_init(&registry->quarantine.lock, NULL);
}
