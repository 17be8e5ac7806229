/*
 * Operations on many kernels at once, for a start, a reload and --check. Each runs its parts side
 * by side, and completes when the last has. The loop's thread only.
 */
#ifndef RD_BROKER_MANAGE_BULK_H
#define RD_BROKER_MANAGE_BULK_H

#include "daemon/broker/base/completion.h"
#include "daemon/broker/manage/load.h"

/*
 * Loads the manifests side by side, as RD_FOR_CONFIG or RD_FOR_TRIAL, and logs each failure. Two
 * may not share an id. Answers once all have ended, with the first failure or with {id: manifest}.
 */
void rd_bulk_load(struct rd_loader *loader, const struct rd_buffer *manifests,
                  enum rd_purpose purpose, struct rd_completion *completion);

/* Loads the stored kernels that are not loaded. Always succeeds: those that fail are dormant. */
void rd_bulk_load_stored(struct rd_loader *loader, struct rd_completion *completion);

/* Has each loaded kernel take the files of its states that have changed. */
void rd_bulk_refill(struct rd_loader *loader, struct rd_completion *completion);

/* Unloads each kernel that is neither stored nor among `ids`, and keeps its state on the disk. */
void rd_bulk_prune(struct rd_loader *loader, json_object *ids, struct rd_completion *completion);

/*
 * Reads the manifests and the stored kernels without compiling them, and finds whether their
 * snapshots fit. Needs no engine, and disturbs no running daemon. Answers with a list of their
 * descriptions.
 */
void rd_bulk_check(struct rd_loader *loader, const struct rd_buffer *manifests,
                   struct rd_completion *completion);

#endif
