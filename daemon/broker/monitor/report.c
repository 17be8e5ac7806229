/* What the daemon says of itself: the answers to ping, list and status. The loop's thread only. */
#include "daemon/broker/monitor/report.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/broker/calls/peers.h"
#include "daemon/broker/kernels/kernels.h"
#include "daemon/broker/monitor/health.h"
#include "daemon/broker/nats/nats.h"
#include "daemon/broker/net/server.h"
#include "daemon/broker/state/snapshots.h"
#include "daemon/broker/state/statedir.h"
#include "daemon/broker/state/stored.h"
#include "daemon/broker/supervision/careful.h"
#include "daemon/broker/supervision/engine.h"
#include "daemon/broker/supervision/inquest.h"
#include "daemon/broker/supervision/supervisor.h"
#include "proto/base/clock.h"
#include "proto/base/json.h"

/* For an engine that is missing, stuck, or at a long command. ringctl waits a little longer. */
#define PATIENCE_MS 3000

/* One command that goes round, once for each kernel. */
struct survey {
    struct rd_asker *asker; /* NULL once it has had its answer */
    uv_timer_t patience;
    struct rd_command command;
    uint32_t next;
    const struct rd_kernel *kernel; /* the one asked about; NULL when none is left */
    json_object *kernels;
};

#define QUARANTINED (RD_STATE_PAUSED + 1) /* which to the engine is a pause */

const char *const rd_state_names[] = {
    [RD_STATE_RUNNING] = "running",
    [RD_STATE_PARKED] = "parked",
    [RD_STATE_PAUSED] = "paused",
    [QUARANTINED] = "quarantined",
    NULL,
};

static uint64_t started_ns;
static time_t started_at;

void rd_report_start(void)
{
    started_ns = rd_now_ns();
    started_at = time(NULL);
}

time_t rd_report_start_time(void)
{
    return started_at;
}

const char *rd_report_state(const struct rd_kernel *kernel, enum rd_kernel_state state)
{
    if (kernel->quarantined)
        return rd_state_names[QUARANTINED];
    return rd_state_names[kernel->paused || state > RD_STATE_PAUSED ? RD_STATE_PAUSED : state];
}

json_object *rd_report_identity(void)
{
    json_object *identity = json_object_new_object();

    rd_json_set_string(identity, "version", RINGD_VERSION);
    rd_json_set_string(identity, "engine", rd_supervisor_target()->name);
    rd_json_set_string(identity, "device", rd_supervisor_target()->hello.device);
    return identity;
}

static json_object *add_entry(json_object *list, const struct rd_version *version)
{
    json_object *entry = json_object_new_object();

    rd_json_set_string(entry, "id", version->plan.id);
    rd_json_set_string(entry, "mode", rd_mode_names[version->description.mode]);
    json_object_array_add(list, entry);
    return entry;
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(rd_json_string(*(json_object *const *)a, "id", ""),
                  rd_json_string(*(json_object *const *)b, "id", ""));
}

/* Sorted, as their order in the table is that in which they happened to compile. */
static void set_kernels(json_object *report, json_object *list)
{
    json_object_array_sort(list, compare_ids);
    json_object_object_add(report, "kernels", list);
}

json_object *rd_report_kernels(void)
{
    json_object *report = json_object_new_object(), *list = json_object_new_array();

    RD_EACH_LOADED (each) {
        const struct rd_schema *schema = each->version->description.schema;
        json_object *entry = add_entry(list, each->version), *names = json_object_new_array();

        for (unsigned i = 0; i < schema->message_count; i++)
            json_object_array_add(names, json_object_new_string(schema->messages[i].name));
        rd_json_set_u64(entry, "schema", schema->hash);
        json_object_object_add(entry, "messages", names);
    }
    set_kernels(report, list);
    return report;
}

json_object *rd_report_daemon(void)
{
    json_object *status = json_object_new_object(), *engine = json_object_new_object();

    rd_json_set_string(engine, "name", rd_supervisor_target()->name);
    rd_json_set_string(engine, "device", rd_supervisor_target()->hello.device);
    rd_json_set_i64(engine, "pid", rd_engine_pid());
    rd_json_set_u64(engine, "restarts", rd_supervisor_restarts());
    rd_json_set_u64(engine, "faults", rd_inquest_faults());
    rd_json_set_bool(engine, "probation", rd_inquest_on_probation());
    rd_json_set_bool(engine, "careful", rd_is_careful());

    rd_json_set_string(status, "version", RINGD_VERSION);
    rd_json_set_i64(status, "pid", getpid());
    rd_json_set_u64(status, "uptime_s", (rd_now_ns() - started_ns) / RD_SECOND);
    json_object_object_add(status, "engine", engine);
    json_object_object_add(status, "listeners", json_object_get(rd_server_listeners()));
    json_object_object_add(status, "events", json_object_get(rd_server_events_listeners()));
    json_object_object_add(status, "nats", rd_nats_report());
    rd_json_set_string(status, "metrics", rd_server_metrics_url());
    rd_json_set_string(status, "state_dir", rd_statedir());
    json_object_object_add(status, "dormant", rd_stored_dormant());
    rd_json_set_u64(status, "connections", rd_peers_count());
    json_object_object_add(status, "troubles", rd_health_troubles(NULL));
    return status;
}

static json_object *make_status(json_object *kernels)
{
    json_object *status = rd_report_daemon();

    set_kernels(status, kernels);
    return status;
}

static json_object *add_stats(struct survey *survey, const struct rd_kernel *kernel,
                              const struct rd_engine_answer *stats)
{
    json_object *entry = add_entry(survey->kernels, kernel->version);

    rd_json_set_string(entry, "state", rd_report_state(kernel, stats->state));
    rd_json_set_string(entry, "reason", kernel->bad_hook ? RD_BAD_HOOK : NULL);
    rd_json_set_u64(entry, "lanes", kernel->callers);
    rd_json_set_u64(entry, "launches", stats->launches);
    rd_json_set_u64(entry, "messages", stats->messages);
    rd_snapshots_report(entry, kernel, stats);
    rd_json_set_string(entry, "manifest", kernel->version->manifest);
    rd_quarantine_report(kernel, entry);
    return entry;
}

static void answer_without_engine(uv_timer_t *timer)
{
    static const char *const unknown[] = {"launches", "messages", "writes"};
    struct survey *survey = timer->data;

    for (struct rd_kernel *each = rd_kernels_from(survey->next); each;
         each = rd_kernels_from(each->index + 1)) {
        json_object *entry = add_stats(survey, each, &(struct rd_engine_answer){0});

        for (size_t i = 0; i < sizeof unknown / sizeof *unknown; i++)
            json_object_object_add(entry, unknown[i], NULL);
        if (!each->paused)
            rd_json_set_string(entry, "state", "unknown");
    }
    rd_grant(survey->asker, make_status(survey->kernels));
    survey->asker = NULL;
}

static bool write_stats(struct rd_command *command, struct rd_engine_command *message,
                        struct rd_fds *fds, struct rd_error *err)
{
    struct survey *survey = RD_OWNER(command, struct survey, command);

    (void)fds;
    (void)err;
    survey->kernel = rd_kernels_from(survey->next);
    if (!survey->kernel)
        return false;
    message->op = RD_OP_STATS;
    message->kernel = survey->kernel->index;
    return true;
}

static void on_stats(struct rd_command *command, const struct rd_engine_answer *answer,
                     struct rd_fds *fds)
{
    struct survey *survey = RD_OWNER(command, struct survey, command);

    (void)fds;
    if (survey->asker && answer->error.status) {
        json_object_put(survey->kernels);
        rd_refuse(survey->asker, &answer->error);
    } else if (survey->asker && survey->kernel) {
        add_stats(survey, survey->kernel, answer);
        survey->next = survey->kernel->index + 1;
        rd_engine_submit_first(command);
        return;
    } else if (survey->asker) {
        rd_grant(survey->asker, make_status(survey->kernels));
    }
    uv_close((uv_handle_t *)&survey->patience, rd_free_handle_data);
}

void rd_report_status(struct rd_asker *asker)
{
    struct survey *survey = malloc(sizeof *survey);

    if (!survey) {
        rd_refuse_no_memory(asker);
        return;
    }
    *survey = (struct survey){
        .asker = asker,
        .command = {write_stats, on_stats, .retries = RD_COMMAND_RETRIES},
        .kernels = json_object_new_array(),
    };
    uv_timer_init(uv_default_loop(), &survey->patience);
    survey->patience.data = survey;
    uv_timer_start(&survey->patience, answer_without_engine, PATIENCE_MS, 0);
    rd_engine_submit(&survey->command);
}
