/* Runs the collector (daemon/dispatch/collect.h) over a kernel's states, one at a time. */
#ifndef RD_ENGINE_COLLECTOR_H
#define RD_ENGINE_COLLECTOR_H

#include "daemon/engine/journal/journal.h"

/*
 * While the collector is free. `states` has a bit for each that is to be looked at. A kernel that
 * is launched must pass the test below, and have a hold against another launch.
 */
void rd_begin_collection(struct rd_engine *engine, struct rd_kernel *kernel,
                         enum rd_collection_mode mode, uint64_t commit, uint32_t states);

/* Whether a collection could run while the kernel serves reads. */
bool rd_can_collect_beside(const struct rd_kernel *kernel);

/* Never waits. The result once it is there, or NULL. */
const struct rd_collection_result *rd_poll_collection(struct rd_engine *engine);

/* After a result, and with the kernel stopped: if that ran out of room, begins a further one. */
bool rd_resume_collection(struct rd_engine *engine);

void rd_end_collection(struct rd_engine *engine);

/* All of that, while serving events. `items`, unless NULL, gets a copy of them. */
void rd_run_collection(struct rd_engine *engine, struct rd_kernel *kernel,
                       enum rd_collection_mode mode, uint64_t commit, uint32_t states,
                       struct rd_buffer *items);

#define RD_EACH_COLLECTED(item, items, len)                                    \
    for (const struct rd_item *item = (const void *)(items);                   \
         (size_t)((const uint8_t *)(item) - (const uint8_t *)(items)) < (len); \
         (item) = (const void *)((const uint8_t *)(item) + (item)->bytes))

#endif
