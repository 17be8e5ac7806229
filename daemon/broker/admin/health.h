/* Whether the daemon serves, and if not, why, without asking the engine. The loop's thread only. */
#ifndef RD_BROKER_ADMIN_HEALTH_H
#define RD_BROKER_ADMIN_HEALTH_H

#include <json-c/json.h>
#include <stdbool.h>

#include "daemon/broker/manage/supervisor.h"
#include "daemon/broker/registry/sampler.h"
#include "proto/base/stopwatch.h"

enum rd_phase {
    RD_PHASE_STARTING,
    RD_PHASE_SERVING,
    RD_PHASE_STOPPING,
};

struct rd_health {
    struct rd_supervisor *supervisor;
    struct rd_sampler *sampler;

    enum rd_phase phase; /* the owner sets it */
    unsigned engines;    /* that the supervisor had started at the last look */
    uv_timer_t ticker;
    uint64_t last_heartbeat;
    struct rd_stopwatch silence; /* since the heartbeat was last seen to change */
};

/* From now on it watches the engine's heartbeat. */
void rd_health_open(struct rd_health *health, struct rd_supervisor *supervisor,
                    struct rd_sampler *sampler);

/*
 * What keeps callers from being served, as an array of {reason, message, remedy} for the caller to
 * put. With an `id`, it is what keeps that kernel's callers.
 */
json_object *rd_health_troubles(struct rd_health *health, const char *id);

/* False if only a restart of the daemon will help. */
bool rd_health_is_alive(struct rd_health *health);

/* Every reason that troubles without an `id` can have, and then NULL. */
extern const char *const rd_trouble_reasons[];

#endif
