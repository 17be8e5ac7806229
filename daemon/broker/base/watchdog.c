/* A one-shot timer that counts only time for which the daemon has run. The loop's thread only. */
#include "daemon/broker/base/watchdog.h"

#include <sys/param.h>

#include "daemon/broker/base/loop.h"

#define MIN_TICKS 8
#define MAX_TICK_MS 100

static void on_tick(uv_timer_t *timer)
{
    struct rd_watchdog *watchdog = RD_OWNER(timer, struct rd_watchdog, timer);
    uint64_t max_step_ns = 2 * uv_timer_get_repeat(timer) * RD_MS;

    if (rd_stopwatch_read(&watchdog->stopwatch, max_step_ns) < watchdog->limit_ms * RD_MS)
        return;
    uv_timer_stop(timer);
    watchdog->expired(timer);
}

void rd_watchdog_start(struct rd_watchdog *watchdog, uv_timer_cb expired, uint64_t limit_ms)
{
    uint64_t tick_ms = MIN(limit_ms / MIN_TICKS + 1, MAX_TICK_MS);

    watchdog->stopwatch = rd_stopwatch_start();
    watchdog->limit_ms = limit_ms;
    watchdog->expired = expired;
    uv_timer_start(&watchdog->timer, on_tick, tick_ms, tick_ms);
}
