/*
 * Loading, replacing, unloading and pausing kernels. Each takes effect in the engine's queue, so
 * in order, and one that fails leaves everything as it was. The loop's thread only.
 */
#ifndef RD_LIFECYCLE_H
#define RD_LIFECYCLE_H

#include <stdbool.h>

#include "daemon/broker/asker.h"

/* `recipe` is as for rd_compile. Answers {"kernel", "cached", "replaced", "warnings"}. */
void rd_load(json_object *recipe, bool reset_state, struct rd_asker *asker);

void rd_unload(const char *id, bool discard_state, struct rd_asker *asker);
void rd_set_paused(const char *id, bool paused, struct rd_asker *asker);

/* Lets go of every kernel, once the engine is closed, and ends their lanes with `status`. */
void rd_forget_kernels(int status);

#endif
