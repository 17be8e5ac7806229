/* Whether the daemon serves, and if not, why. It asks the engine nothing. The loop's thread only.
 */
#ifndef RD_HEALTH_H
#define RD_HEALTH_H

#include <json-c/json.h>
#include <stdbool.h>

enum rd_phase {
    RD_PHASE_STARTING,
    RD_PHASE_SERVING,
    RD_PHASE_STOPPING,
};

/* Between these two it watches the engine's pulse. */
void rd_health_open(void);
void rd_health_close(void);

void rd_health_set_phase(enum rd_phase phase);

/* An engine has been given everything and serves, or it has died. */
void rd_health_engine_started(void);
void rd_health_engine_died(void);

/*
 * What keeps callers from being served, as an array of {reason, message, remedy} for the caller to
 * put. With an `id`, it is what keeps that kernel's callers.
 */
json_object *rd_health_troubles(const char *id);

/* False if only a restart of the daemon will help. */
bool rd_health_is_alive(void);

/* Every reason that troubles without an `id` can have, and then NULL. */
extern const char *const rd_trouble_reasons[];

#endif
