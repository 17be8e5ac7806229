/*
 * The metrics, whose names and labels are public: docs/monitoring.md lists them. No label holds a
 * caller's text, so no caller can add a series.
 */
#include "daemon/broker/monitor/metrics.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "daemon/broker/calls/peers.h"
#include "daemon/broker/events/topics.h"
#include "daemon/broker/guard/accounts.h"
#include "daemon/broker/monitor/exposition.h"
#include "daemon/broker/monitor/health.h"
#include "daemon/broker/monitor/report.h"
#include "daemon/broker/monitor/sampler.h"
#include "daemon/broker/monitor/tally.h"
#include "daemon/broker/nats/nats.h"
#include "daemon/broker/net/server.h"
#include "daemon/broker/supervision/inquest.h"
#include "daemon/broker/supervision/quarantine.h"
#include "daemon/broker/supervision/supervisor.h"
#include "proto/base/clock.h"
#include "proto/base/json.h"
#include "proto/wire/frame.h"

#define PUT_EACH_KERNEL(page, kernel, value) \
    RD_EACH_LOADED (kernel)                  \
    RD_PUT_BY(page, value, "kernel", (kernel)->version->plan.id)

#define PUT_EACH_STATEFUL(page, kernel, value)   \
    RD_EACH_LOADED (kernel)                      \
        if ((kernel)->version->plan.state_count) \
    RD_PUT_BY(page, value, "kernel", (kernel)->version->plan.id)

static void put_daemon(struct rd_page *page)
{
    const struct rd_target *target = rd_supervisor_target();
    json_object *troubles = rd_health_troubles(NULL);

    rd_page_gauge(page, "ringd_info", "Always 1; the labels say what runs.");
    RD_PUT_BY(page, 1, "version", RINGD_VERSION, "engine", target->name ? target->name : "",
              "device", target->hello.device);
    rd_page_gauge(page, "ringd_ready", "Whether /readyz answers 200.");
    RD_PUT(page, rd_json_length(troubles) == 0);
    rd_page_gauge(page, "ringd_troubles", "The lines of /readyz, by reason.");
    for (const char *const *reason = rd_trouble_reasons; *reason; reason++) {
        unsigned count = 0;

        for (size_t i = 0; i < rd_json_length(troubles); i++)
            count += !strcmp(rd_json_string(json_object_array_get_idx(troubles, i), "reason", ""),
                             *reason);
        RD_PUT_BY(page, count, "reason", *reason);
    }
    json_object_put(troubles);
    rd_page_counter(page, "ringd_engine_restarts_total",
                    "Engines started in place of one that died.");
    RD_PUT(page, rd_supervisor_restarts());
    rd_page_counter(page, "ringd_engine_faults_total",
                    "Engines lost to a handler's crash or hang.");
    RD_PUT(page, rd_inquest_faults());
    rd_page_gauge(page, "ringd_probation",
                  "Whether lanes take turns, until a fault's cause is found.");
    RD_PUT(page, rd_inquest_on_probation());
    rd_page_gauge(page, "ringd_sample_age_seconds", "How old the figures from the engine are.");
    RD_PUT(page, rd_seconds(rd_now_ns() - rd_sampler_fresh_ns()));
}

/* A series that is born at 1 shows no increase, so those that alerts need are there from 0. */
static bool is_expected(unsigned outcome)
{
    return outcome == RD_OUTCOME_OK || outcome == RD_OUTCOME_HANDLER ||
           outcome == -RINGD_E_EXPIRED || outcome == -RINGD_E_INTERRUPTED ||
           outcome == -RINGD_E_FAULT || outcome == -RINGD_E_TABLE_FULL;
}

static void put_outcomes(struct rd_page *page, const struct rd_tally *tally, const char *kernel,
                         bool on_device)
{
    for (unsigned i = 0; i < RD_OUTCOMES; i++) {
        uint64_t count = rd_tally_count(tally, i);

        if (count || (on_device && is_expected(i)))
            RD_PUT_BY(page, count, "kernel", kernel, "status", rd_outcome_name(i));
    }
}

static void put_inboxes(struct rd_page *page)
{
    rd_page_counter(page, "ringd_inbox_messages_total",
                    "Messages from kernels that a kernel has taken from its inboxes.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->letters);
    rd_page_gauge(page, "ringd_inbox_depth", "Messages from kernels in a kernel's inboxes.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->inbox_depth);
}

static void put_requests(struct rd_page *page)
{
    struct rd_histogram exchanges = rd_tally_of_exchanges();

    rd_page_counter(page, "ringd_requests_total",
                    "Requests answered, on lanes and sockets, by outcome.");
    RD_EACH_LOADED (kernel)
        put_outcomes(page, rd_tally_of(kernel), kernel->version->plan.id, true);
    put_outcomes(page, rd_tally_of_broker(), RD_BROKER_KERNEL, false);
    put_outcomes(page, rd_tally_of_strays(), "", false);

    rd_page_histogram(page, "ringd_run_duration_seconds",
                      "Time on the device from claiming a request to its reply.");
    RD_EACH_LOADED (kernel)
        rd_page_put_times(page, &rd_tally_of(kernel)->took, kernel->version->plan.id);
    rd_page_histogram(page, "ringd_socket_duration_seconds",
                      "Time from receiving a message on a socket to having all its replies.");
    rd_page_put_times(page, &exchanges, NULL);

    rd_page_gauge(page, "ringd_queue_depth",
                  "Requests in a kernel's lanes that have no reply yet.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->depth);
    rd_page_gauge(page, "ringd_socket_messages_in_flight",
                  "Messages from sockets that have no reply yet.");
    RD_PUT(page, rd_server_load().running);
    put_inboxes(page);
}

static void put_kernels(struct rd_page *page)
{
    rd_page_gauge(page, "ringd_kernel_state",
                  "1 for the state that a kernel is in, and 0 for the others.");
    RD_EACH_LOADED (kernel) {
        const char *state = rd_report_state(kernel, rd_tally_of(kernel)->state);

        for (const char *const *each = rd_state_names; *each; each++)
            RD_PUT_BY(page, !strcmp(state, *each), "kernel", kernel->version->plan.id, "state",
                      *each);
    }
    rd_page_gauge(page, "ringd_kernel_interrupted_write",
                  "Whether its state may hold a part of a write.");
    PUT_EACH_KERNEL(page, kernel, kernel->interrupted_write);
    rd_page_gauge(page, "ringd_kernel_device_memory_bytes",
                  "Device memory for a kernel and its state.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->device_bytes);
    rd_page_gauge(page, "ringd_kernel_pinned_memory_bytes", "Host memory in a kernel's lanes.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->pinned_bytes);

    if (!rd_sampler_stats()->total_bytes)
        return;
    rd_page_gauge(page, "ringd_device_memory_size_bytes", "All of the device's memory.");
    RD_PUT(page, rd_sampler_stats()->total_bytes);
    rd_page_gauge(page, "ringd_device_memory_free_bytes", "Device memory that is still to be had.");
    RD_PUT(page, rd_sampler_stats()->free_bytes);
}

static void put_reloads(struct rd_page *page)
{
    struct rd_reloads reloads = rd_tally_of_reloads();

    rd_page_counter(page, "ringd_reloads_total", "Times that the configuration was read again.");
    RD_PUT_BY(page, reloads.good, "outcome", "ok");
    RD_PUT_BY(page, reloads.failed, "outcome", "failed");
    rd_page_gauge(page, "ringd_reload_failed", "Whether the last reload failed.");
    RD_PUT(page, reloads.last_failed);
}

/* The sample can be older than the snapshot. */
static uint64_t unsaved_writes(const struct rd_kernel *kernel)
{
    uint64_t writes = rd_tally_of(kernel)->writes;

    return writes > kernel->saved.writes ? writes - kernel->saved.writes : 0;
}

static void put_snapshots(struct rd_page *page)
{
    rd_page_gauge(page, "ringd_snapshot_timestamp_seconds",
                  "When a kernel's latest snapshot was taken, in Unix time; 0 if it has none.");
    PUT_EACH_STATEFUL(page, kernel, rd_seconds(kernel->saved.taken_ms * RD_MS));
    rd_page_gauge(page, "ringd_unsaved_writes", "Writes that a kernel's latest snapshot lacks.");
    PUT_EACH_STATEFUL(page, kernel, unsaved_writes(kernel));
    rd_page_counter(page, "ringd_snapshot_failures_total", "Snapshots that could not be taken.");
    PUT_EACH_STATEFUL(page, kernel, rd_tally_of(kernel)->snapshot_failures);
    rd_page_gauge(page, "ringd_snapshot_failed",
                  "Whether something has gone wrong since a kernel's last good snapshot.");
    PUT_EACH_STATEFUL(page, kernel, kernel->saved.error.status != RINGD_OK);
}

static void put_callers(struct rd_page *page)
{
    rd_page_gauge(page, "ringd_connections", "Connections that count against limits.connections.");
    RD_PUT(page, rd_peers_count());
    rd_page_gauge(page, "ringd_handshakes", "Connections that count against limits.handshakes.");
    RD_PUT(page, rd_accounts_used(RD_HANDSHAKES));
    rd_page_gauge(page, "ringd_socket_request_bytes", "What counts against limits.request_bytes.");
    RD_PUT(page, rd_accounts_used(RD_REQUEST_BYTES));
    rd_page_gauge(page, "ringd_socket_buffered_bytes", "Replies that wait for socket callers.");
    RD_PUT(page, rd_accounts_used(RD_REPLY_BYTES));
    rd_page_gauge(page, "ringd_lanes", "Lanes that callers have to a kernel.");
    PUT_EACH_KERNEL(page, kernel, kernel->callers);
    rd_page_gauge(page, "ringd_quarantined_callers",
                  "Callers that a kernel refuses, for their faults.");
    PUT_EACH_KERNEL(page, kernel, rd_quarantined_callers(kernel));
    rd_page_counter(page, "ringd_lane_refusals_total",
                    "Callers that asked for a lane and got none.");
    for (unsigned i = 0; i < RD_OUTCOMES; i++) {
        uint64_t count = rd_tally_count(rd_tally_of_lane_refusals(), i);

        if (count || i == -RINGD_E_LIMIT || i == -RINGD_E_UNSUPPORTED)
            RD_PUT_BY(page, count, "status", rd_outcome_name(i));
    }
}

/* Without a certificate there is no series, as 0 would read as long expired. */
static void put_tls(struct rd_page *page)
{
    if (!rd_server_tls_expiry())
        return;
    rd_page_gauge(page, "ringd_tls_certificate_expiry_timestamp_seconds",
                  "When the daemon's certificate, or one in its chain, expires, in Unix time.");
    RD_PUT(page, rd_server_tls_expiry());
}

static void put_nats(struct rd_page *page)
{
    json_object *nats = rd_nats_report();

    rd_page_gauge(page, "ringd_nats_disconnected", "Whether NATS is configured and not reached.");
    RD_PUT(page, nats && !rd_json_string(nats, "server", NULL));
    json_object_put(nats);
}

static void put_topics(struct rd_page *page)
{
    static const char *const sources[RD_EVENT_SOURCES] = {
        [RD_FROM_CLIENT] = "client",
        [RD_FROM_KERNEL] = "kernel",
        [RD_FROM_CLUSTER] = "cluster",
        [RD_FROM_DAEMON] = "daemon",
    };
    struct rd_topics_counters topics = rd_topics_counters();

    rd_page_gauge(page, "ringd_topics", "Topics whose numbering the daemon remembers.");
    RD_PUT(page, topics.topics);
    rd_page_counter(page, "ringd_topics_forgotten_total", "Quiet topics forgotten to make room.");
    RD_PUT(page, topics.forgotten);
    rd_page_counter(page, "ringd_events_total", "Events published, by where they came from.");
    for (unsigned i = 0; i < RD_EVENT_SOURCES; i++)
        RD_PUT_BY(page, topics.events[i], "source", sources[i]);
    rd_page_counter(page, "ringd_event_bytes_total", "Bytes in the payloads of those events.");
    RD_PUT(page, topics.bytes);
    rd_page_counter(page, "ringd_events_lost_total",
                    "Events that were lost before they were published.");
    RD_PUT(page, topics.skipped);
    rd_page_counter(page, "ringd_dead_letters_total", "Messages that could not be delivered.");
    RD_PUT(page, topics.dead_letters);
}

static void put_subscribers(struct rd_page *page)
{
    struct rd_subscribers_counters counters = rd_server_subscribers();

    rd_page_gauge(page, "ringd_subscribers", "Connections to the events listeners.");
    RD_PUT(page, counters.subscribers);
    rd_page_counter(page, "ringd_subscriber_refusals_total", "Subscribers refused for the limit.");
    RD_PUT(page, counters.refused);
    rd_page_gauge(page, "ringd_subscriber_buffered_bytes", "Events that wait for subscribers.");
    RD_PUT(page, counters.buffered_bytes);
    rd_page_counter(page, "ringd_subscriber_events_total", "Events, once for each subscriber.");
    RD_PUT_BY(page, counters.sent, "outcome", "sent");
    RD_PUT_BY(page, counters.dropped, "outcome", "dropped");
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
static void put_process(struct rd_page *page)
{
    struct rlimit files = {0};
    struct timespec used = {0};
    size_t resident = 0;

    getrlimit(RLIMIT_NOFILE, &files);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    uv_resident_set_memory(&resident);
    rd_page_gauge(page, "process_start_time_seconds", "When the daemon started, in Unix time.");
    RD_PUT(page, rd_report_start_time());
    rd_page_counter(page, "process_cpu_seconds_total", "Processor time that the broker has used.");
    RD_PUT(page, (double)used.tv_sec + rd_seconds((uint64_t)used.tv_nsec));
    rd_page_gauge(page, "process_resident_memory_bytes", "The broker's resident memory.");
    RD_PUT(page, resident);
    rd_page_gauge(page, "process_open_fds", "The broker's open files.");
    RD_PUT(page, count_open_files());
    rd_page_gauge(page, "process_max_fds", "The most files that the broker may open.");
    RD_PUT(page, files.rlim_cur);
}

char *rd_metrics_text(void)
{
    char *text = NULL;
    size_t len;
    struct rd_page page = {.out = open_memstream(&text, &len)};
    bool failed;

    if (!page.out)
        return NULL;
    put_daemon(&page);
    put_requests(&page);
    put_kernels(&page);
    put_reloads(&page);
    put_snapshots(&page);
    put_callers(&page);
    put_tls(&page);
    put_nats(&page);
    put_topics(&page);
    put_subscribers(&page);
    put_process(&page);
    failed = ferror(page.out);
    if (fclose(page.out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
