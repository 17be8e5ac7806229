/* Samples of kernels and the device, for the broker's metrics. */
#ifndef RD_ENGINE_SHARED_STATS_H
#define RD_ENGINE_SHARED_STATS_H

#include "daemon/engine/core/engine.h"

int rd_open_shared_stats(struct rd_engine *engine, struct rd_error *err);
void rd_sample(const struct rd_engine *engine, struct rd_kernel *kernel);

/* Carries out RD_OP_SAMPLE. */
void rd_sample_next(const struct rd_engine *engine, uint32_t index);
enum rd_kernel_state rd_state_of(const struct rd_kernel *kernel);

#endif
