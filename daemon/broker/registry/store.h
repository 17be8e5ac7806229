/*
 * The kernels that `ringctl load` has left in the state directory, for the next start. Only
 * ringd-compile looks into their files. The loop's thread only.
 */
#ifndef RD_BROKER_REGISTRY_STORE_H
#define RD_BROKER_REGISTRY_STORE_H

#include <limits.h>
#include <stdbool.h>

#include "daemon/broker/base/completion.h"
#include "daemon/broker/base/loop.h"
#include "daemon/broker/base/state_dir.h"
#include "daemon/broker/base/string_list.h"

struct rd_stored_path {
    char text[PATH_MAX + 128];
};

/* Starts zeroed but for the first three. */
struct rd_kernel_store {
    struct rd_loop *loop;
    struct rd_state_dir *state_dir;
    const char *runtime_dir;

    json_object *dormant; /* the error of each, by its id */
    unsigned draft_count;
};

/* For a daemon that has the directory: makes its folder, and clears what a death has left. */
int rd_stored_open(struct rd_kernel_store *store, struct rd_error *err);
void rd_stored_close(struct rd_kernel_store *store);

/* Their ids, in order, as a list of strings for the caller to free. */
struct rd_buffer rd_stored_ids(struct rd_kernel_store *store);
bool rd_is_stored(struct rd_kernel_store *store, const char *id);
bool rd_is_stored_paused(struct rd_kernel_store *store, const char *id);

/* What rd_compile takes to compile one, or with `scratch`, a private folder, beside a daemon. */
json_object *rd_stored_recipe(struct rd_kernel_store *store, const char *id, const char *scratch);

/* ---- Changes take effect at once, and are lasting after rd_stored_sync ---- */

/* A new name, under which ringd-compile can write a kernel that may yet fail to load. */
struct rd_stored_path rd_stored_draft(struct rd_kernel_store *store);

int rd_stored_commit(struct rd_kernel_store *store, const char *draft, const char *id, bool paused,
                     struct rd_error *err);
int rd_stored_set_paused(struct rd_kernel_store *store, const char *id, bool paused,
                         struct rd_error *err);
int rd_stored_remove(struct rd_kernel_store *store, const char *id, struct rd_error *err);

/* Completes with `result`, which it takes, once the disk has the changes. */
void rd_stored_sync(struct rd_kernel_store *store, struct rd_completion *completion,
                    json_object *result);

/* ---- A stored kernel that does not load is dormant, until it is loaded or removed ---- */

/* NULL: it is no longer. */
void rd_stored_set_dormant(struct rd_kernel_store *store, const char *id, const char *why);

/* [{"id", "error"}], for the caller to put. */
json_object *rd_stored_dormant(struct rd_kernel_store *store);

#endif
