/* The host's part in messages between kernels: routes, wake-ups and the event ring. */
#ifndef RD_ENGINE_ROUTING_H
#define RD_ENGINE_ROUTING_H

#include "daemon/engine/core/engine.h"

int rd_open_event_ring(struct rd_engine *engine, struct rd_error *err);

/* With all kernels stopped. Records dead letters, unless their count is 0. */
void rd_report_dead_letters(struct rd_engine *engine, const struct rd_inbox_set *set,
                            struct rd_record record);

/*
 * Rewrites the tables of the kernels whose inboxes are marked as `changed`, and of their senders.
 * None of those may be launched.
 */
void rd_update_routes(struct rd_engine *engine);
bool rd_has_launched_sender(const struct rd_engine *engine, const struct rd_kernel *receiver);

/* With all kernels stopped, before a kernel's routes change or it goes `for_good`. */
void rd_retire_sender(struct rd_engine *engine, struct rd_kernel *kernel, bool for_good);

/* Keeps other kernels' messages from a kernel that is to be saved and unloaded, or lets them in. */
void rd_close_inboxes(struct rd_engine *engine, struct rd_kernel *kernel, bool closed);

/* The broker has been sent the kernel's inboxes, so kernels that send may start again. */
void rd_inboxes_exported(struct rd_engine *engine, struct rd_kernel *kernel);

/* No more kernels are coming, so those that still lack a target run without it. */
void rd_stop_awaiting_targets(struct rd_engine *engine);

/* Wakes kernels for their messages, and the broker for its records. Returns when to call again. */
uint64_t rd_poll_messaging(struct rd_engine *engine);

/* Before a stop for good: gives messages a short while to reach their ends. */
void rd_drain_inboxes(struct rd_engine *engine);

#endif
