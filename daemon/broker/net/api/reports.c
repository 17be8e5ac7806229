/* Health, metadata, configuration, statistics and the index. The loop's thread only. */
#include "daemon/broker/net/api/reports.h"

#include "daemon/broker/net/api/model.h"
#include "daemon/broker/net/api/signature.h"

#define PLATFORM "ringd"

/* Each adds an empty container to an object, or with a NULL key to an array, and returns it. */

static json_object *add(json_object *owner, const char *key, json_object *value)
{
    if (key)
        json_object_object_add(owner, key, value);
    else
        json_object_array_add(owner, value);
    return value;
}

static json_object *add_array(json_object *owner, const char *key)
{
    return add(owner, key, json_object_new_array());
}

static json_object *add_object(json_object *owner, const char *key)
{
    return add(owner, key, json_object_new_object());
}

/* Whether the daemon, or with an `id` that kernel, serves. If not, `entry` may be told why. */
static bool serves(struct rd_admin *admin, const char *id, json_object *entry)
{
    json_object *troubles = rd_health_troubles(admin->health, id);
    bool serves = !rd_json_length(troubles);

    if (entry && !serves)
        rd_json_set_string(entry, "reason",
                           rd_json_string(json_object_array_get_idx(troubles, 0), "message", ""));
    json_object_put(troubles);
    return serves;
}

static void describe_server(json_object *report)
{
    static const char *const extensions[] = {
        "binary_tensor_data", "model_configuration", "schedule_policy",
        "sequence",           "sequence(string_id)", "statistics",
    };
    json_object *list;

    rd_json_set_string(report, "name", "ringd");
    rd_json_set_string(report, "version", RINGD_VERSION);
    list = add_array(report, "extensions");
    for (size_t i = 0; i < sizeof extensions / sizeof *extensions; i++)
        add(list, NULL, json_object_new_string(extensions[i]));
}

/* ---- One model ---- */

enum dialect {
    METADATA,
    CONFIG,
};

static int list_tensors(json_object *list, struct rd_callee callee, bool of_request,
                        enum dialect dialect, struct rd_error *err)
{
    unsigned first_axis = dialect == CONFIG && callee.kernel->triton.max_batch_size;
    struct rd_scratch scratch = {0};
    struct rd_signature signature;
    int status = rd_signature_of(&signature, callee, of_request, &scratch, err);

    for (unsigned i = 0; !status && i < signature.count; i++) {
        const struct rd_tensor_spec *spec = &signature.tensors[i];
        json_object *entry, *shape;

        if (spec->hidden)
            continue;
        entry = add_object(list, NULL);
        rd_json_set_string(entry, "name", spec->name);
        if (dialect == CONFIG)
            rd_json_set_string(entry, "data_type", spec->datatype->config_name);
        else
            rd_json_set_string(entry, "datatype", spec->datatype->name);
        shape = add_array(entry, dialect == CONFIG ? "dims" : "shape");
        for (unsigned axis = first_axis; axis < spec->rank || !axis; axis++)
            add(shape, NULL, json_object_new_int64(spec->rank ? spec->shape[axis] : 1));
        if (dialect == CONFIG && spec->optional)
            rd_json_set_bool(entry, "optional", true);
    }
    rd_scratch_free(&scratch);
    return status;
}

static void describe_model(json_object *report, const struct rd_api_model *model,
                           enum dialect dialect, struct rd_error *err)
{
    const struct rd_description *kernel = &model->kernel->description;
    struct rd_callee callee = {kernel, model->message};
    bool is_config = dialect == CONFIG;

    rd_json_set_string(report, "name", model->name);
    if (!is_config)
        add(add_array(report, "versions"), NULL, json_object_new_string(model->version));
    rd_json_set_string(report, "platform", PLATFORM);
    if (is_config) {
        rd_json_set_string(report, "backend", PLATFORM);
        rd_json_set_u64(report, "max_batch_size", kernel->triton.max_batch_size);
    }
    if (!list_tensors(add_array(report, is_config ? "input" : "inputs"), callee, true, dialect,
                      err))
        list_tensors(add_array(report, is_config ? "output" : "outputs"), callee, false, dialect,
                     err);
    if (is_config && kernel->messages[model->message].access == RD_ACCESS_KEYED)
        add_object(report, "sequence_batching");
}

static void add_duration(json_object *owner, const char *key, uint64_t count, uint64_t ns)
{
    json_object *duration = add_object(owner, key);

    rd_json_set_u64(duration, "count", count);
    rd_json_set_u64(duration, "ns", ns);
}

/* Only the time on the device is measured. Clients expect every key all the same. */
static void add_statistics(json_object *list, const struct rd_api_model *model,
                           const struct rd_kernel_counters *counters)
{
    uint64_t good = rd_counters_total(counters, RD_OUTCOME_OK), bad = 0;
    json_object *entry = add_object(list, NULL), *times;

    for (unsigned outcome = 0; outcome < RD_OUTCOME_OK; outcome++)
        bad += rd_counters_total(counters, outcome);
    rd_json_set_string(entry, "name", model->name);
    rd_json_set_string(entry, "version", model->version);
    rd_json_set_u64(entry, "last_inference", 0);
    rd_json_set_u64(entry, "inference_count", good);
    rd_json_set_u64(entry, "execution_count", good);
    times = add_object(entry, "inference_stats");
    add_duration(times, "success", good, counters->took.sum_ns);
    add_duration(times, "fail", bad, 0);
    add_duration(times, "queue", good, 0);
    add_duration(times, "compute_input", good, 0);
    add_duration(times, "compute_infer", good, counters->took.sum_ns);
    add_duration(times, "compute_output", good, 0);
    add_duration(times, "cache_hit", 0, 0);
    add_duration(times, "cache_miss", 0, 0);
    add_array(entry, "batch_stats");
}

static void report_on_model(json_object *report, struct rd_admin *admin,
                            const struct rd_identity *who, const struct rd_report_query *query,
                            struct rd_error *err)
{
    struct rd_api_model model = {0};
    struct rd_error absent;
    bool is_probe = query->kind == RD_REPORT_MODEL_READY;
    bool found = !rd_api_model_find(&model, admin, who, query->model, query->version,
                                    is_probe ? &absent : err);

    if (is_probe)
        rd_json_set_bool(report, "ready", found && serves(admin, model.kernel->plan.id, NULL));
    else if (found && query->kind == RD_REPORT_MODEL)
        describe_model(report, &model, METADATA, err);
    else if (found && query->kind == RD_REPORT_CONFIG)
        describe_model(add_object(report, "config"), &model, CONFIG, err);
    else if (found)
        add_statistics(add_array(report, "model_stats"), &model,
                       rd_registry_find(admin->registry, model.kernel->plan.id, err)->counters);
    rd_api_model_release(&model);
}

/* ---- All models ---- */

static void add_to_index(json_object *list, struct rd_admin *admin,
                         const struct rd_api_model *model, bool only_ready)
{
    json_object *entry = add_object(list, NULL);
    bool ready;

    rd_json_set_string(entry, "name", model->name);
    rd_json_set_string(entry, "version", model->version);
    ready = serves(admin, model->kernel->plan.id, entry);
    rd_json_set_string(entry, "state", ready ? "READY" : "UNAVAILABLE");
    if (only_ready && !ready)
        json_object_array_del_idx(list, rd_json_length(list) - 1, 1);
}

static void report_on_all(json_object *report, struct rd_admin *admin,
                          const struct rd_identity *who, const struct rd_report_query *query)
{
    bool is_index = query->kind == RD_REPORT_INDEX;
    json_object *list = add_array(report, is_index ? "models" : "model_stats");

    RD_EACH_LOADED (admin->registry, each) {
        struct rd_api_model model = {0};
        struct rd_error hidden;
        bool visible =
            !rd_api_model_find(&model, admin, who, rd_api_model_name(each->version), "", &hidden);

        if (visible && is_index)
            add_to_index(list, admin, &model, query->only_ready);
        else if (visible)
            add_statistics(list, &model, each->counters);
        rd_api_model_release(&model);
    }
}

json_object *rd_report(struct rd_admin *admin, const struct rd_identity *who,
                       const struct rd_report_query *query, struct rd_error *err)
{
    json_object *report = json_object_new_object();

    if (query->kind == RD_REPORT_LIVE)
        rd_json_set_bool(report, "live", rd_health_is_alive(admin->health));
    else if (query->kind == RD_REPORT_READY)
        rd_json_set_bool(report, "ready", serves(admin, NULL, NULL));
    else if (query->kind == RD_REPORT_SERVER)
        describe_server(report);
    else if (query->kind == RD_REPORT_INDEX ||
             (query->kind == RD_REPORT_STATISTICS && !*query->model))
        report_on_all(report, admin, who, query);
    else
        report_on_model(report, admin, who, query, err);
    if (!err->status)
        return report;
    json_object_put(report);
    return NULL;
}
