/*
 * The kernels that the configuration names, loaded or checked side by side. The loop's
 * thread only.
 */
#ifndef RD_ROSTER_H
#define RD_ROSTER_H

#include "daemon/broker/config.h"

/* Logs each failure, and calls `done` once all have ended. Two manifests may not share an id. */
void rd_roster_load(const struct rd_strings *manifests, void (*done)(bool all_good));

/* The same, but reads the manifests without compiling them, and needs no engine. */
void rd_roster_check(const struct rd_strings *manifests, void (*done)(bool all_good));

#endif
