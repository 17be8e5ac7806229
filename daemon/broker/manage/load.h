/*
 * Loading, replacing, unloading and pausing kernels. Each takes effect in the engine's queue, so
 * in order, and one that fails leaves everything as it was. The loop's thread only.
 */
#ifndef RD_BROKER_MANAGE_LOAD_H
#define RD_BROKER_MANAGE_LOAD_H

#include <stdbool.h>

#include "daemon/broker/base/completion.h"
#include "daemon/broker/calls/lanes.h"
#include "daemon/broker/calls/subscriptions.h"
#include "daemon/broker/engine/compile.h"
#include "daemon/broker/engine/proxy.h"
#include "daemon/broker/events/event_reader.h"
#include "daemon/broker/manage/snapshots.h"
#include "daemon/broker/manage/supervisor.h"
#include "daemon/broker/registry/registry.h"
#include "daemon/broker/registry/route_check.h"
#include "daemon/broker/registry/sampler.h"
#include "daemon/broker/registry/store.h"

enum rd_purpose {
    RD_FOR_ADMIN,  /* `ringctl load`, which stores the kernel for the next start */
    RD_FOR_STORE,  /* of a kernel so stored */
    RD_FOR_CONFIG, /* passed over if its id is stored, or if it is loaded and has not changed */
    RD_FOR_TRIAL,  /* the same, but goes only as far as it can without changing anything */
};

/* All that a load or an unload touches. The owner fills it in. */
struct rd_loader {
    struct rd_engine_proxy *engine;
    struct rd_compile_queue *compiler;
    struct rd_registry *registry;
    struct rd_kernel_store *store;
    struct rd_route_checker *checker;
    struct rd_sampler *sampler;
    struct rd_event_ring_reader *reader;
    struct rd_lane_table *lane_table;
    struct rd_kernel_subscriptions *subscriptions;
    struct rd_snapshotter *snapshotter;
    struct rd_supervisor *supervisor;

    const struct rd_buffer *configured; /* by the configuration in force */
};

/*
 * For the admin. `recipe` is the `load` message, and may be added to. Answers {"kernel", "cached",
 * "replaced", "warnings"}.
 */
void rd_load(struct rd_loader *loader, json_object *recipe, struct rd_completion *completion);

/* For the other purposes, none of which discards state. */
void rd_load_for(struct rd_loader *loader, enum rd_purpose purpose, json_object *recipe,
                 struct rd_completion *completion);

/* Unloads a kernel unless it is stored, and leaves its state in a final snapshot. */
void rd_unload_keep_state(struct rd_loader *loader, const char *id,
                          struct rd_completion *completion);

/* Also removes what is stored of it. */
void rd_unload(struct rd_loader *loader, const char *id, bool discard_state,
               struct rd_completion *completion);
void rd_set_paused(struct rd_loader *loader, const char *id, bool paused,
                   struct rd_completion *completion);

/*
 * Has a kernel take the files of its states that have changed. Completes once what was taken is in
 * a snapshot. A kernel that has gone meanwhile is no failure.
 */
void rd_refill(struct rd_loader *loader, const char *id, struct rd_completion *completion);

/* Lets go of one kernel, or of all, that no engine has any more, and ends lanes with `status`. */
void rd_forget_kernel(struct rd_loader *loader, struct rd_loaded_kernel *kernel, int status);
void rd_forget_kernels(struct rd_loader *loader, int status);

#endif
