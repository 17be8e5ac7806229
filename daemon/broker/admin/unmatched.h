/*
 * Finds what a configuration names in vain: access rules and NATS exports that match nothing. A
 * misspelt rule leaves open what it was meant to close. It is no error, as its kernel may be loaded
 * later. The loop's thread only.
 */
#ifndef RD_BROKER_ADMIN_UNMATCHED_H
#define RD_BROKER_ADMIN_UNMATCHED_H

#include <json-c/json.h>

#include "daemon/broker/config/config.h"
#include "daemon/broker/registry/registry.h"

/*
 * A list of sentences, each "WHAT; REMEDY", for the caller to put. `kernels` is a list of
 * descriptions, or NULL for those that are loaded.
 */
json_object *rd_unmatched(struct rd_registry *registry, const struct rd_config *config,
                          json_object *kernels);

/* Logs each as a warning. */
void rd_unmatched_log(struct rd_registry *registry, const struct rd_config *config,
                      json_object *kernels);

#endif
