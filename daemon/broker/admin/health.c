/*
 * The daemon's troubles, from what the broker already knows and from the engine's heartbeat. The
 * loop's thread only.
 */
#include "daemon/broker/admin/health.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <uv.h>

#include "proto/wire/lane_memory.h"

#define TICK_MS 900 /* under the second that one gap between readings may count for */
#define LOOP_DEATHS RD_REMEMBERED_DEATHS
#define LOOP_SECONDS 60
#define CALM_SECONDS 10 /* without a death end a crash loop */
#define STUCK_SECONDS 3 /* its heartbeat comes every second */
#define LOST_SECONDS 60 /* longer than the driver takes over anything */

enum reason {
    STARTING,
    STOPPING,
    NO_ENGINE,
    ENGINE_STUCK,
    CRASH_LOOP,
    QUARANTINED,
    DISK,
};

const char *const rd_trouble_reasons[] = {
    [STARTING] = "starting",
    [STOPPING] = "stopping",
    [NO_ENGINE] = "no_engine",
    [ENGINE_STUCK] = "engine_stuck",
    [CRASH_LOOP] = "crash_loop",
    [QUARANTINED] = "quarantined",
    [DISK] = "disk",
    NULL,
};

static uint64_t silent_seconds(struct rd_health *health)
{
    struct rd_supervisor *supervisor = health->supervisor;
    uint64_t heartbeat =
        supervisor->serving ? RD_LOAD(health->sampler->stats->heartbeat_ns, RELAXED) : 0;

    if (!supervisor->serving || heartbeat != health->last_heartbeat ||
        health->engines != supervisor->engines)
        health->silence = rd_stopwatch_start();
    health->last_heartbeat = heartbeat;
    health->engines = supervisor->engines;
    return rd_stopwatch_read(&health->silence, RD_SECOND) / RD_SECOND;
}

static void on_tick(uv_timer_t *timer)
{
    silent_seconds(RD_OWNER(timer, struct rd_health, ticker));
}

void rd_health_open(struct rd_health *health, struct rd_supervisor *supervisor,
                    struct rd_sampler *sampler)
{
    health->supervisor = supervisor;
    health->sampler = sampler;
    rd_background_timer_init(sampler->loop, &health->ticker);
    uv_timer_start(&health->ticker, on_tick, TICK_MS, TICK_MS);
}

static bool is_crash_loop(struct rd_health *health)
{
    uint64_t deaths = health->supervisor->deaths;
    uint64_t first = health->supervisor->died_ns[deaths % LOOP_DEATHS],
             last = health->supervisor->died_ns[(deaths - 1) % LOOP_DEATHS];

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

static void add_of_daemon(struct rd_health *health, json_object *troubles)
{
    const char *const *name = rd_trouble_reasons;
    const struct rd_journal_stats *journal = &health->sampler->stats->journal;
    uint64_t silent = silent_seconds(health);

    if (health->phase == RD_PHASE_STARTING)
        add(troubles, name[STARTING], "wait; a first start compiles every kernel",
            "the configured kernels are not all loaded yet");
    else if (health->phase == RD_PHASE_STOPPING)
        add(troubles, name[STOPPING], "start it again once it has gone", "the daemon is stopping");
    else if (!health->supervisor->serving)
        add(troubles, name[NO_ENGINE], "wait, and see the daemon's log for why",
            "the engine has died, and calls wait for the next");
    if (silent >= STUCK_SECONDS)
        add(troubles, name[ENGINE_STUCK],
            "see `dmesg | grep NVRM`; kill the engine, and the daemon starts another",
            "the engine has shown no life for %" PRIu64 " s", silent);
    /* acquire: pairs with the release in the engine's rd_publish_disk_trouble() */
    if (RD_LOAD(journal->refusing, ACQUIRE))
        add(troubles, name[DISK], "make room in the state directory, or mend its disk",
            "writes are refused: %.400s", journal->cause.text);
    if (is_crash_loop(health))
        add(troubles, name[CRASH_LOOP], "see the daemon's log, and unload the kernel to blame",
            "%d engines have died within %d s", LOOP_DEATHS, LOOP_SECONDS);
}

static bool add_quarantine(json_object *troubles, const struct rd_loaded_kernel *kernel)
{
    bool is_out = kernel->holds & RD_FAULT_HOLDS;

    if (is_out)
        add(troubles, rd_trouble_reasons[QUARANTINED],
            "mend it and `ringctl load` it again, or `ringctl resume` it",
            "%s does not serve, as %s", kernel->version->plan.id,
            kernel->holds & RD_HOLD_QUARANTINE ? "it kept faulting" : RD_BAD_HOOK);
    return is_out;
}

static void add_of_kernel(struct rd_health *health, json_object *troubles, const char *id)
{
    struct rd_error err;
    const struct rd_loaded_kernel *kernel =
        rd_registry_find(health->supervisor->registry, id, &err);

    if (!kernel)
        add(troubles, "unknown_kernel", "`ringctl load` it", "no such kernel is loaded");
    else if (!add_quarantine(troubles, kernel) && kernel->holds)
        add(troubles, "paused", "`ringctl resume` it", "%s is paused", id);
}

json_object *rd_health_troubles(struct rd_health *health, const char *id)
{
    json_object *troubles = json_object_new_array();

    add_of_daemon(health, troubles);
    if (id)
        add_of_kernel(health, troubles, id);
    else
        RD_EACH_LOADED (health->supervisor->registry, kernel)
            add_quarantine(troubles, kernel);
    return troubles;
}

bool rd_health_is_alive(struct rd_health *health)
{
    return silent_seconds(health) < LOST_SECONDS;
}
