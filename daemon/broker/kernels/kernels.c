/* The table of loaded kernels. rd_kernels_hold is for any thread, and all else for the loop's. */
#include "daemon/broker/kernels/kernels.h"

#include <pthread.h>
#include <string.h>

#include "daemon/broker/monitor/sampler.h"
#include "daemon/broker/monitor/tally.h"

/*
 * Guards each `version`, `used` and `closed`. The loop alone writes them, so it reads them
 * freely.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rd_kernel table[RD_MAX_KERNELS];
static uint32_t used; /* no kernel has been above this, so those pages stay untouched */
static bool closed;

struct rd_kernel *rd_kernels_from(uint32_t index)
{
    for (; index < used; index++)
        if (table[index].version)
            return &table[index];
    return NULL;
}

struct rd_kernel *rd_kernels_find(const char *id, struct rd_error *err)
{
    for (struct rd_kernel *each = rd_kernels_from(0); each; each = rd_kernels_from(each->index + 1))
        if (strcmp(each->version->plan.id, id) == 0)
            return each;
    if (closed)
        rd_fail_stopping(err);
    else
        rd_fail(err, RINGD_E_UNKNOWN_KERNEL,
                "no kernel '%s' is loaded; `ringctl list` shows those that are", id);
    return NULL;
}

struct rd_version *rd_kernels_hold(const char *id, struct rd_error *err)
{
    struct rd_version *version = NULL;
    const struct rd_kernel *kernel;

    pthread_mutex_lock(&lock);
    kernel = rd_kernels_find(id, err);
    if (kernel) {
        version = kernel->version;
        rd_version_hold(version);
    }
    pthread_mutex_unlock(&lock);
    return version;
}

struct rd_kernel *rd_kernels_vacancy(struct rd_error *err)
{
    for (uint32_t index = 0; index < RD_MAX_KERNELS; index++) {
        if (!table[index].version) {
            table[index].index = index;
            return &table[index];
        }
    }
    rd_fail(err, RINGD_E_LIMIT, "%u kernels are loaded, which is the most; unload one",
            RD_MAX_KERNELS);
    return NULL;
}

struct rd_version *rd_kernels_publish(struct rd_kernel *kernel, struct rd_version *version)
{
    struct rd_version *before = kernel->version;

    rd_sampler_collect();
    if (version && !before)
        rd_tally_open(kernel->index, version->plan.id);
    else if (before && !version)
        rd_tally_close(kernel->index);
    pthread_mutex_lock(&lock);
    kernel->version = version;
    if (used <= kernel->index)
        used = kernel->index + 1;
    pthread_mutex_unlock(&lock);
    return before;
}

void rd_kernels_keep_memory(struct rd_kernel *kernel, struct rd_fds *fds)
{
    rd_fds_close(&kernel->memory);
    kernel->memory = *fds;
    fds->count = 0;
}

void rd_kernels_close(void)
{
    pthread_mutex_lock(&lock);
    closed = true;
    pthread_mutex_unlock(&lock);
}
