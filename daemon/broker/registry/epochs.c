/* What callers are told of a kernel's epochs and digests. The loop's thread only. */
#include "daemon/broker/registry/epochs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct rd_describe_waiter {
    struct rd_completion *completion;
    SLIST_ENTRY(rd_describe_waiter) link;
    char id[];
};

void rd_epochs_report(json_object *object, const struct rd_loaded_kernel *kernel)
{
    const struct rd_history *history = &kernel->lineage.history;
    json_object *epochs = json_object_new_array();

    for (uint32_t i = 0; i < history->count; i++) {
        json_object *epoch = json_object_new_object();

        rd_json_set_u64(epoch, "epoch", history->epochs[i].id);
        rd_json_set_u64(epoch, "after_writes", history->epochs[i].after_writes);
        json_object_array_add(epochs, epoch);
    }
    json_object_object_add(object, "epochs", epochs);
}

static void set_digest(json_object *state, const char *key, uint64_t digest)
{
    char text[17];

    snprintf(text, sizeof text, "%016" PRIx64, digest);
    rd_json_set_string(state, key, digest ? text : NULL);
}

static json_object *describe_states(const struct rd_loaded_kernel *kernel)
{
    const struct rd_sources *sources = &kernel->lineage.sources;
    json_object *states = NULL;

    json_object_deep_copy(
        rd_json_member(kernel->version->description.json, "state", json_type_array), &states, NULL);
    for (size_t i = 0; i < rd_json_length(states); i++) {
        json_object *state = json_object_array_get_idx(states, i);
        const struct rd_state_source *source = &sources->of[i];

        rd_json_set_bool(state, "filled", sources->filled >> i & 1);
        set_digest(state, "digest", source->digest);
        json_object_object_add(state, "digest_writes",
                               source->digest ? json_object_new_uint64(source->writes) : NULL);
        set_digest(state, "file_digest",
                   kernel->version->plan.from_files >> i & 1 ? source->file : 0);
    }
    return states;
}

static json_object *describe(const struct rd_loaded_kernel *kernel)
{
    json_object *result = json_object_new_object();

    json_object_object_foreach (kernel->version->description.json, key, value)
        json_object_object_add(result, key, json_object_get(value));
    json_object_object_add(result, "state", describe_states(kernel));
    rd_epochs_report(result, kernel);
    return result;
}

void rd_describe(struct rd_registry *registry, const char *id, struct rd_completion *completion)
{
    struct rd_error err;
    const struct rd_loaded_kernel *kernel = rd_registry_find(registry, id, &err);
    size_t size = strlen(id) + 1;
    struct rd_describe_waiter *waiter;

    if (!kernel) {
        rd_complete_error(completion, &err);
    } else if (!kernel->epochs_expected) {
        rd_complete(completion, describe(kernel));
    } else if ((waiter = rd_operation_alloc(completion, sizeof *waiter + size))) {
        waiter->completion = completion;
        memcpy(waiter->id, id, size);
        SLIST_INSERT_HEAD(&registry->describe_waiters, waiter, link);
    }
}

void rd_epochs_expect(struct rd_loaded_kernel *kernel)
{
    kernel->epochs_expected++;
}

void rd_epochs_settle(struct rd_registry *registry, struct rd_loaded_kernel *kernel)
{
    struct rd_describe_waiter *next = SLIST_FIRST(&registry->describe_waiters);

    kernel->epochs_expected--;
    SLIST_INIT(&registry->describe_waiters);
    for (struct rd_describe_waiter *waiter; (waiter = next);) {
        next = SLIST_NEXT(waiter, link);
        rd_describe(registry, waiter->id, waiter->completion);
        free(waiter);
    }
}
