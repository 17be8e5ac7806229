/* What callers are told of a kernel's epochs. The loop's thread only. */
#ifndef RD_EPOCHS_H
#define RD_EPOCHS_H

#include "daemon/broker/asker.h"
#include "daemon/broker/kernels/kernels.h"

/* Adds "epochs" to an object about the kernel. */
void rd_epochs_report(json_object *object, const struct rd_kernel *kernel);

/* Answers with the description and the epochs, which include any that a reply has shown. */
void rd_describe(const char *id, struct rd_asker *asker);

/*
 * A lane can show a new epoch before the loop has read of it. So a command that may begin one goes
 * between these two, and descriptions of that kernel wait meanwhile.
 */
void rd_epochs_expect(struct rd_kernel *kernel);
void rd_epochs_settle(struct rd_kernel *kernel);

#endif
