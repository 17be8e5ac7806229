/*
 * A stored kernel: how it was loaded, and every file that it is compiled from, in one file that
 * docs/state.md specifies. To compile it again, the files are laid out under a root of their own.
 */
#ifndef RD_STORED_KERNEL_H
#define RD_STORED_KERNEL_H

#include <json-c/json.h>

#include "daemon/compiler/job.h"

struct rd_stored_kernel {
    struct rd_arena *arena;
    json_object *json;
    char *root;
    const char *manifest, *id; /* as they were given; no id is NULL */
    char *start;               /* the manifest to read */
};

/* For a job whose sources are generated. The file is on the disk when this returns. */
int rd_stored_kernel_write(const char *path, const struct rd_job *job, const char *manifest,
                           const char *id, const struct rd_strings *settings, struct rd_error *err);

/*
 * Replaces the folder `root` with the stored files, and makes every path that a manifest names lead
 * there from now on. `stored` starts as zeros but for its arena; close it even after a failure.
 */
int rd_stored_kernel_open(struct rd_stored_kernel *stored, const char *path, const char *root,
                          struct rd_strings *settings, struct rd_error *err);

/*
 * Prints a result with `root` taken out of its paths, so that they read as the author wrote them.
 */
void rd_stored_kernel_print(const struct rd_stored_kernel *stored, json_object *result);

void rd_stored_kernel_close(struct rd_stored_kernel *stored);

#endif
