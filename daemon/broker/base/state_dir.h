/* The state directory, and the locks that make it one daemon's. The loop's thread only. */
#ifndef RD_BROKER_BASE_STATE_DIR_H
#define RD_BROKER_BASE_STATE_DIR_H

#include <limits.h>
#include <stdint.h>

#include "daemon/abi/device_figures.h"
#include "proto/base/error.h"

struct rd_state_dir {
    char path[PATH_MAX]; /* absolute */
    int lock; /* the lock file, once claimed; the next daemon waits for whoever inherits it */
};

/* By spelling alone, as the answer must not depend on whether the directory exists yet. */
int rd_make_absolute(char path[PATH_MAX], const char *given, struct rd_error *err);

/*
 * Settles on `chosen` unless it is NULL, else on systemd's or the default for that runtime
 * directory. Disturbs no running daemon.
 */
int rd_state_dir_find(struct rd_state_dir *state_dir, const char *chosen, const char *runtime_dir,
                      struct rd_error *err);

/* Makes the directory and locks it, once any engine of a dead daemon has finished saving there. */
int rd_state_dir_claim(struct rd_state_dir *state_dir, struct rd_error *err);

/* The last device's figures, for `--check`. A daemon must not read them: that drops its lock. */
void rd_state_dir_note_device(struct rd_state_dir *state_dir,
                              const struct rd_device_figures *device);
struct rd_device_figures rd_state_dir_device(struct rd_state_dir *state_dir);

#endif
