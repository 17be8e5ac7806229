/* What callers are told of a kernel's epochs. The loop's thread only. */
#ifndef RD_BROKER_REGISTRY_EPOCHS_H
#define RD_BROKER_REGISTRY_EPOCHS_H

#include "daemon/broker/base/completion.h"
#include "daemon/broker/registry/registry.h"

/* Adds "epochs" to an object about the kernel. */
void rd_epochs_report(json_object *object, const struct rd_loaded_kernel *kernel);

/* Answers with the description and the epochs, which include any that a reply has shown. */
void rd_describe(struct rd_registry *registry, const char *id, struct rd_completion *completion);

/*
 * A lane can show a new epoch before the loop has read of it. So a command that may begin one goes
 * between these two, and descriptions of that kernel wait meanwhile.
 */
void rd_epochs_expect(struct rd_loaded_kernel *kernel);
void rd_epochs_settle(struct rd_registry *registry, struct rd_loaded_kernel *kernel);

#endif
