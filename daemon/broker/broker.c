/* The order in which the daemon's parts start and stop. The loop's thread only. */
#include "daemon/broker/broker.h"

#include <signal.h>
#include <stdlib.h>

#include "daemon/broker/admin/control.h"
#include "daemon/broker/admin/unmatched.h"
#include "daemon/broker/base/log.h"
#include "daemon/broker/manage/bulk.h"
#include "daemon/broker/manage/verify.h"

#define TICK_MS 2
#define LATE_NS (50 * RD_MS) /* a longer gap between two ticks is time that did not run */
#define HALT_MS 10000
#define FLUSH_MS 1000
#define LINGER_MS 50

static const int handled[RD_BROKER_SIGNALS] = {SIGTERM, SIGINT, SIGHUP};

/* ---- Stopping ---- */

static void on_tick(uv_timer_t *timer);

static void enter(struct rd_broker *broker, enum rd_stage next, uint64_t most_ms)
{
    broker->stage = next;
    broker->health.phase = RD_PHASE_STOPPING;
    broker->stage_time = rd_stopwatch_start();
    broker->stage_limit_ms = most_ms;
    broker->server.callers.refusing = true;
    broker->attach.refusing = true;
    rd_reload_stop(&broker->reloader);
    rd_snapshots_stop(&broker->snapshotter);
    broker->bridge.calls.refusing = next > RD_STAGE_DRAINING;
    rd_nats_leave(&broker->bridge);
    uv_timer_start(&broker->ticker, on_tick, 0, TICK_MS);
}

/* Unless the engine has stopped in order, nobody knows which requests in the lanes ran. */
static void release_engine(struct rd_broker *broker, bool halted)
{
    if (broker->stage >= RD_STAGE_FLUSHING)
        return;
    enter(broker, RD_STAGE_FLUSHING, FLUSH_MS);
    rd_supervisor_stop(&broker->supervisor);
    rd_engine_close(&broker->engine);
    rd_compile_close(&broker->compiler);
    rd_forget_kernels(&broker->loader, halted ? RINGD_E_UNAVAILABLE : RINGD_E_DISCONNECTED);
}

static bool has_state(struct rd_broker *broker)
{
    RD_EACH_LOADED (&broker->registry, each)
        if (each->version->plan.state_count)
            return true;
    return false;
}

static void on_stopped(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct rd_broker *broker = RD_OWNER(command, struct rd_broker, stop);
    int status = answer->error.status;

    if (status && broker->stage == RD_STAGE_HALTING && has_state(broker)) {
        rd_log_as(RD_LOG_NOT_SAVED, NULL, "changes that the disk lacks are lost: %s",
                  answer->error.text);
        rd_systemd_failed(&broker->systemd, answer->error.text);
        broker->exit_status = EXIT_FAILURE;
    }
    release_engine(broker, status != RINGD_E_INTERRUPTED && status != RINGD_E_UNAVAILABLE);
}

/* The loop then ends by itself, once the engine and the compilers have exited. */
static void close_all(struct rd_broker *broker)
{
    rd_nats_close(&broker->bridge);
    rd_attach_close(&broker->attach);
    rd_event_ring_reader_close(&broker->reader);
    rd_server_close(&broker->server);
    rd_dedup_set_limits(&broker->batches.dedup, &(struct rd_limits){0}); /* empties it */
    rd_lane_grants_close(&broker->grants);
    rd_spare_lanes_close(&broker->lane_table.spares);
    uv_close((uv_handle_t *)&broker->ticker, NULL);
    for (size_t i = 0; i < RD_BROKER_SIGNALS; i++) {
        uv_close((uv_handle_t *)&broker->signals[i], NULL);
        signal(handled[i], SIG_IGN);
    }
}

static void on_tick(uv_timer_t *timer)
{
    struct rd_broker *broker = RD_OWNER(timer, struct rd_broker, ticker);
    struct rd_server_load load = rd_server_load(&broker->server);
    bool overdue =
        rd_stopwatch_read(&broker->stage_time, LATE_NS) >= broker->stage_limit_ms * RD_MS;

    rd_nats_add_load(&broker->bridge, &load);
    if (broker->stage == RD_STAGE_DRAINING && (!load.running || overdue)) {
        enter(broker, RD_STAGE_HALTING, HALT_MS);
        broker->supervisor.halted = true;
        broker->stop = (struct rd_command){
            .op = RD_OP_STOP, .done = on_stopped, .retries = RD_COMMAND_RETRIES};
        rd_engine_submit(&broker->engine, &broker->stop);
    } else if (broker->stage == RD_STAGE_HALTING && overdue && has_state(broker)) {
        rd_log("still waiting for the kernels to stop and for their state to be saved");
        enter(broker, RD_STAGE_HALTING, HALT_MS);
    } else if (broker->stage == RD_STAGE_HALTING && overdue) {
        rd_log_warning("the engine did not stop in %d ms; hanging up on its callers", HALT_MS);
        release_engine(broker, false);
    } else if (broker->stage == RD_STAGE_FLUSHING && !load.running && (!load.unsent || overdue)) {
        enter(broker, RD_STAGE_LINGERING, LINGER_MS);
    } else if (broker->stage == RD_STAGE_LINGERING && (!load.connections || overdue)) {
        close_all(broker);
    }
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct rd_broker *broker = handle->data;

    if (broker->stage > RD_STAGE_SERVING)
        return;
    if (number == SIGHUP) {
        rd_reload(&broker->reloader, NULL);
        return;
    }
    rd_log("stopping on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
    rd_systemd_stopping(&broker->systemd);
    if (broker->stage == RD_STAGE_SERVING)
        enter(broker, RD_STAGE_DRAINING, rd_config_in_force(&broker->reloader)->limits.drain_ms);
    else
        release_engine(broker, false);
}

static void fail(struct rd_supervisor *supervisor, const struct rd_error *err)
{
    struct rd_broker *broker = RD_OWNER(supervisor, struct rd_broker, supervisor);

    rd_log_error("%s", err->text);
    if (broker->stage != RD_STAGE_STARTING && has_state(broker))
        rd_log_as(
            RD_LOG_NOT_SAVED, NULL,
            "with no engine, writes under `durability: memory` since their last commit are lost");
    rd_systemd_failed(&broker->systemd, err->text);
    broker->exit_status = EXIT_FAILURE;
    release_engine(broker, false);
}

/* ---- What lower layers ask of higher ones ---- */

/* At the start and at each reload. `config` lasts until the next call that succeeds. */
static int apply_settings(struct rd_reloader *reloader, const struct rd_config *config,
                          struct rd_error *err)
{
    struct rd_broker *broker = RD_OWNER(reloader, struct rd_broker, reloader);
    const struct rd_limits *limits = &config->limits;

    /* First, as it alone can fail. */
    if (rd_server_configure(&broker->server, config, err))
        return err->status;
    broker->compiler.limit = *limits;
    broker->transfers.timeout_ms = limits->stall_ms;
    broker->registry.quarantine.rules = config->quarantine;
    rd_topics_set_limit(&broker->topics, limits->topics);
    rd_quotas_set_limits(&broker->quotas, limits);
    rd_peers_set_limits(&broker->peers, limits);
    rd_call_batches_set_limits(&broker->batches, limits);
    rd_acl_set(&broker->acl, config->access, config->nats ? &config->nats->kernels : NULL);
    rd_lane_grants_review(&broker->grants);
    rd_snapshots_set_interval(&broker->snapshotter, config->snapshot_ms);
    rd_nats_set(&broker->bridge, config->nats);
    return 0;
}

static void on_control(struct rd_call_batches *batches, struct rd_peer *peer,
                       const struct rd_frame *frame, struct rd_completion *completion)
{
    rd_control_ask(&RD_OWNER(batches, struct rd_broker, batches)->admin, peer, &frame->header,
                   frame->payload, completion);
}

static struct rd_net_status net_status(struct rd_admin *admin)
{
    return rd_server_status(&RD_OWNER(admin, struct rd_broker, admin)->server);
}

static json_object *nats_status(struct rd_admin *admin)
{
    return rd_nats_report(&RD_OWNER(admin, struct rd_broker, admin)->bridge);
}

/* ---- Starting ---- */

static void on_kernels(struct rd_completion *completion, int status, const char *text,
                       json_object *result)
{
    struct rd_broker *broker = RD_OWNER(completion, struct rd_broker, starter);
    json_object *listeners = broker->server.call_urls;
    struct rd_error err;

    (void)text;
    json_object_put(result);
    if (broker->stage != RD_STAGE_STARTING)
        return;
    if (status)
        rd_fail(&err, RINGD_E_BAD_MANIFEST, "not starting without every configured kernel");
    if (status || rd_routes_settle(&broker->checker, &err)) {
        fail(&broker->supervisor, &err);
        return;
    }
    rd_request_budget_start(&broker->server.callers.budget);
    rd_listener_start(&broker->attach.listener);
    rd_nats_start(&broker->bridge);
    broker->stage = RD_STAGE_SERVING;
    broker->health.phase = RD_PHASE_SERVING;
    for (size_t i = 0; i < json_object_array_length(listeners); i++)
        rd_log("listening on %s", json_object_get_string(json_object_array_get_idx(listeners, i)));
    rd_log_as(RD_LOG_READY, NULL, "ready");
    rd_systemd_ready(&broker->systemd, NULL);
    rd_reload_start(&broker->reloader);
}

/* Stored kernels come second, so that none takes the room of one that the start depends on. */
static void on_configured(struct rd_completion *completion, int status, const char *text,
                          json_object *result)
{
    struct rd_broker *broker = RD_OWNER(completion, struct rd_broker, starter);

    json_object_put(result);
    completion->done = on_kernels;
    if (status)
        on_kernels(completion, status, text, NULL);
    else
        rd_bulk_load_stored(&broker->loader, completion);
}

static void on_engine(struct rd_supervisor *supervisor)
{
    struct rd_broker *broker = RD_OWNER(supervisor, struct rd_broker, supervisor);

    broker->starter.done = on_configured;
    rd_state_dir_note_device(&broker->state_dir, &supervisor->target.hello.figures);
    rd_bulk_load(&broker->loader, &broker->settings->kernels, RD_FOR_CONFIG, &broker->starter);
}

static void start(struct rd_broker *broker)
{
    static const struct rd_supervisor_events events = {on_engine, fail};
    struct rd_supervisor *supervisor = &broker->supervisor;
    struct rd_error err;

    uv_timer_init(&broker->loop.uv, &broker->ticker);
    for (size_t i = 0; i < RD_BROKER_SIGNALS; i++) {
        uv_signal_init(&broker->loop.uv, &broker->signals[i]);
        broker->signals[i].data = broker;
        uv_signal_start(&broker->signals[i], on_signal, handled[i]);
    }
    rd_systemd_open(&broker->systemd, supervisor);
    rd_health_open(&broker->health, supervisor, &broker->sampler);
    /* A caller that finds the call socket without attach.sock concludes that there are no lanes. */
    if (rd_attach_open(&broker->attach, &broker->runtime.attach, &err) ||
        rd_server_open(&broker->server, &broker->batches, &broker->peers, &broker->admin,
                       broker->settings, &broker->runtime, &err) ||
        rd_event_ring_reader_open(&broker->reader, &broker->loop, &broker->registry,
                                  &broker->topics, &err) ||
        apply_settings(&broker->reloader, broker->settings, &err)) {
        fail(supervisor, &err);
        return;
    }
    broker->engine.stats_fd = broker->sampler.memfd;
    broker->engine.event_ring_fd = broker->reader.memfd;
    broker->engine.event_ring_bell_fd = broker->reader.wakeup;
    rd_supervisor_start(supervisor, broker->settings->backend, &events);
}

/* ---- Checking ---- */

static void on_checked(struct rd_completion *completion, int status, const char *text,
                       json_object *result)
{
    struct rd_broker *broker = RD_OWNER(completion, struct rd_broker, starter);

    (void)text;
    if (!status)
        rd_unmatched_log(&broker->registry, broker->settings, result);
    json_object_put(result);
    if (rd_verify_snapshots(&broker->store) && !status)
        rd_log("the configuration is valid");
    else
        broker->exit_status = EXIT_FAILURE;
}

/* ---- Putting it together ---- */

/* From the lowest layer up. Each part is given only those that it uses. */
static void connect_parts(struct rd_broker *b)
{
    pthread_mutex_init(&b->acl.lock, NULL);
    pthread_mutex_init(&b->quotas.lock, NULL);
    rd_lane_grants_init(&b->grants, &b->loop, &b->acl, &b->quotas);
    rd_engine_init(&b->engine, &b->loop, &b->state_dir);

    rd_registry_init(&b->registry, &b->loop);
    b->store = (struct rd_kernel_store){
        .loop = &b->loop, .state_dir = &b->state_dir, .runtime_dir = b->runtime.dir};
    b->checker.engine = &b->engine;
    b->checker.registry = &b->registry;
    b->checker.store = &b->store;
    rd_topics_init(&b->topics);

    rd_peers_init(&b->peers, &b->quotas);
    b->lane_table = (struct rd_lane_table){
        .loop = &b->loop, .engine = &b->engine, .registry = &b->registry, .grants = &b->grants};
    rd_spare_lanes_init(&b->lane_table.spares, &b->loop, &b->sampler);
    b->subscriptions =
        (struct rd_kernel_subscriptions){.lane_table = &b->lane_table, .topics = &b->topics};
    rd_call_batches_init(&b->batches, &b->loop, &b->registry, &b->acl, &b->topics);
    b->batches.on_control = on_control;

    rd_supervisor_init(&b->supervisor, &b->engine, &b->registry, &b->reader);
    b->supervisor.policy.sampler = &b->sampler;
    rd_snapshots_init(&b->snapshotter, &b->engine, &b->registry);
    b->transfers.supervisor = &b->supervisor;
    b->transfers.snapshotter = &b->snapshotter;
    b->loader = (struct rd_loader){.engine = &b->engine,
                                   .compiler = &b->compiler,
                                   .registry = &b->registry,
                                   .store = &b->store,
                                   .checker = &b->checker,
                                   .sampler = &b->sampler,
                                   .reader = &b->reader,
                                   .lane_table = &b->lane_table,
                                   .subscriptions = &b->subscriptions,
                                   .snapshotter = &b->snapshotter,
                                   .supervisor = &b->supervisor,
                                   .configured = &b->settings->kernels};

    rd_reload_init(&b->reloader, &b->loader, &b->systemd);
    b->reloader.apply = apply_settings;
    b->admin = (struct rd_admin){.registry = &b->registry,
                                 .supervisor = &b->supervisor,
                                 .loader = &b->loader,
                                 .sampler = &b->sampler,
                                 .peers = &b->peers,
                                 .acl = &b->acl,
                                 .topics = &b->topics,
                                 .health = &b->health,
                                 .reloader = &b->reloader,
                                 .started_ns = rd_now_ns(),
                                 .started_at = time(NULL),
                                 .net_status = net_status,
                                 .nats_status = nats_status};

    b->attach.admin = &b->admin;
    b->attach.lane_table = &b->lane_table;
    b->attach.transfers = &b->transfers;
    rd_nats_bridge_init(&b->bridge, &b->supervisor, &b->batches, &b->peers);
}

struct rd_broker *rd_broker_new(const struct rd_flags *flags, const struct rd_config *config,
                                struct rd_error *err)
{
    /* Zeroed by the system, so the unused parts of its tables take no memory. */
    struct rd_broker *broker = calloc(1, sizeof *broker);

    if (!broker) {
        rd_fail_errno(err, "cannot start");
        return NULL;
    }
    if (rd_loop_open(&broker->loop, err)) {
        free(broker);
        return NULL;
    }
    broker->settings = broker->reloader.first = config;
    broker->reloader.given = flags;
    broker->compiler.runtime_dir = broker->runtime.dir;
    broker->compiler.cache_dir = config->cache_dir;
    broker->compiler.limit = config->limits;
    connect_parts(broker);
    return broker;
}

/* Disturbs no running daemon. */
static int find_paths(struct rd_broker *b, struct rd_error *err)
{
    if (rd_runtime_find(&b->runtime, b->settings->runtime_dir, err) ||
        rd_compile_open(&b->compiler, &b->loop, &b->state_dir, err))
        return err->status;
    return rd_state_dir_find(&b->state_dir, b->settings->state_dir, b->runtime.dir, err);
}

/* Takes the directories, which stay locked until the process exits. */
static int claim(struct rd_broker *b, struct rd_error *err)
{
    if (rd_runtime_claim(&b->runtime, b->settings->socket_group, err) ||
        rd_state_dir_claim(&b->state_dir, err) || rd_stored_open(&b->store, err))
        return err->status;
    rd_recall_load(&b->batches.dedup.recall, b->state_dir.path, b->settings->limits.resend_ms);
    return rd_sampler_open(&b->sampler, &b->loop, &b->engine, &b->registry, err);
}

int rd_broker_run(struct rd_broker *broker, bool check_only)
{
    struct rd_error err;
    int status;

    if (find_paths(broker, &err) || (!check_only && claim(broker, &err))) {
        rd_log_error("%s", err.text);
        broker->exit_status = EXIT_FAILURE;
    } else if (check_only) {
        broker->starter.done = on_checked;
        rd_bulk_check(&broker->loader, &broker->settings->kernels, &broker->starter);
    } else {
        start(broker);
    }
    rd_loop_run(&broker->loop);
    rd_reload_close(&broker->reloader);
    rd_stored_close(&broker->store);
    rd_server_free(&broker->server);
    status = broker->exit_status;
    if (!broker->bridge.abandoned) {
        rd_topic_table_clear(&broker->topics.table);
        free(broker);
    }
    return status;
}
