/* A one-shot timer that counts only time for which the daemon has run. The loop's thread only. */
#ifndef RD_BROKER_BASE_WATCHDOG_H
#define RD_BROKER_BASE_WATCHDOG_H

#include <uv.h>

#include "proto/base/stopwatch.h"

/* The owner initialises, stops and closes `timer` as any other, and may use its `data`. */
struct rd_watchdog {
    uv_timer_t timer;
    struct rd_stopwatch stopwatch;
    uint64_t limit_ms;
    uv_timer_cb expired;
};

/* Starts it from zero, even if it is running. */
void rd_watchdog_start(struct rd_watchdog *watchdog, uv_timer_cb expired, uint64_t limit_ms);

#endif
