/*
 * The answer to `activity`. It holds totals, of which whoever asks twice can make rates. The loop's
 * thread only.
 */
#include "daemon/broker/admin/activity.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/broker/admin/status.h"
#include "daemon/broker/admin/unmatched.h"

struct query {
    struct rd_admin *admin;
    struct rd_completion *completion;
    struct rd_task sampled;
};

static json_object *add_object(json_object *list)
{
    json_object *entry = json_object_new_object();

    json_object_array_add(list, entry);
    return entry;
}

static json_object *set_array(json_object *object, const char *key)
{
    json_object *list = json_object_new_array();

    json_object_object_add(object, key, list);
    return list;
}

static void add_kernel(json_object *kernels, const struct rd_loaded_kernel *kernel)
{
    const struct rd_kernel_counters *counters = kernel->counters;
    json_object *entry = add_object(kernels), *took;
    uint64_t requests = 0;

    for (unsigned i = 0; i < RD_OUTCOMES; i++)
        requests += rd_counters_total(counters, i);
    rd_json_set_string(entry, "id", kernel->version->plan.id);
    rd_json_set_string(entry, "state", rd_report_state(kernel, counters->state));
    rd_report_scheduling(entry, kernel);
    rd_json_set_u64(entry, "lanes", kernel->callers);
    rd_json_set_u64(entry, "requests", requests);
    rd_json_set_u64(entry, "errors", requests - rd_counters_total(counters, RD_OUTCOME_OK));
    rd_json_set_u64(entry, "depth", counters->depth);
    rd_json_set_u64(entry, "device_bytes", counters->device_bytes);
    rd_json_set_u64(entry, "pinned_bytes", counters->pinned_bytes);
    took = set_array(entry, "took");
    for (unsigned i = 0; i < RD_COUNTER_BUCKETS; i++)
        json_object_array_add(took, json_object_new_uint64(counters->took.bucket[i]));
}

/* `serial` tells it from every other caller that there has been on that transport. */
static json_object *add_caller(json_object *callers, enum rd_transport transport, uint64_t serial)
{
    json_object *entry = add_object(callers);

    rd_json_set_string(entry, "transport", rd_transport_name(transport));
    rd_json_set_u64(entry, "serial", serial);
    return entry;
}

static void add_lanes(json_object *callers, const struct rd_loaded_kernel *kernel)
{
    const struct rd_kernel_counters *counters = kernel->counters;
    pid_t broker = getpid();

    for (uint32_t i = 0; i < counters->lane_end; i++) {
        const struct rd_lane_counters *lane = &counters->lanes[i];
        json_object *entry;

        /* The pool's lanes carry socket callers, who are listed as themselves. */
        if (!lane->last.serial || lane->last.pid == broker)
            continue;
        entry = add_caller(callers, RD_VIA_LANE, lane->last.serial);
        rd_json_set_i64(entry, "pid", lane->last.pid);
        rd_json_set_u64(entry, "uid", lane->last.uid);
        rd_json_set_string(entry, "kernel", kernel->version->plan.id);
        rd_json_set_u64(entry, "requests", lane->requests);
        rd_json_set_u64(entry, "errors", lane->errors);
        rd_json_set_u64(entry, "depth", lane->last.depth);
    }
}

static void add_peer(const struct rd_peer_info *info, void *callers)
{
    const struct rd_identity *who = &info->who;
    json_object *entry, *fallbacks;

    if (info->admin || who->transport == RD_VIA_LANE)
        return;
    entry = add_caller(callers, who->transport, info->serial);
    if (rd_identity_is_local(who)) {
        rd_json_set_i64(entry, "pid", who->pid);
        rd_json_set_u64(entry, "uid", who->uid);
    } else {
        rd_json_set_string(entry, "address", who->address);
        rd_json_set_u64(entry, "port", who->port);
        rd_json_set_string(entry, "certificate", *who->name ? who->name : NULL);
    }
    rd_json_set_string(entry, "kernel", *info->kernel ? info->kernel : NULL);
    rd_json_set_u64(entry, "requests", info->messages);
    rd_json_set_u64(entry, "errors", info->errors);
    rd_json_set_u64(entry, "depth", info->running);
    rd_json_set_u64(entry, "took_ns", info->took_ns);
    fallbacks = set_array(entry, "fallbacks");
    for (unsigned i = 0; i < info->fallback_count; i++) {
        json_object *fallback = add_object(fallbacks);

        rd_json_set_string(fallback, "kernel", info->fallbacks[i].kernel);
        rd_json_set_string(fallback, "reason", info->fallbacks[i].reason);
    }
}

static json_object *make_rlimits(void)
{
    json_object *rlimits = json_object_new_object();
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        rd_json_set_u64(rlimits, "open_files", limit.rlim_cur);
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0)
        rd_json_set_u64(rlimits, "locked_bytes", limit.rlim_cur);
    return rlimits;
}

static void on_sampled(struct rd_task *task)
{
    struct query *query = RD_OWNER(task, struct query, sampled);
    json_object *activity = rd_report_daemon(query->admin);
    json_object *kernels = set_array(activity, "kernels"),
                *callers = set_array(activity, "callers");

    rd_json_set_u64(activity, "clock_ns", rd_now_ns());
    rd_json_set_u64(activity, "sampled_ns", query->admin->sampler->fresh_ns);
    rd_json_set_u64(activity, "first_bucket_ns", 1u << RD_COUNTER_SHIFT);
    rd_json_set_u64(activity, "device_bytes", query->admin->sampler->stats->total_bytes);
    rd_json_set_u64(activity, "device_free_bytes", query->admin->sampler->stats->free_bytes);
    json_object_object_add(activity, "rlimits", make_rlimits());
    json_object_object_add(
        activity, "unmatched",
        rd_unmatched(query->admin->registry, rd_config_in_force(query->admin->reloader), NULL));
    RD_EACH_LOADED (query->admin->registry, kernel) {
        add_kernel(kernels, kernel);
        add_lanes(callers, kernel);
    }
    rd_peers_each(query->admin->peers, add_peer, callers);
    rd_complete(query->completion, activity);
    free(query);
}

void rd_activity_ask(struct rd_admin *admin, struct rd_completion *completion)
{
    struct query *query = rd_operation_alloc(completion, sizeof *query);

    if (!query)
        return;
    *query = (struct query){admin, completion, {.run = on_sampled}};
    rd_sampler_refresh(admin->sampler, &query->sampled);
}
