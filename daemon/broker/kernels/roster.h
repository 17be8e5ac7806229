/* The kernels that a daemon starts with: those configured, and those stored. The loop's thread
 * only. */
#ifndef RD_ROSTER_H
#define RD_ROSTER_H

#include "daemon/broker/config.h"
#include "daemon/broker/kernels/lifecycle.h"

/*
 * Loads the manifests side by side, as RD_FOR_CONFIG or RD_FOR_TRIAL, and logs each failure. Two
 * may not share an id. Answers once all have ended, with the first failure or with {id: manifest}.
 */
void rd_roster_load(const struct rd_strings *manifests, enum rd_purpose purpose,
                    struct rd_asker *asker);

/* Loads the stored kernels that are not loaded. Always succeeds: those that fail are dormant. */
void rd_roster_revive(struct rd_asker *asker);

/* Has each loaded kernel take the files of its states that have changed. */
void rd_roster_refill(struct rd_asker *asker);

/* Unloads each kernel that is neither stored nor among `ids`, and keeps its state on the disk. */
void rd_roster_prune(json_object *ids, struct rd_asker *asker);

/*
 * Reads the manifests and the stored kernels without compiling them, and finds whether their
 * snapshots fit. Needs no engine, and disturbs no running daemon. Answers with a list of their
 * descriptions.
 */
void rd_roster_check(const struct rd_strings *manifests, struct rd_asker *asker);

#endif
