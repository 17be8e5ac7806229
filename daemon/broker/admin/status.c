/* What the daemon says of itself: the answers to list and status. The loop's thread only. */
#include "daemon/broker/admin/status.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/wire/lane_memory.h"

/* For an engine that is missing, stuck, or at a long command. ringctl waits a little longer. */
#define TIMEOUT_MS 3000

/* One command that goes round, once for each kernel. */
struct status_query {
    struct rd_admin *admin;
    struct rd_completion *completion; /* NULL once it has had its answer */
    uv_timer_t timeout;
    struct rd_command command;
    uint32_t next;
    struct rd_loaded_kernel *kernel; /* the one asked about; NULL when none is left */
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

const char *rd_report_state(const struct rd_loaded_kernel *kernel, enum rd_kernel_state state)
{
    if (kernel->holds & RD_HOLD_QUARANTINE)
        return rd_state_names[QUARANTINED];
    return rd_state_names[kernel->holds || state > RD_STATE_PAUSED ? RD_STATE_PAUSED : state];
}

const char *const rd_placement_names[] = {
    [RD_PLACEMENT_RESIDENT] = "resident", [RD_PLACEMENT_ON_DEMAND] = "on_demand",
    [RD_PLACEMENT_WAITING] = "waiting",   [RD_PLACEMENT_PARKED] = "parked",
    [RD_PLACEMENT_HELD] = "held",         NULL,
};

const char *rd_report_placement(const struct rd_loaded_kernel *kernel)
{
    enum rd_placement placement = kernel->counters->scheduling.placement;

    return rd_placement_names[kernel->holds || placement > RD_PLACEMENT_HELD ? RD_PLACEMENT_HELD
                                                                             : placement];
}

void rd_report_scheduling(json_object *entry, const struct rd_loaded_kernel *kernel)
{
    rd_json_set_string(entry, "placement", rd_report_placement(kernel));
    rd_json_set_u64(entry, "evictions", kernel->counters->evictions);
    rd_json_set_u64(entry, "waited_us", kernel->counters->waited_ns / RD_US);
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

json_object *rd_report_kernels(struct rd_admin *admin)
{
    json_object *report = json_object_new_object(), *list = json_object_new_array();

    RD_EACH_LOADED (admin->registry, each) {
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

static json_object *report_journal(const struct rd_journal_stats *stats)
{
    json_object *journal = json_object_new_object();

    rd_json_set_u64(journal, "bytes", RD_LOAD(stats->bytes, RELAXED));
    rd_json_set_u64(journal, "syncs", RD_LOAD(stats->syncs, RELAXED));
    rd_json_set_u64(journal, "written_bytes", RD_LOAD(stats->written_bytes, RELAXED));
    return journal;
}

json_object *rd_report_daemon(struct rd_admin *admin)
{
    struct rd_net_status net = admin->net_status(admin);
    json_object *status = json_object_new_object(), *engine = json_object_new_object();

    rd_json_set_string(engine, "name", admin->supervisor->target.name);
    rd_json_set_string(engine, "device", admin->supervisor->target.hello.device);
    rd_json_set_i64(engine, "pid", rd_engine_pid(admin->supervisor->engine));
    rd_json_set_u64(engine, "restarts", rd_supervisor_restarts(admin->supervisor));
    rd_json_set_u64(engine, "faults", admin->supervisor->policy.faults);
    rd_json_set_bool(engine, "probation", rd_fault_policy_on_probation(&admin->supervisor->policy));
    rd_json_set_bool(engine, "careful", admin->supervisor->policy.careful.active);

    rd_json_set_string(status, "version", RINGD_VERSION);
    rd_json_set_i64(status, "pid", getpid());
    rd_json_set_u64(status, "uptime_s", (rd_now_ns() - admin->started_ns) / RD_SECOND);
    json_object_object_add(status, "engine", engine);
    json_object_object_add(status, "listeners", json_object_get(net.listeners));
    json_object_object_add(status, "events", json_object_get(net.events));
    json_object_object_add(status, "nats", admin->nats_status(admin));
    rd_json_set_string(status, "metrics", net.metrics_url);
    rd_json_set_string(status, "state_dir", admin->supervisor->engine->state_dir->path);
    json_object_object_add(status, "journal", report_journal(&admin->sampler->stats->journal));
    json_object_object_add(status, "dormant", rd_stored_dormant(admin->loader->store));
    rd_json_set_u64(status, "connections", rd_peers_count(admin->peers));
    json_object_object_add(status, "troubles", rd_health_troubles(admin->health, NULL));
    return status;
}

static json_object *make_status(struct rd_admin *admin, json_object *kernels)
{
    json_object *status = rd_report_daemon(admin);

    set_kernels(status, kernels);
    return status;
}

static json_object *add_stats(struct status_query *query, const struct rd_loaded_kernel *kernel,
                              const struct rd_engine_answer *stats)
{
    json_object *entry = add_entry(query->kernels, kernel->version);

    rd_json_set_string(entry, "state", rd_report_state(kernel, stats->state));
    rd_json_set_string(entry, "reason", kernel->holds & RD_HOLD_BAD_HOOK ? RD_BAD_HOOK : NULL);
    rd_report_scheduling(entry, kernel);
    rd_json_set_u64(entry, "lanes", kernel->callers);
    rd_json_set_u64(entry, "launches", stats->launches);
    rd_json_set_u64(entry, "messages", stats->messages);
    rd_snapshots_report(entry, kernel, stats);
    rd_json_set_string(entry, "manifest", kernel->version->manifest);
    rd_quarantine_report(&query->admin->registry->quarantine, kernel, entry);
    return entry;
}

static void answer_without_engine(uv_timer_t *timer)
{
    static const char *const unknown[] = {"placement", "launches", "messages", "writes"};
    struct status_query *query = timer->data;

    for (struct rd_loaded_kernel *each = rd_registry_from(query->admin->registry, query->next);
         each; each = rd_registry_from(query->admin->registry, each->index + 1)) {
        json_object *entry = add_stats(query, each, &(struct rd_engine_answer){0});

        for (size_t i = 0; i < sizeof unknown / sizeof *unknown; i++)
            json_object_object_add(entry, unknown[i], NULL);
        if (!each->holds)
            rd_json_set_string(entry, "state", "unknown");
    }
    rd_complete(query->completion, make_status(query->admin, query->kernels));
    query->completion = NULL;
}

static bool write_stats(struct rd_command *command, struct rd_engine_command *message)
{
    struct status_query *query = RD_OWNER(command, struct status_query, command);

    query->kernel = rd_registry_from(query->admin->registry, query->next);
    if (!query->kernel)
        return false;
    message->op = RD_OP_STATS;
    message->kernel = query->kernel->index;
    return true;
}

static void on_stats(struct rd_command *command, const struct rd_engine_answer *answer)
{
    struct status_query *query = RD_OWNER(command, struct status_query, command);

    if (query->completion && answer->error.status) {
        json_object_put(query->kernels);
        rd_complete_error(query->completion, &answer->error);
    } else if (query->completion && query->kernel) {
        rd_counters_add_scheduling(query->kernel->counters, answer->scheduling);
        rd_registry_note_saved(query->kernel, answer->saved_ms, answer->saved_writes);
        add_stats(query, query->kernel, answer);
        query->next = query->kernel->index + 1;
        rd_engine_submit_again(query->admin->supervisor->engine, command);
        return;
    } else if (query->completion) {
        rd_complete(query->completion, make_status(query->admin, query->kernels));
    }
    uv_close((uv_handle_t *)&query->timeout, rd_free_handle_data);
}

void rd_report_status(struct rd_admin *admin, struct rd_completion *completion)
{
    struct status_query *query = rd_operation_alloc(completion, sizeof *query);

    if (!query)
        return;
    *query = (struct status_query){
        .admin = admin,
        .completion = completion,
        .command = {write_stats, on_stats, .retries = RD_COMMAND_RETRIES},
        .kernels = json_object_new_array(),
    };
    uv_timer_init(&admin->registry->loop->uv, &query->timeout);
    query->timeout.data = query;
    uv_timer_start(&query->timeout, answer_without_engine, TIMEOUT_MS, 0);
    rd_engine_submit(admin->supervisor->engine, &query->command);
}
