/* The daemon's side of systemd's notification protocol. The loop's thread only. */
#include "daemon/broker/service.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/loop.h"
#include "daemon/broker/supervision/engine.h"
#include "daemon/broker/supervision/supervisor.h"
#include "proto/base/clock.h"
#include "proto/base/text.h"

#define TICK_MS 1000
#define TICKS_PER_WATCHDOG 4

/* Each time that the engine has moved this much, it gets this long more: enough for an fsync. */
#define PROGRESS_BYTES (1u << 20)
#define EXTENSION_US 120000000u

static uv_timer_t ticker; /* on the loop, so that a stuck loop misses the watchdog */
static bool watched, serving, stopping;
static char refusal_note[320], last_status[640];

/* All that the engine has read and written, which is mostly snapshots; 0 if it cannot be told. */
static uint64_t engine_traffic(void)
{
    char path[32], line[64];
    uint64_t bytes = 0;
    FILE *file;

    snprintf(path, sizeof path, "/proc/%d/io", rd_engine_pid());
    if (!(file = fopen(path, "re")))
        return 0;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line + 1, "char:", 5))
            bytes += strtoull(line + 6, NULL, 10);
    fclose(file);
    return bytes;
}

/* Only progress buys time, so an engine that hangs still runs into the unit's limit. */
static void extend_timeout(void)
{
    static uint64_t counted;
    uint64_t traffic = engine_traffic();

    if (traffic < counted) /* another engine */
        counted = 0;
    if (traffic - counted < PROGRESS_BYTES)
        return;
    counted = traffic;
    sd_notifyf(0, "EXTEND_TIMEOUT_USEC=%u", EXTENSION_US);
}

static void describe(char status[static sizeof last_status])
{
    const struct rd_target *target = rd_supervisor_target();
    unsigned kernels = 0, paused = 0;

    for (struct rd_kernel *k = rd_kernels_from(0); k; k = rd_kernels_from(k->index + 1)) {
        kernels++;
        paused += k->paused;
    }
    snprintf(status, sizeof last_status,
             "Serving on %s (%.128s). Kernels: %u, paused: %u, engine restarts: %u%s", target->name,
             target->hello.device, kernels, paused, rd_supervisor_restarts(), refusal_note);
}

static void refresh_status(void)
{
    char status[sizeof last_status];

    describe(status);
    if (strcmp(status, last_status) == 0)
        return;
    memcpy(last_status, status, sizeof status);
    sd_notifyf(0, "STATUS=%s", status);
}

static void on_tick(uv_timer_t *timer)
{
    (void)timer;
    if (watched)
        sd_notify(0, "WATCHDOG=1");
    if (serving)
        refresh_status();
    else
        extend_timeout();
}

void rd_service_open(void)
{
    uint64_t watchdog_us, period_ms = TICK_MS;

    uv_timer_init(uv_default_loop(), &ticker);
    if (sd_notify(0, "STATUS=Starting the engine and loading kernels") == 0)
        return;
    watched = sd_watchdog_enabled(0, &watchdog_us) > 0;
    if (watched && watchdog_us / 1000 / TICKS_PER_WATCHDOG < period_ms)
        period_ms = watchdog_us / 1000 / TICKS_PER_WATCHDOG + 1;
    uv_timer_start(&ticker, on_tick, period_ms, period_ms);
    uv_unref((uv_handle_t *)&ticker);
}

void rd_service_close(void)
{
    uv_close((uv_handle_t *)&ticker, NULL);
}

/* In the texts below, a newline would begin a notification of its own. */

void rd_service_ready(const char *refusal)
{
    char why[256];

    if (stopping)
        return;
    *refusal_note = '\0';
    if (refusal)
        snprintf(refusal_note, sizeof refusal_note, ". The last reload was refused: %s",
                 rd_printable(why, sizeof why, refusal, strlen(refusal)));
    serving = true;
    describe(last_status);
    sd_notifyf(0, "READY=1\nSTATUS=%s", last_status);
}

void rd_service_reloading(void)
{
    if (stopping)
        return;
    serving = false;
    sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64 "\nSTATUS=Reloading", rd_now_ns() / 1000);
}

void rd_service_stopping(void)
{
    serving = false;
    stopping = true;
    sd_notify(0, "STOPPING=1\nSTATUS=Finishing calls and saving state");
}

void rd_service_failed(const char *why)
{
    char text[sizeof(struct rd_error)];

    serving = false;
    stopping = true;
    sd_notifyf(0, "STATUS=Failed: %s", rd_printable(text, sizeof text, why, strlen(why)));
}
