/* The order in which the daemon's parts start and stop. The loop's thread only. */
#include "daemon/broker/broker.h"

#include <signal.h>
#include <stdlib.h>

#include "daemon/broker/attach.h"
#include "daemon/broker/events.h"
#include "daemon/broker/health.h"
#include "daemon/broker/lanes.h"
#include "daemon/broker/lifecycle.h"
#include "daemon/broker/log.h"
#include "daemon/broker/peers.h"
#include "daemon/broker/report.h"
#include "daemon/broker/roster.h"
#include "daemon/broker/sampler.h"
#include "daemon/broker/server.h"
#include "daemon/broker/service.h"
#include "daemon/broker/statedir.h"
#include "daemon/broker/supervisor.h"
#include "daemon/broker/transfer.h"

#define TICK_MS 2
#define HALT_MS 10000
#define FLUSH_MS 1000
#define LINGER_MS 50

enum stage {
    STARTING, /* callers can connect, and wait */
    SERVING,
    DRAINING,  /* new work is refused, and batches in flight have limits.drain_ms */
    HALTING,   /* the engine stops every kernel between two messages */
    FLUSHING,  /* the lanes have ended, so every batch gets its outcomes and leaves */
    LINGERING, /* NNG does not say when it has written a connection's last reply */
};

static const int stop_signals[] = {SIGTERM, SIGINT};
#define STOP_SIGNALS (sizeof stop_signals / sizeof *stop_signals)

static const struct rd_config *settings;
static struct rd_runtime runtime;
static uv_signal_t signals[STOP_SIGNALS];
static uv_timer_t ticker;
static enum stage stage;
static uint64_t stage_ends;
static int exit_status;

/* ---- Stopping ---- */

static void on_tick(uv_timer_t *timer);

static void enter(enum stage next, uint64_t most_ms)
{
    stage = next;
    rd_health_set_phase(RD_PHASE_STOPPING);
    stage_ends = uv_now(uv_default_loop()) + most_ms;
    rd_server_refuse();
    rd_attach_refuse();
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
    (void)command;
    (void)fds;
    let_go(answer->error.status == RINGD_OK);
}

/* The loop then ends by itself, once the engine and the compilers have exited. */
static void close_all(void)
{
    rd_attach_close();
    rd_http_close();
    rd_sampler_close();
    rd_events_close();
    rd_server_close();
    rd_service_close();
    uv_close((uv_handle_t *)&ticker, NULL);
    for (size_t i = 0; i < STOP_SIGNALS; i++) {
        uv_close((uv_handle_t *)&signals[i], NULL);
        signal(stop_signals[i], SIG_IGN);
    }
}

static void on_tick(uv_timer_t *timer)
{
    static struct rd_command stop = {.write = write_stop, .done = on_stopped};
    struct rd_server_load load = rd_server_load();
    bool overdue = uv_now(timer->loop) >= stage_ends;

    if (stage == DRAINING && (!load.running || overdue)) {
        enter(HALTING, HALT_MS);
        rd_engine_submit(&stop);
    } else if (stage == HALTING && overdue) {
        rd_log("the engine did not stop in %d ms; hanging up on its callers", HALT_MS);
        let_go(false);
    } else if (stage == FLUSHING && !load.running && (!load.unsent || overdue)) {
        enter(LINGERING, LINGER_MS);
    } else if (stage == LINGERING && (!load.connections || overdue)) {
        close_all();
    }
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)handle;
    if (stage > SERVING)
        return;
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
    rd_service_failed(err->text);
    exit_status = EXIT_FAILURE;
    let_go(false);
}

/* ---- Starting ---- */

static void on_kernels(bool all_good)
{
    json_object *listeners = rd_server_listeners();
    struct rd_error err;

    if (stage != STARTING)
        return;
    if (!all_good)
        rd_fail(&err, RINGD_E_BAD_MANIFEST, "not starting without every configured kernel");
    if (!all_good || rd_server_start(&err)) {
        fail(&err);
        return;
    }
    rd_attach_start();
    stage = SERVING;
    rd_health_set_phase(RD_PHASE_SERVING);
    for (size_t i = 0; i < json_object_array_length(listeners); i++)
        rd_log("listening on %s", json_object_get_string(json_object_array_get_idx(listeners, i)));
    rd_log_as(RD_LOG_READY, NULL, "ready");
    rd_service_ready(NULL);
}

static void on_engine(void)
{
    rd_roster_load(&settings->kernels, on_kernels);
}

static void start(void)
{
    static const struct rd_supervisor_events events = {on_engine, fail};
    struct rd_error err;

    uv_timer_init(uv_default_loop(), &ticker);
    for (size_t i = 0; i < STOP_SIGNALS; i++) {
        uv_signal_init(uv_default_loop(), &signals[i]);
        uv_signal_start(&signals[i], on_signal, stop_signals[i]);
    }
    rd_service_open();
    rd_report_start();
    rd_quarantine_set_rules(&settings->quarantine);
    rd_transfers_set_patience(settings->limits.stall_ms);
    if (rd_server_open(settings, &runtime, &err) || rd_attach_open(&runtime.attach, &err) ||
        rd_events_open(&settings->events, &runtime, &err) || rd_sampler_open(&err) ||
        rd_http_listen(&settings->metrics, &err))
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
        (claim && (rd_runtime_claim(&runtime, &err) || rd_statedir_claim(&err))) ||
        rd_loop_open(&err)) {
        rd_log("%s", err.text);
        exit_status = EXIT_FAILURE;
    } else {
        begin();
        rd_loop_run();
    }
    rd_statedir_release();
    rd_runtime_release(&runtime);
    return exit_status;
}

int rd_broker_serve(const struct rd_config *config)
{
    return run(config, true, start);
}

/* ---- Checking ---- */

static void on_checked(bool all_good)
{
    if (all_good)
        rd_log("the configuration is valid");
    else
        exit_status = EXIT_FAILURE;
}

static void check(void)
{
    rd_roster_check(&settings->kernels, on_checked);
}

int rd_broker_check(const struct rd_config *config)
{
    return run(config, false, check);
}
