/* The order in which the daemon's parts start and stop. The loop's thread only. */
#include "daemon/broker/broker.h"

#include <signal.h>
#include <stdlib.h>

#include "daemon/broker/calls/attach.h"
#include "daemon/broker/events/uplink.h"
#include "daemon/broker/kernels/lifecycle.h"
#include "daemon/broker/kernels/links.h"
#include "daemon/broker/kernels/roster.h"
#include "daemon/broker/log.h"
#include "daemon/broker/monitor/health.h"
#include "daemon/broker/monitor/report.h"
#include "daemon/broker/monitor/sampler.h"
#include "daemon/broker/nats/nats.h"
#include "daemon/broker/net/server.h"
#include "daemon/broker/reload.h"
#include "daemon/broker/service.h"
#include "daemon/broker/state/audit.h"
#include "daemon/broker/state/snapshots.h"
#include "daemon/broker/state/statedir.h"
#include "daemon/broker/state/stored.h"
#include "daemon/broker/supervision/engine.h"
#include "daemon/broker/supervision/supervisor.h"
#include "daemon/broker/unmatched.h"
#include "proto/base/stopwatch.h"

#define TICK_MS 2
#define LATE_NS (50 * RD_MS) /* a longer gap between two ticks is time that did not run */
#define HALT_MS 10000
#define FLUSH_MS 1000
#define LINGER_MS 50

enum stage {
    STARTING, /* callers can connect, and wait */
    SERVING,
    DRAINING,  /* new work is refused, and batches in flight have limits.drain_ms */
    HALTING,   /* the engine stops every kernel between two messages, and saves their state */
    FLUSHING,  /* the lanes have ended, so every batch gets its outcomes and leaves */
    LINGERING, /* closing a TCP socket with input unread would drop its last replies */
};

static const int handled[] = {SIGTERM, SIGINT, SIGHUP};
#define SIGNALS (sizeof handled / sizeof *handled)

static const struct rd_config *settings;
static struct rd_runtime runtime;
static uv_signal_t signals[SIGNALS];
static uv_timer_t ticker;
static enum stage stage;
static struct rd_stopwatch stage_time;
static uint64_t stage_limit_ms;
static int exit_status;

/* ---- Stopping ---- */

static void on_tick(uv_timer_t *timer);

static void enter(enum stage next, uint64_t most_ms)
{
    stage = next;
    rd_health_set_phase(RD_PHASE_STOPPING);
    stage_time = rd_stopwatch_start();
    stage_limit_ms = most_ms;
    rd_server_refuse();
    rd_attach_refuse();
    rd_reload_stop();
    rd_snapshots_stop();
    rd_nats_leave(next > DRAINING);
    uv_timer_start(&ticker, on_tick, 0, TICK_MS);
}

/* Unless the engine has stopped in order, nobody knows which requests in the lanes ran. */
static void let_go(bool halted)
{
    if (stage >= FLUSHING)
        return;
    enter(FLUSHING, FLUSH_MS);
    rd_supervisor_stop();
    rd_engine_close();
    rd_compile_close();
    rd_forget_kernels(halted ? RINGD_E_UNAVAILABLE : RINGD_E_DISCONNECTED);
}

static bool has_state(void)
{
    RD_EACH_LOADED (each)
        if (each->version->plan.state_count)
            return true;
    return false;
}

static bool write_stop(struct rd_command *command, struct rd_engine_command *message,
                       struct rd_fds *fds, struct rd_error *err)
{
    (void)command;
    (void)fds;
    (void)err;
    message->op = RD_OP_STOP;
    return true;
}

static void on_stopped(struct rd_command *command, const struct rd_engine_answer *answer,
                       struct rd_fds *fds)
{
    int status = answer->error.status;

    (void)command;
    (void)fds;
    if (status && stage == HALTING && has_state()) {
        rd_log_as(RD_LOG_NOT_SAVED, NULL, "writes since the last snapshot are lost: %s",
                  answer->error.text);
        rd_service_failed(answer->error.text);
        exit_status = EXIT_FAILURE;
    }
    let_go(status != RINGD_E_INTERRUPTED && status != RINGD_E_UNAVAILABLE);
}

/* The loop then ends by itself, once the engine and the compilers have exited. */
static void close_all(void)
{
    rd_nats_close();
    rd_attach_close();
    rd_health_close();
    rd_sampler_close();
    rd_event_ring_close();
    rd_server_close();
    rd_service_close();
    uv_close((uv_handle_t *)&ticker, NULL);
    for (size_t i = 0; i < SIGNALS; i++) {
        uv_close((uv_handle_t *)&signals[i], NULL);
        signal(handled[i], SIG_IGN);
    }
}

static void on_tick(uv_timer_t *timer)
{
    static struct rd_command stop = {write_stop, on_stopped, .retries = RD_COMMAND_RETRIES};
    struct rd_server_load load = rd_server_load();
    bool overdue = rd_stopwatch_read(&stage_time, LATE_NS) >= stage_limit_ms * RD_MS;

    (void)timer;
    rd_nats_add_load(&load);
    if (stage == DRAINING && (!load.running || overdue)) {
        enter(HALTING, HALT_MS);
        rd_supervisor_halt();
        rd_engine_submit(&stop);
    } else if (stage == HALTING && overdue && has_state()) {
        rd_log("still waiting for the kernels to stop and for their state to be saved");
        enter(HALTING, HALT_MS);
    } else if (stage == HALTING && overdue) {
        rd_log_warning("the engine did not stop in %d ms; hanging up on its callers", HALT_MS);
        let_go(false);
    } else if (stage == FLUSHING && !load.running && (!load.unsent || overdue)) {
        enter(LINGERING, LINGER_MS);
    } else if (stage == LINGERING && (!load.connections || overdue)) {
        close_all();
    }
}

static void on_reloaded(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    (void)asker;
    (void)status;
    (void)text;
    json_object_put(result);
}

static void on_signal(uv_signal_t *handle, int number)
{
    static struct rd_asker nobody = {on_reloaded};

    (void)handle;
    if (stage > SERVING)
        return;
    if (number == SIGHUP) {
        rd_reload(&nobody);
        return;
    }
    rd_log("stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    rd_service_stopping();
    if (stage == SERVING)
        enter(DRAINING, settings->limits.drain_ms);
    else
        let_go(false);
}

static void fail(const struct rd_error *err)
{
    rd_log_error("%s", err->text);
    if (stage != STARTING && has_state())
        rd_log_as(RD_LOG_NOT_SAVED, NULL,
                  "with no engine, writes since the last snapshot are lost");
    rd_service_failed(err->text);
    exit_status = EXIT_FAILURE;
    let_go(false);
}

/* ---- Starting ---- */

static void on_kernels(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    json_object *listeners = rd_server_listeners();
    struct rd_error err;

    (void)asker;
    (void)text;
    json_object_put(result);
    if (stage != STARTING)
        return;
    if (status)
        rd_fail(&err, RINGD_E_BAD_MANIFEST, "not starting without every configured kernel");
    if (status || rd_links_settle(&err)) {
        fail(&err);
        return;
    }
    rd_server_start();
    rd_attach_start();
    rd_nats_start();
    stage = SERVING;
    rd_health_set_phase(RD_PHASE_SERVING);
    for (size_t i = 0; i < json_object_array_length(listeners); i++)
        rd_log("listening on %s", json_object_get_string(json_object_array_get_idx(listeners, i)));
    rd_log_as(RD_LOG_READY, NULL, "ready");
    rd_service_ready(NULL);
    rd_reload_start();
}

/* Stored kernels come second, so that none takes the room of one that the start depends on. */
static void on_configured(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    json_object_put(result);
    asker->answer = on_kernels;
    if (status)
        on_kernels(asker, status, text, NULL);
    else
        rd_roster_revive(asker);
}

static void on_engine(void)
{
    static struct rd_asker starter = {on_configured};

    rd_statedir_note_device(&rd_supervisor_target()->hello.figures);
    rd_roster_load(&settings->kernels, RD_FOR_CONFIG, &starter);
}

static void start(void)
{
    static const struct rd_supervisor_events events = {on_engine, fail};
    struct rd_error err;

    uv_timer_init(uv_default_loop(), &ticker);
    for (size_t i = 0; i < SIGNALS; i++) {
        uv_signal_init(uv_default_loop(), &signals[i]);
        uv_signal_start(&signals[i], on_signal, handled[i]);
    }
    rd_service_open();
    rd_health_open();
    rd_report_start();
    /* A caller that finds the call socket alone concludes that there are no lanes. */
    if (rd_attach_open(&runtime.attach, &err) || rd_server_open(settings, &runtime, &err) ||
        rd_sampler_open(&err) || rd_event_ring_open(&err) || rd_apply_settings(settings, &err))
        fail(&err);
    else
        rd_supervisor_start(settings->backend, &events);
}

static int run(const struct rd_config *config, bool claim, void (*begin)(void))
{
    struct rd_error err;

    settings = config;
    if (rd_runtime_find(&runtime, config->runtime_dir, &err) || rd_compile_open(config, &err) ||
        rd_statedir_find(config->state_dir, runtime.dir, &err) ||
        (claim && (rd_runtime_claim(&runtime, config->socket_group, &err) ||
                   rd_statedir_claim(&err) || rd_stored_open(&err))) ||
        rd_loop_open(&err)) {
        rd_log_error("%s", err.text);
        exit_status = EXIT_FAILURE;
    } else {
        begin();
        rd_loop_run();
    }
    rd_reload_close();
    rd_stored_close();
    rd_statedir_release();
    rd_runtime_release(&runtime);
    return exit_status;
}

int rd_broker_serve(const struct rd_flags *flags, struct rd_config *config)
{
    rd_reload_open(flags, config);
    return run(config, true, start);
}

/* ---- Checking ---- */

static void on_checked(struct rd_asker *asker, int status, const char *text, json_object *result)
{
    (void)asker;
    (void)text;
    if (!status)
        rd_unmatched_log(settings, result);
    json_object_put(result);
    if (rd_audit_snapshots() && !status)
        rd_log("the configuration is valid");
    else
        exit_status = EXIT_FAILURE;
}

static void check(void)
{
    static struct rd_asker checker = {on_checked};

    rd_roster_check(&settings->kernels, &checker);
}

int rd_broker_check(const struct rd_config *config)
{
    return run(config, false, check);
}
