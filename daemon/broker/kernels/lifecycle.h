/*
 * Loading, replacing, unloading and pausing kernels. Each takes effect in the engine's queue, so
 * in order, and one that fails leaves everything as it was. The loop's thread only.
 */
#ifndef RD_LIFECYCLE_H
#define RD_LIFECYCLE_H

#include <stdbool.h>

#include "daemon/broker/asker.h"

struct rd_kernel;

enum rd_purpose {
    RD_FOR_ADMIN,  /* `ringctl load`, which stores the kernel for the next start */
    RD_FOR_STORE,  /* of a kernel so stored */
    RD_FOR_CONFIG, /* passed over if its id is stored, or if it is loaded and has not changed */
    RD_FOR_TRIAL,  /* the same, but goes only as far as it can without changing anything */
};

/*
 * For the admin. `recipe` is the `load` message, and may be added to. Answers {"kernel", "cached",
 * "replaced", "warnings"}.
 */
void rd_load(json_object *recipe, struct rd_asker *asker);

/* For the other purposes, none of which discards state. */
void rd_load_for(enum rd_purpose purpose, json_object *recipe, struct rd_asker *asker);

/* Unloads a kernel unless it is stored, and leaves its state in a final snapshot. */
void rd_shelve(const char *id, struct rd_asker *asker);

/* Also removes what is stored of it. */
void rd_unload(const char *id, bool discard_state, struct rd_asker *asker);
void rd_set_paused(const char *id, bool paused, struct rd_asker *asker);

/* Lets go of one kernel, or of all, that no engine has any more, and ends lanes with `status`. */
void rd_forget_kernel(struct rd_kernel *kernel, int status);
void rd_forget_kernels(int status);

#endif
