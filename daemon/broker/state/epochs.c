/* What callers are told of a kernel's epochs. The loop's thread only. */
#include "daemon/broker/state/epochs.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "proto/json.h"

struct waiter {
    struct rd_asker *asker;
    SLIST_ENTRY(waiter) link;
    char id[];
};

static SLIST_HEAD(, waiter) waiters;

void rd_epochs_report(json_object *object, const struct rd_kernel *kernel)
{
    const struct rd_history *history = &kernel->origin.history;
    json_object *epochs = json_object_new_array();

    for (uint32_t i = 0; i < history->count; i++) {
        json_object *epoch = json_object_new_object();

        rd_json_set_u64(epoch, "epoch", history->epochs[i].id);
        rd_json_set_u64(epoch, "after_writes", history->epochs[i].after_writes);
        json_object_array_add(epochs, epoch);
    }
    json_object_object_add(object, "epochs", epochs);
}

static json_object *describe(const struct rd_kernel *kernel)
{
    json_object *result = json_object_new_object();

    json_object_object_foreach (kernel->version->description, key, value)
        json_object_object_add(result, key, json_object_get(value));
    rd_epochs_report(result, kernel);
    return result;
}

static void defer(const char *id, struct rd_asker *asker)
{
    size_t size = strlen(id) + 1;
    struct waiter *waiter = malloc(sizeof *waiter + size);

    if (!waiter) {
        rd_refuse_no_memory(asker);
        return;
    }
    waiter->asker = asker;
    memcpy(waiter->id, id, size);
    SLIST_INSERT_HEAD(&waiters, waiter, link);
}

void rd_describe(const char *id, struct rd_asker *asker)
{
    struct rd_error err;
    const struct rd_kernel *kernel = rd_kernels_find(id, &err);

    if (!kernel)
        rd_refuse(asker, &err);
    else if (kernel->epochs_expected)
        defer(id, asker);
    else
        rd_grant(asker, describe(kernel));
}

void rd_epochs_expect(struct rd_kernel *kernel)
{
    kernel->epochs_expected++;
}

void rd_epochs_settle(struct rd_kernel *kernel)
{
    struct waiter *next = SLIST_FIRST(&waiters);

    kernel->epochs_expected--;
    SLIST_INIT(&waiters);
    for (struct waiter *waiter; (waiter = next);) {
        next = SLIST_NEXT(waiter, link);
        rd_describe(waiter->id, waiter->asker);
        free(waiter);
    }
}
