/*
 * The kernels that `ringctl load` has left in the state directory, for the next start. Only
 * ringd-compile looks into their files. The loop's thread only.
 */
#ifndef RD_STORED_H
#define RD_STORED_H

#include <limits.h>
#include <stdbool.h>

#include "daemon/broker/asker.h"

struct rd_stored_path {
    char text[PATH_MAX + 128];
};

/* For a daemon that has the directory: makes its folder, and clears what a death has left. */
int rd_stored_open(struct rd_error *err);
void rd_stored_close(void);

/* Their ids, in order, for the caller to put. */
json_object *rd_stored_ids(void);
bool rd_is_stored(const char *id);
bool rd_is_stored_paused(const char *id);

/* What rd_compile takes to compile one, or with `scratch`, a private folder, beside a daemon. */
json_object *rd_stored_recipe(const char *id, const char *scratch);

/* ---- Changes take effect at once, and are lasting after rd_stored_sync ---- */

/* A new name, under which ringd-compile can write a kernel that may yet fail to load. */
struct rd_stored_path rd_stored_draft(void);

int rd_stored_commit(const char *draft, const char *id, bool paused, struct rd_error *err);
int rd_stored_set_paused(const char *id, bool paused, struct rd_error *err);
int rd_stored_remove(const char *id, struct rd_error *err);

/* Grants `result`, which it takes, once the disk has the changes. */
void rd_stored_sync(struct rd_asker *asker, json_object *result);

/* ---- A stored kernel that does not load is dormant, until it is loaded or removed ---- */

/* NULL: it is no longer. */
void rd_stored_set_dormant(const char *id, const char *why);

/* [{"id", "error"}], for the caller to put. */
json_object *rd_stored_dormant(void);

#endif
