/* A kernel's inboxes, from its load to its unload. */
#ifndef RD_ENGINE_INBOXES_H
#define RD_ENGINE_INBOXES_H

#include "daemon/engine/core/engine.h"

/* Makes a kernel's inboxes, or takes them up from a dead engine's `kept` descriptor, if not -1. */
int rd_open_inboxes(struct rd_engine *engine, struct rd_inbox_set *set,
                    const struct rd_kernel_plan *plan, int kept, struct rd_error *err);

/*
 * Then, for a dead engine's. One-way messages that had begun become dead letters, or if the kernel
 * `undoes` their writes, are listed in `started`.
 */
void rd_recover_inboxes(struct rd_engine *engine, struct rd_inbox_set *set, bool undoes);

void rd_free_inboxes(struct rd_inbox_set *set);

/* Before a replacement: fills `next`, with memory only if the kernel's own will not do. */
int rd_prepare_inboxes(struct rd_engine *engine, const struct rd_kernel *kernel,
                       struct rd_inbox_set *next, const struct rd_kernel_plan *plan,
                       struct rd_error *err);

/* The rest need all kernels stopped. This one swaps in `next`, and leaves there what to free. */
void rd_change_inboxes(struct rd_engine *engine, struct rd_kernel *kernel,
                       struct rd_inbox_set *next, bool reset);

/*
 * For an undo: empties the inboxes, whose messages are either in `saved` or were never sent. Those
 * in `started` are to blame for a fault, and leave `saved` as dead letters.
 */
void rd_take_back_messages(struct rd_engine *engine, struct rd_kernel *kernel);

/* Puts a new kernel's `saved` messages into its inboxes. */
void rd_restore_inboxes(struct rd_engine *engine, struct rd_kernel *kernel);

/* Exchanges the memory of two sets of one plan. Senders' routes follow at the resume. */
void rd_swap_inboxes(struct rd_inbox_set *a, struct rd_inbox_set *b);

/* Makes dead letters of all that wait, and answers the calls among them. */
void rd_cancel_messages(struct rd_engine *engine, const struct rd_inbox_set *set);

/*
 * The kernel will not run again. Answers the calls that wait, and makes dead letters of them and,
 * unless its snapshot `keeps` them, of the rest, with that status.
 */
void rd_empty_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, bool keeps, int status);

#endif
