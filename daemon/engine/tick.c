/* All that the engine does by the clock, and the hooks through which the core reaches it. */
#include "daemon/engine/tick.h"

#include <sys/param.h>

#include "daemon/engine/core/attach.h"
#include "daemon/engine/core/refusal.h"
#include "daemon/engine/core/residency.h"
#include "daemon/engine/core/spare_memory.h"
#include "daemon/engine/faults/attribution.h"
#include "daemon/engine/faults/isolation.h"
#include "daemon/engine/journal/commit.h"
#include "daemon/engine/journal/groups.h"
#include "daemon/engine/messaging/routing.h"
#include "daemon/engine/state/key_clock.h"
#include "daemon/engine/state/undo.h"

#define REFUSAL_NS (5 * RD_MS) /* between looks at a lane whose requests are refused */

static void renew_key_clocks(struct rd_engine *engine, uint64_t now)
{
    uint64_t period = RD_QUIET_TICK_NS;

    if (now < engine->keys_due_at || engine->all_stopped)
        return;
    RD_EACH_KERNEL (engine, kernel) {
        uint64_t renewal = rd_key_clocks_renew(kernel, now);

        period = MIN(period, renewal);
    }
    engine->keys_due_at = now + period;
}

static void watch(struct rd_engine *engine, uint64_t now)
{
    renew_key_clocks(engine, now);
    if (now - engine->watched_at < RD_WATCH_NS)
        return;
    engine->watched_at = now;
    RD_STORE(engine->stats->heartbeat_ns, now, RELAXED);
    rd_device_check(engine->device);
    RD_EACH_LAUNCHED (engine, kernel) {
        RD_STORE(kernel->signals->host.host_ns, rd_now_ns(), RELAXED);
        rd_check_for_hang(engine, kernel);
    }
}

/* Looks at every lane, for requests to refuse, and for any that a parking has missed (wakeup.c). */
static void sweep_lanes(struct rd_engine *engine, uint64_t now)
{
    engine->sweep_at = now + RD_QUIET_TICK_NS;
    RD_EACH_KERNEL (engine, kernel) {
        if (rd_refuse_requests(engine, kernel))
            engine->sweep_at = MIN(engine->sweep_at, now + REFUSAL_NS);
        RD_EACH_LANE (kernel, lane)
            rd_wake_for_lane(engine, lane);
    }
}

static void before_resume(struct rd_engine *engine)
{
    rd_free_detached(engine);
    rd_unpin_old_spares(engine);
    rd_update_routes(engine);
    rd_regroup(engine);
}

void rd_init_engine(struct rd_engine *engine)
{
    TAILQ_INIT(&engine->waiting);
    TAILQ_INIT(&engine->launched);
    TAILQ_INIT(&engine->detached);
    TAILQ_INIT(&engine->spares);
    TAILQ_INIT(&engine->router.senders);
    engine->hooks = (struct rd_engine_hooks){before_resume, rd_poll_messaging, rd_poll_commits,
                                             watch, rd_undo_failed_commits};
}

void rd_review_soon(struct rd_engine *engine)
{
    uint64_t soon = rd_now_ns() + REFUSAL_NS;

    engine->sweep_at = MIN(engine->sweep_at, soon);
    engine->keys_due_at = MIN(engine->keys_due_at, soon);
}

uint64_t rd_tick(struct rd_engine *engine)
{
    uint64_t isolation_at = rd_isolate_faults(engine); /* first, as it can take long */
    uint64_t now = rd_now_ns();

    watch(engine, now);
    if (now >= engine->sweep_at)
        sweep_lanes(engine, now);

    uint64_t detached_at = rd_poll_detached(engine, now);
    uint64_t review_at = now + rd_review_residency(engine, now);

    return MIN(MIN(isolation_at, review_at), MIN(detached_at, engine->keys_due_at));
}
