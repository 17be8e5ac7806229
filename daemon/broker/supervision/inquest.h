/*
 * What follows from an engine's death: what the next one is told of it, who is charged with it,
 * and whether lanes must take turns until a culprit is found. The loop's thread only.
 */
#ifndef RD_INQUEST_H
#define RD_INQUEST_H

#include "daemon/abi/engine_protocol.h"

/* An engine is gone. If it had not `started`, it ran no message, but may have cleared evidence. */
void rd_inquest_note_death(bool started, bool fault);

/* Fills in RD_OP_BLAME. */
void rd_inquest_open(struct rd_engine_command *message);

/* Acts on the answer. Fails if engines keep faulting with nothing to run, as on a broken GPU. */
int rd_inquest_close(const struct rd_verdict *verdict, struct rd_error *err);

/* Fills in RD_OP_START. */
void rd_inquest_start(struct rd_engine_command *message);

/* Engines lost to a crash or a hang, as against killed. */
unsigned rd_inquest_faults(void);

/* Whether lanes are being served one at a time. */
bool rd_inquest_on_probation(void);

#endif
