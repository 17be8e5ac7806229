/* The state directory, and the locks that make it one daemon's. The loop's thread only. */
#ifndef RD_STATEDIR_H
#define RD_STATEDIR_H

#include <stdint.h>

#include "daemon/abi/device_figures.h"
#include "proto/base/error.h"

/*
 * Settles on `chosen` unless it is NULL, else on systemd's or the default for that runtime
 * directory. Disturbs no running daemon.
 */
int rd_statedir_find(const char *chosen, const char *runtime_dir, struct rd_error *err);

/* Makes the directory and locks it, once any engine of a dead daemon has finished saving there. */
int rd_statedir_claim(struct rd_error *err);
void rd_statedir_release(void);

/* Absolute. */
const char *rd_statedir(void);

/* The lock file. Whoever inherits this descriptor keeps the next daemon waiting until it exits. */
int rd_statedir_lock(void);

/* The device's, for `--check`. A daemon must not read them: closing the file would unlock it. */
void rd_statedir_note_device(const struct rd_device_figures *device);
struct rd_device_figures rd_statedir_device(void);

#endif
