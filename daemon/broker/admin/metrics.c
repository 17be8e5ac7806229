/*
 * The metrics, whose names and labels are public: docs/monitoring.md lists them. No label holds a
 * caller's text, so no caller can add a series. The loop's thread only.
 */
#include "daemon/broker/admin/metrics.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "daemon/broker/admin/status.h"
#include "proto/wire/frame.h"
#include "proto/wire/lane_memory.h"

/* ---- Prometheus's text format 0.0.4: a family is begun, then each of its series is put ---- */

struct page {
    FILE *out;
    const char *name; /* of the family being written */
};

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PUT_BY(page, value, ...) put_series(page, "", LABELS(__VA_ARGS__), (double)(value))
#define PUT(page, value) PUT_BY(page, value, NULL)
#define GAUGE(page, name, help) begin_family(page, "gauge", name, help)
#define COUNTER(page, name, help) begin_family(page, "counter", name, help)
#define HISTOGRAM(page, name, help) begin_family(page, "histogram", name, help)

static double seconds(uint64_t ns)
{
    return (double)ns / (double)RD_SECOND;
}

static void begin_family(struct page *page, const char *type, const char *name, const char *help)
{
    page->name = name;
    fprintf(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void put_quoted(FILE *out, const char *text)
{
    fputc('"', out);
    for (; *text; text++) {
        if (strchr("\\\"\n", *text))
            fputc('\\', out);
        fputc(*text == '\n' ? 'n' : *text, out);
    }
    fputc('"', out);
}

/* `labels` are names and values in turn, and end with NULL. */
static void put_series(struct page *page, const char *suffix, const char *const *labels,
                       double value)
{
    fprintf(page->out, "%s%s", page->name, suffix);
    for (const char *const *label = labels; *label; label += 2) {
        fprintf(page->out, "%c%s=", label == labels ? '{' : ',', label[0]);
        put_quoted(page->out, label[1]);
    }
    fprintf(page->out, "%s %.15g\n", *labels ? "}" : "", value);
}

/* The series of a histogram. A NULL `kernel` leaves that label out. */
static void put_times(struct page *page, const struct rd_histogram *times, const char *kernel)
{
    const char *by = kernel ? "kernel" : NULL;
    uint64_t count = 0;

    for (unsigned i = 0; i < RD_COUNTER_BUCKETS; i++) {
        char bound[32] = "+Inf";

        if (i < RD_COUNTER_BUCKETS - 1)
            snprintf(bound, sizeof bound, "%.12g", seconds(UINT64_C(1) << (RD_COUNTER_SHIFT + i)));
        count += times->bucket[i];
        put_series(page, "_bucket", kernel ? LABELS(by, kernel, "le", bound) : LABELS("le", bound),
                   (double)count);
    }
    put_series(page, "_sum", LABELS(by, kernel), seconds(times->sum_ns));
    put_series(page, "_count", LABELS(by, kernel), (double)count);
}

/* ---- The metrics ---- */

#define PUT_EACH_KERNEL(registry, page, kernel, value) \
    RD_EACH_LOADED (registry, kernel)                  \
    PUT_BY(page, value, "kernel", (kernel)->version->plan.id)

#define PUT_EACH_STATEFUL(registry, page, kernel, value) \
    RD_EACH_LOADED (registry, kernel)                    \
        if ((kernel)->version->plan.state_count)         \
    PUT_BY(page, value, "kernel", (kernel)->version->plan.id)

static void put_daemon(struct rd_admin *admin, struct page *page)
{
    const struct rd_engine_target *target = &admin->supervisor->target;
    json_object *troubles = rd_health_troubles(admin->health, NULL);

    GAUGE(page, "ringd_info", "Always 1; the labels say what runs.");
    PUT_BY(page, 1, "version", RINGD_VERSION, "engine", target->name ? target->name : "", "device",
           target->hello.device);
    GAUGE(page, "ringd_ready", "Whether /readyz answers 200.");
    PUT(page, rd_json_length(troubles) == 0);
    GAUGE(page, "ringd_troubles", "The lines of /readyz, by reason.");
    for (const char *const *reason = rd_trouble_reasons; *reason; reason++) {
        unsigned count = 0;

        for (size_t i = 0; i < rd_json_length(troubles); i++)
            count += !strcmp(rd_json_string(json_object_array_get_idx(troubles, i), "reason", ""),
                             *reason);
        PUT_BY(page, count, "reason", *reason);
    }
    json_object_put(troubles);
    COUNTER(page, "ringd_engine_restarts_total", "Engines started in place of one that died.");
    PUT(page, rd_supervisor_restarts(admin->supervisor));
    COUNTER(page, "ringd_engine_faults_total", "Engines lost to a handler's crash or hang.");
    PUT(page, admin->supervisor->policy.faults);
    GAUGE(page, "ringd_probation", "Whether lanes take turns, until a fault's cause is found.");
    PUT(page, rd_fault_policy_on_probation(&admin->supervisor->policy));
    GAUGE(page, "ringd_sample_age_seconds", "How old the figures from the engine are.");
    PUT(page, seconds(rd_now_ns() - admin->sampler->fresh_ns));
}

/* A series that is born at 1 shows no increase, so those that alerts need are there from 0. */
static bool is_expected(unsigned outcome)
{
    return outcome == RD_OUTCOME_OK || outcome == RD_OUTCOME_HANDLER ||
           outcome == -RINGD_E_EXPIRED || outcome == -RINGD_E_INTERRUPTED ||
           outcome == -RINGD_E_UNDONE || outcome == -RINGD_E_DISK || outcome == -RINGD_E_FAULT ||
           outcome == -RINGD_E_TABLE_FULL;
}

static void put_outcomes(struct page *page, const struct rd_kernel_counters *counters,
                         const char *kernel, bool on_device)
{
    for (unsigned i = 0; i < RD_OUTCOMES; i++) {
        uint64_t count = rd_counters_total(counters, i);

        if (count || (on_device && is_expected(i)))
            PUT_BY(page, count, "kernel", kernel, "status", rd_outcome_name(i));
    }
}

static void put_requests(struct rd_admin *admin, struct page *page)
{
    struct rd_histogram batches = rd_counters_batch_times(&admin->registry->counter_table);

    COUNTER(page, "ringd_requests_total", "Requests answered, on lanes and sockets, by outcome.");
    RD_EACH_LOADED (admin->registry, kernel)
        put_outcomes(page, kernel->counters, kernel->version->plan.id, true);
    put_outcomes(page, &admin->registry->counter_table.broker, RD_BROKER_KERNEL, false);
    put_outcomes(page, &admin->registry->counter_table.unknown_kernel, "", false);

    HISTOGRAM(page, "ringd_run_duration_seconds",
              "Time on the device from claiming a request to its reply.");
    RD_EACH_LOADED (admin->registry, kernel)
        put_times(page, &kernel->counters->took, kernel->version->plan.id);
    HISTOGRAM(page, "ringd_socket_duration_seconds",
              "Time from receiving a message on a socket to having all its replies.");
    put_times(page, &batches, NULL);

    GAUGE(page, "ringd_queue_depth", "Requests in a kernel's lanes that have no reply yet.");
    PUT_EACH_KERNEL(admin->registry, page, kernel, kernel->counters->depth);
    GAUGE(page, "ringd_socket_messages_in_flight", "Messages from sockets that have no reply yet.");
    PUT(page, admin->net_status(admin).running);
    COUNTER(page, "ringd_inbox_messages_total",
            "Messages from kernels that a kernel has taken from its inboxes.");
    PUT_EACH_KERNEL(admin->registry, page, kernel, kernel->counters->inbox_messages);
    GAUGE(page, "ringd_inbox_depth", "Messages from kernels in a kernel's inboxes.");
    PUT_EACH_KERNEL(admin->registry, page, kernel, kernel->counters->inbox_depth);
}

static void put_scheduling(struct rd_registry *registry, struct page *page)
{
    GAUGE(page, "ringd_kernel_placement", "1 for where a kernel is, and 0 for the other places.");
    RD_EACH_LOADED (registry, kernel)
        for (const char *const *each = rd_placement_names; *each; each++)
            PUT_BY(page, *each == rd_report_placement(kernel), "kernel", kernel->version->plan.id,
                   "placement", *each);
    COUNTER(page, "ringd_kernel_evictions_total", "Times that a kernel gave its room to another.");
    PUT_EACH_KERNEL(registry, page, kernel, kernel->counters->evictions);
    COUNTER(page, "ringd_kernel_wait_seconds_total", "Time that a kernel has waited for room.");
    PUT_EACH_KERNEL(registry, page, kernel, seconds(kernel->counters->waited_ns));
}

static void put_kernels(struct rd_admin *admin, struct page *page)
{
    struct rd_registry *registry = admin->registry;

    GAUGE(page, "ringd_kernel_state", "1 for the state that a kernel is in, and 0 for the others.");
    RD_EACH_LOADED (registry, kernel) {
        const char *state = rd_report_state(kernel, kernel->counters->state);

        for (const char *const *each = rd_state_names; *each; each++)
            PUT_BY(page, !strcmp(state, *each), "kernel", kernel->version->plan.id, "state", *each);
    }
    GAUGE(page, "ringd_kernel_interrupted_write", "Whether its state may hold a part of a write.");
    PUT_EACH_KERNEL(registry, page, kernel, kernel->interrupted_write);
    GAUGE(page, "ringd_kernel_device_memory_bytes", "Device memory for a kernel and its state.");
    PUT_EACH_KERNEL(registry, page, kernel, kernel->counters->device_bytes);
    GAUGE(page, "ringd_kernel_pinned_memory_bytes", "Host memory in a kernel's lanes.");
    PUT_EACH_KERNEL(registry, page, kernel, kernel->counters->pinned_bytes);
    GAUGE(page, "ringd_spare_lane_bytes", "Pinned memory of closed lanes, kept for new ones.");
    PUT(page, admin->loader->lane_table->spares.bytes);

    if (!admin->sampler->stats->total_bytes)
        return;
    GAUGE(page, "ringd_device_memory_size_bytes", "All of the device's memory.");
    PUT(page, admin->sampler->stats->total_bytes);
    GAUGE(page, "ringd_device_memory_free_bytes", "Device memory that is still to be had.");
    PUT(page, admin->sampler->stats->free_bytes);
}

static void put_fullness(struct rd_registry *registry, struct page *page, bool capacity)
{
    RD_EACH_LOADED (registry, kernel) {
        const struct rd_kernel_plan *plan = &kernel->version->plan;

        for (uint32_t i = 0; i < plan->state_count; i++) {
            const struct rd_state_plan *state = &plan->states[i];
            uint64_t room = state->per_key ? state->per_key : state->shape[0];

            if (state->per_key || state->growable)
                PUT_BY(page, capacity ? room : kernel->counters->in_use[i], "kernel", plan->id,
                       "state", state->name);
        }
    }
}

static void put_states(struct rd_registry *registry, struct page *page)
{
    GAUGE(page, "ringd_state_used", "Keys in a per-key state, or rows in an array with a length.");
    put_fullness(registry, page, false);
    GAUGE(page, "ringd_state_capacity", "The most that it can hold.");
    put_fullness(registry, page, true);
}

static void put_reloads(struct rd_admin *admin, struct page *page)
{
    COUNTER(page, "ringd_reloads_total", "Times that the configuration was read again.");
    PUT_BY(page, admin->reloader->good, "outcome", "ok");
    PUT_BY(page, admin->reloader->failed, "outcome", "failed");
    GAUGE(page, "ringd_reload_failed", "Whether the last reload failed.");
    PUT(page, admin->reloader->last_failed);
}

/* The sample can be older than the snapshot. */
static uint64_t unsaved_writes(const struct rd_loaded_kernel *kernel)
{
    uint64_t writes = kernel->counters->writes;

    return writes > kernel->saved.writes ? writes - kernel->saved.writes : 0;
}

static void put_snapshots(struct rd_admin *admin, struct page *page)
{
    const struct rd_journal_stats *journal = &admin->sampler->stats->journal;
    struct rd_registry *registry = admin->registry;

    GAUGE(page, "ringd_journal_bytes", "The journal's size, which compaction brings down.");
    PUT(page, RD_LOAD(journal->bytes, RELAXED));
    COUNTER(page, "ringd_journal_syncs_total", "Records synced, each for any number of writes.");
    PUT(page, RD_LOAD(journal->syncs, RELAXED));
    COUNTER(page, "ringd_journal_written_bytes_total", "Bytes in the records given to the disk.");
    PUT(page, RD_LOAD(journal->written_bytes, RELAXED));
    GAUGE(page, "ringd_snapshot_timestamp_seconds",
          "When a kernel's latest snapshot was taken, in Unix time; 0 if it has none.");
    PUT_EACH_STATEFUL(registry, page, kernel, seconds(kernel->saved.taken_ms * RD_MS));
    GAUGE(page, "ringd_unsaved_writes", "Writes that a kernel's latest snapshot lacks.");
    PUT_EACH_STATEFUL(registry, page, kernel, unsaved_writes(kernel));
    COUNTER(page, "ringd_snapshot_failures_total", "Snapshots that could not be taken.");
    PUT_EACH_STATEFUL(registry, page, kernel, kernel->counters->snapshot_failures);
    GAUGE(page, "ringd_snapshot_failed",
          "Whether something has gone wrong since a kernel's last good snapshot.");
    PUT_EACH_STATEFUL(registry, page, kernel, kernel->saved.error.status != RINGD_OK);
}

static void put_callers(struct rd_admin *admin, struct page *page)
{
    GAUGE(page, "ringd_connections", "Connections that count against limits.connections.");
    PUT(page, rd_peers_count(admin->peers));
    GAUGE(page, "ringd_handshakes", "Connections that count against limits.handshakes.");
    PUT(page, rd_quotas_used(admin->peers->quotas, RD_HANDSHAKES));
    GAUGE(page, "ringd_socket_request_bytes", "What counts against limits.request_bytes.");
    PUT(page, rd_quotas_used(admin->peers->quotas, RD_REQUEST_BYTES));
    GAUGE(page, "ringd_socket_buffered_bytes", "Replies that wait for socket callers.");
    PUT(page, rd_quotas_used(admin->peers->quotas, RD_REPLY_BYTES));
    GAUGE(page, "ringd_lanes", "Lanes that callers have to a kernel.");
    PUT_EACH_KERNEL(admin->registry, page, kernel, kernel->callers);
    GAUGE(page, "ringd_quarantined_callers", "Callers that a kernel refuses, for their faults.");
    PUT_EACH_KERNEL(admin->registry, page, kernel,
                    rd_quarantined_callers(&admin->registry->quarantine, kernel));
    COUNTER(page, "ringd_lane_refusals_total", "Callers that asked for a lane and got none.");
    for (unsigned i = 0; i < RD_OUTCOMES; i++) {
        uint64_t count = rd_counters_total(&admin->registry->counter_table.lane_refusals, i);

        if (count || i == -RINGD_E_LIMIT || i == -RINGD_E_UNSUPPORTED)
            PUT_BY(page, count, "status", rd_outcome_name(i));
    }
}

/* Without a certificate there is no series, as 0 would read as long expired. */
static void put_tls(struct rd_admin *admin, struct page *page)
{
    time_t expiry = admin->net_status(admin).tls_expiry;

    if (!expiry)
        return;
    GAUGE(page, "ringd_tls_certificate_expiry_timestamp_seconds",
          "When the daemon's certificate, or one in its chain, expires, in Unix time.");
    PUT(page, expiry);
}

static void put_nats(struct rd_admin *admin, struct page *page)
{
    json_object *nats = admin->nats_status(admin);

    GAUGE(page, "ringd_nats_disconnected", "Whether NATS is configured and not reached.");
    PUT(page, nats && !rd_json_string(nats, "server", NULL));
    json_object_put(nats);
}

static void put_topics(struct rd_admin *admin, struct page *page)
{
    static const char *const sources[RD_EVENT_SOURCES] = {
        [RD_FROM_CLIENT] = "client",
        [RD_FROM_KERNEL] = "kernel",
        [RD_FROM_CLUSTER] = "cluster",
        [RD_FROM_DAEMON] = "daemon",
    };
    struct rd_topics_counters totals = rd_topics_counters(admin->topics);

    GAUGE(page, "ringd_topics", "Topics whose numbering the daemon remembers.");
    PUT(page, totals.topics);
    COUNTER(page, "ringd_topics_forgotten_total", "Quiet topics forgotten to make room.");
    PUT(page, totals.forgotten);
    COUNTER(page, "ringd_events_total", "Events published, by where they came from.");
    for (unsigned i = 0; i < RD_EVENT_SOURCES; i++)
        PUT_BY(page, totals.events[i], "source", sources[i]);
    COUNTER(page, "ringd_event_bytes_total", "Bytes in the payloads of those events.");
    PUT(page, totals.bytes);
    COUNTER(page, "ringd_events_lost_total", "Events that were lost before they were published.");
    PUT(page, totals.skipped);
    COUNTER(page, "ringd_dead_letters_total", "Messages that could not be delivered.");
    PUT(page, totals.dead_letters);
}

static void put_subscribers(struct rd_admin *admin, struct page *page)
{
    struct rd_subscribers_counters counters = admin->net_status(admin).subscribers;

    GAUGE(page, "ringd_subscribers", "Connections to the events listeners.");
    PUT(page, counters.subscribers);
    COUNTER(page, "ringd_subscriber_refusals_total", "Subscribers refused for the limit.");
    PUT(page, counters.refused);
    GAUGE(page, "ringd_subscriber_buffered_bytes", "Events that wait for subscribers.");
    PUT(page, counters.buffered_bytes);
    COUNTER(page, "ringd_subscriber_events_total", "Events, once for each subscriber.");
    PUT_BY(page, counters.sent, "outcome", "sent");
    PUT_BY(page, counters.dropped, "outcome", "dropped");
}

static unsigned count_open_files(void)
{
    DIR *files = opendir("/proc/self/fd");
    unsigned count = 0;

    if (!files)
        return 0;
    for (const struct dirent *file; (file = readdir(files));)
        count += *file->d_name != '.';
    closedir(files);
    return count - 1;
}

/* Under the names that every Prometheus client gives them. They leave out the engine. */
static void put_process(struct rd_admin *admin, struct page *page)
{
    struct rlimit files = {0};
    struct timespec used = {0};
    size_t resident = 0;

    getrlimit(RLIMIT_NOFILE, &files);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    uv_resident_set_memory(&resident);
    GAUGE(page, "process_start_time_seconds", "When the daemon started, in Unix time.");
    PUT(page, admin->started_at);
    COUNTER(page, "process_cpu_seconds_total", "Processor time that the broker has used.");
    PUT(page, (double)used.tv_sec + seconds((uint64_t)used.tv_nsec));
    GAUGE(page, "process_resident_memory_bytes", "The broker's resident memory.");
    PUT(page, resident);
    GAUGE(page, "process_open_fds", "The broker's open files.");
    PUT(page, count_open_files());
    GAUGE(page, "process_max_fds", "The most files that the broker may open.");
    PUT(page, files.rlim_cur);
}

char *rd_metrics_text(struct rd_admin *admin)
{
    char *text = NULL;
    size_t len;
    struct page page = {.out = open_memstream(&text, &len)};
    bool failed;

    if (!page.out)
        return NULL;
    put_daemon(admin, &page);
    put_requests(admin, &page);
    put_kernels(admin, &page);
    put_scheduling(admin->registry, &page);
    put_states(admin->registry, &page);
    put_reloads(admin, &page);
    put_snapshots(admin, &page);
    put_callers(admin, &page);
    put_tls(admin, &page);
    put_nats(admin, &page);
    put_topics(admin, &page);
    put_subscribers(admin, &page);
    put_process(admin, &page);
    failed = ferror(page.out);
    if (fclose(page.out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
