/* Makes the receipts (daemon/abi/receipt.h) of a commit. For the engine's thread. */
#ifndef RD_ENGINE_RECEIPTS_H
#define RD_ENGINE_RECEIPTS_H

#include "daemon/engine/core/engine.h"

/* For the replies that have just been flagged as cut. Appends an entry, if there are any. */
void rd_add_receipts(const struct rd_kernel *kernel, uint64_t commit, struct rd_buffer *out);

#endif
