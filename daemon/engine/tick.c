/* All that the engine does by the clock, and the hooks through which the core reaches it. */
#include "daemon/engine/tick.h"

#include <sys/param.h>

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/faults/attribution.h"
#include "daemon/engine/faults/isolation.h"
#include "daemon/engine/messaging/routing.h"
#include "daemon/engine/state/key_clock.h"

#define REFUSAL_NS (5 * RD_MS) /* for callers that spin; one that sleeps sends a wake-up first */

static void watch(struct rd_engine *engine, uint64_t now)
{
    if (now - engine->watched_at < RD_WATCH_NS)
        return;
    engine->watched_at = now;
    RD_STORE(engine->stats->heartbeat_ns, now, RELAXED);
    rd_device_check(engine->device);
    RD_EACH_KERNEL (engine, kernel) {
        rd_key_clocks_renew(kernel, now);
        if (!rd_is_launched(kernel))
            continue;
        RD_STORE(kernel->signals->host.host_ns, rd_now_ns(), RELAXED);
        rd_check_for_hang(engine, kernel);
    }
}

static void before_resume(struct rd_engine *engine)
{
    RD_EACH_KERNEL (engine, kernel)
        if (engine->detached)
            rd_free_lanes(engine, kernel, false);
    rd_update_routes(engine);
}

void rd_register_hooks(struct rd_engine *engine)
{
    engine->hooks = (struct rd_engine_hooks){before_resume, rd_poll_messaging, watch};
}

uint64_t rd_tick(struct rd_engine *engine)
{
    uint64_t isolation_at = rd_isolate_faults(engine); /* first, as it can take long */
    uint64_t now = rd_now_ns(), period;

    watch(engine, now);
    period = rd_review_residency(engine, now);
    RD_EACH_KERNEL (engine, kernel) {
        uint64_t renewal = rd_key_clocks_renew(kernel, now);

        period = MIN(period, renewal);
        if (rd_refuse_requests(engine, kernel))
            period = MIN(period, REFUSAL_NS);
    }
    return MIN(isolation_at, now + period);
}
