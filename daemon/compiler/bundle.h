/*
 * A stored kernel: how it was loaded, and every file that it is compiled from, in one file that
 * docs/state.md specifies. To compile it again, the files are laid out under a root of their own.
 */
#ifndef RD_BUNDLE_H
#define RD_BUNDLE_H

#include <json-c/json.h>

#include "daemon/compiler/job.h"

struct rd_bundle {
    json_object *json;
    char *root;
    const char *manifest, *id; /* as they were given; no id is NULL */
    char *start;               /* the manifest to read */
};

/* For a job whose sources are generated. The file is on the disk when this returns. */
int rd_bundle_write(const char *path, const struct rd_job *job, const char *manifest,
                    const char *id, const struct rd_strings *settings, struct rd_error *err);

/*
 * Replaces the folder `root` with the bundle's files, and has every path that a manifest names lead
 * there from now on. `bundle` starts as zeros, and is to be closed even after a failure.
 */
int rd_bundle_open(struct rd_bundle *bundle, const char *path, const char *root,
                   struct rd_strings *settings, struct rd_error *err);

/* Prints a result, with the paths that its author knows. */
void rd_bundle_print(const struct rd_bundle *bundle, json_object *result);

void rd_bundle_close(struct rd_bundle *bundle);

#endif
