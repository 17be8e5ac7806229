/* The daemon's side of systemd's notification protocol. The loop's thread only. */
#include "daemon/broker/admin/systemd.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "proto/base/clock.h"

#define TICK_MS 1000
#define TICKS_PER_WATCHDOG 4

/* Each time that the engine has moved this much, it gets this long more: enough for an fsync. */
#define PROGRESS_BYTES (1u << 20)
#define EXTENSION_US 120000000u

/* All that the engine has read and written, which is mostly snapshots; 0 if it cannot be told. */
static uint64_t engine_traffic(struct rd_systemd *systemd)
{
    char path[32], line[64];
    uint64_t bytes = 0;
    FILE *file;

    snprintf(path, sizeof path, "/proc/%d/io", rd_engine_pid(systemd->supervisor->engine));
    if (!(file = fopen(path, "re")))
        return 0;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line + 1, "char:", 5))
            bytes += strtoull(line + 6, NULL, 10);
    fclose(file);
    return bytes;
}

/* Only progress buys time, so an engine that hangs still runs into the unit's limit. */
static void extend_timeout(struct rd_systemd *systemd)
{
    uint64_t traffic = engine_traffic(systemd);

    if (traffic < systemd->counted) /* another engine */
        systemd->counted = 0;
    if (traffic - systemd->counted < PROGRESS_BYTES)
        return;
    systemd->counted = traffic;
    sd_notifyf(0, "EXTEND_TIMEOUT_USEC=%u", EXTENSION_US);
}

static void describe(struct rd_systemd *systemd, char status[static RD_SYSTEMD_STATUS_BYTES])
{
    const struct rd_engine_target *target = &systemd->supervisor->target;
    unsigned kernels = 0, paused = 0;

    RD_EACH_LOADED (systemd->supervisor->registry, k) {
        kernels++;
        paused += k->holds != 0;
    }
    snprintf(status, sizeof systemd->last_status,
             "Serving on %s (%.128s). Kernels: %u, paused: %u, engine restarts: %u%s", target->name,
             target->hello.device, kernels, paused, rd_supervisor_restarts(systemd->supervisor),
             systemd->refusal_note);
}

static void refresh_status(struct rd_systemd *systemd)
{
    char status[RD_SYSTEMD_STATUS_BYTES];

    describe(systemd, status);
    if (strcmp(status, systemd->last_status) == 0)
        return;
    memcpy(systemd->last_status, status, sizeof status);
    sd_notifyf(0, "STATUS=%s", status);
}

static void on_tick(uv_timer_t *timer)
{
    struct rd_systemd *systemd = RD_OWNER(timer, struct rd_systemd, ticker);

    if (systemd->watched)
        sd_notify(0, "WATCHDOG=1");
    if (systemd->serving)
        refresh_status(systemd);
    else
        extend_timeout(systemd);
}

void rd_systemd_open(struct rd_systemd *systemd, struct rd_supervisor *supervisor)
{
    uint64_t watchdog_us, period_ms = TICK_MS;

    systemd->supervisor = supervisor;
    rd_background_timer_init(supervisor->engine->loop, &systemd->ticker);
    if (sd_notify(0, "STATUS=Starting the engine and loading kernels") == 0)
        return;
    systemd->watched = sd_watchdog_enabled(0, &watchdog_us) > 0;
    if (systemd->watched && watchdog_us / 1000 / TICKS_PER_WATCHDOG < period_ms)
        period_ms = watchdog_us / 1000 / TICKS_PER_WATCHDOG + 1;
    uv_timer_start(&systemd->ticker, on_tick, period_ms, period_ms);
}

/* In the texts below, a newline would begin a notification of its own. */

void rd_systemd_ready(struct rd_systemd *systemd, const char *refusal)
{
    char why[256];

    *systemd->refusal_note = '\0';
    if (refusal)
        snprintf(systemd->refusal_note, sizeof systemd->refusal_note,
                 ". The last reload was refused: %s",
                 rd_printable(why, sizeof why, refusal, strlen(refusal)));
    systemd->serving = true;
    describe(systemd, systemd->last_status);
    sd_notifyf(0, "READY=1\nSTATUS=%s", systemd->last_status);
}

void rd_systemd_reloading(struct rd_systemd *systemd)
{
    systemd->serving = false;
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64 "\nSTATUS=Reloading", rd_now_ns() / 1000);
}

void rd_systemd_stopping(struct rd_systemd *systemd)
{
    systemd->serving = false;
    sd_notify(0, "STOPPING=1\nSTATUS=Finishing calls and saving state");
}

void rd_systemd_failed(struct rd_systemd *systemd, const char *why)
{
    char text[sizeof(struct rd_error)];

    systemd->serving = false;
    sd_notifyf(0, "STATUS=Failed: %s", rd_printable(text, sizeof text, why, strlen(why)));
}
