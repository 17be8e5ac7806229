/* The daemon's troubles, from what the broker already knows and from the engine's pulse. */
#include "daemon/broker/monitor/health.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <uv.h>

#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/monitor/sampler.h"
#include "proto/base/json.h"
#include "proto/base/stopwatch.h"
#include "proto/wire/lane_memory.h"

#define TICK_MS 900 /* under the second that one gap between readings may count for */
#define LOOP_DEATHS 5
#define LOOP_SECONDS 60
#define CALM_SECONDS 10 /* without a death end a crash loop */
#define STUCK_SECONDS 3 /* its pulse comes every second */
#define LOST_SECONDS 60 /* longer than the driver takes over anything */

enum reason {
    STARTING,
    STOPPING,
    NO_ENGINE,
    ENGINE_STUCK,
    CRASH_LOOP,
    QUARANTINED,
};

const char *const rd_trouble_reasons[] = {
    [STARTING] = "starting",
    [STOPPING] = "stopping",
    [NO_ENGINE] = "no_engine",
    [ENGINE_STUCK] = "engine_stuck",
    [CRASH_LOOP] = "crash_loop",
    [QUARANTINED] = "quarantined",
    NULL,
};

static enum rd_phase phase;
static bool has_engine; /* that serves */
static uint64_t died_ns[LOOP_DEATHS], deaths;

static uv_timer_t ticker;
static uint64_t last_pulse;
static struct rd_stopwatch silence; /* since the pulse was last seen to change */

static uint64_t silent_seconds(void)
{
    uint64_t pulse = has_engine ? RD_LOAD(rd_sampler_stats()->heartbeat_ns, RELAXED) : 0;

    if (!has_engine || pulse != last_pulse)
        silence = rd_stopwatch_start();
    last_pulse = pulse;
    return rd_stopwatch_read(&silence, RD_SECOND) / RD_SECOND;
}

static void on_tick(uv_timer_t *timer)
{
    (void)timer;
    silent_seconds();
}

void rd_health_open(void)
{
    uv_timer_init(uv_default_loop(), &ticker);
    uv_timer_start(&ticker, on_tick, TICK_MS, TICK_MS);
}

void rd_health_close(void)
{
    uv_close((uv_handle_t *)&ticker, NULL);
}

void rd_health_set_phase(enum rd_phase now)
{
    phase = now;
}

void rd_health_engine_started(void)
{
    has_engine = true;
    silence = rd_stopwatch_start();
}

void rd_health_engine_died(void)
{
    has_engine = false;
    died_ns[deaths++ % LOOP_DEATHS] = rd_now_ns();
}

static bool is_crash_loop(void)
{
    uint64_t first = died_ns[deaths % LOOP_DEATHS], last = died_ns[(deaths - 1) % LOOP_DEATHS];

    return deaths >= LOOP_DEATHS && last - first < LOOP_SECONDS * RD_SECOND &&
           rd_now_ns() - last < CALM_SECONDS * RD_SECOND;
}

__attribute__((format(printf, 4, 5))) static void add(json_object *troubles, const char *reason,
                                                      const char *remedy, const char *format, ...)
{
    json_object *trouble = json_object_new_object();
    char message[sizeof(struct rd_error)];
    va_list args;

    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    rd_json_set_string(trouble, "reason", reason);
    rd_json_set_string(trouble, "message", message);
    rd_json_set_string(trouble, "remedy", remedy);
    json_object_array_add(troubles, trouble);
}

static void add_of_daemon(json_object *troubles)
{
    const char *const *name = rd_trouble_reasons;
    uint64_t silent = silent_seconds();

    if (phase == RD_PHASE_STARTING)
        add(troubles, name[STARTING], "wait; a first start compiles every kernel",
            "the configured kernels are not all loaded yet");
    else if (phase == RD_PHASE_STOPPING)
        add(troubles, name[STOPPING], "start it again once it has gone", "the daemon is stopping");
    else if (!has_engine)
        add(troubles, name[NO_ENGINE], "wait, and see the daemon's log for why",
            "the engine has died, and calls wait for the next");
    if (silent >= STUCK_SECONDS)
        add(troubles, name[ENGINE_STUCK],
            "see `dmesg | grep NVRM`; kill the engine, and the daemon starts another",
            "the engine has shown no life for %" PRIu64 " s", silent);
    if (is_crash_loop())
        add(troubles, name[CRASH_LOOP], "see the daemon's log, and unload the kernel to blame",
            "%d engines have died within %d s", LOOP_DEATHS, LOOP_SECONDS);
}

static bool add_quarantine(json_object *troubles, const struct rd_kernel *kernel)
{
    bool is_out = kernel->bad_hook || kernel->quarantined;

    if (is_out)
        add(troubles, rd_trouble_reasons[QUARANTINED],
            "mend it and `ringctl load` it again, or `ringctl resume` it",
            "%s does not serve, as %s", kernel->version->plan.id,
            kernel->quarantined ? "it kept faulting" : RD_BAD_HOOK);
    return is_out;
}

static void add_of_kernel(json_object *troubles, const char *id)
{
    struct rd_error err;
    const struct rd_kernel *kernel = rd_kernels_find(id, &err);

    if (!kernel)
        add(troubles, "unknown_kernel", "`ringctl load` it", "no such kernel is loaded");
    else if (!add_quarantine(troubles, kernel) && kernel->paused)
        add(troubles, "paused", "`ringctl resume` it", "%s is paused", id);
}

json_object *rd_health_troubles(const char *id)
{
    json_object *troubles = json_object_new_array();

    add_of_daemon(troubles);
    if (id)
        add_of_kernel(troubles, id);
    else
        RD_EACH_LOADED (kernel)
            add_quarantine(troubles, kernel);
    return troubles;
}

bool rd_health_is_alive(void)
{
    return silent_seconds() < LOST_SECONDS;
}
