/*
 * The metrics, whose names and labels are public: docs/monitoring.md lists them. No label holds a
 * caller's text, so no caller can add a series.
 */
#include "daemon/broker/metrics.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "daemon/broker/health.h"
#include "daemon/broker/inquest.h"
#include "daemon/broker/peers.h"
#include "daemon/broker/quarantine.h"
#include "daemon/broker/report.h"
#include "daemon/broker/sampler.h"
#include "daemon/broker/server.h"
#include "daemon/broker/supervisor.h"
#include "daemon/broker/tally.h"
#include "daemon/broker/topics.h"
#include "proto/clock.h"
#include "proto/json.h"

struct page {
    FILE *out;
    const char *name; /* of the family being written */
};

/* ---- The format ---- */

static void begin(struct page *page, const char *type, const char *name, const char *help)
{
    page->name = name;
    fprintf(page->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void gauge(struct page *page, const char *name, const char *help)
{
    begin(page, "gauge", name, help);
}

static void counter(struct page *page, const char *name, const char *help)
{
    begin(page, "counter", name, help);
}

/* `labels` are names and values in turn, and end with NULL. */
static void put_labelled(struct page *page, const char *suffix, const char *const *labels,
                         double value)
{
    fprintf(page->out, "%s%s", page->name, suffix);
    for (const char *const *label = labels; *label; label += 2) {
        fprintf(page->out, "%c%s=\"", label == labels ? '{' : ',', label[0]);
        for (const char *at = label[1]; *at; at++) {
            if (strchr("\\\"\n", *at))
                fputc('\\', page->out);
            fputc(*at == '\n' ? 'n' : *at, page->out);
        }
        fputc('"', page->out);
    }
    fprintf(page->out, "%s %.16g\n", *labels ? "}" : "", value);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PUT(page, value) put_labelled(page, "", LABELS(NULL), (double)(value))
#define PUT_BY(page, value, ...) put_labelled(page, "", LABELS(__VA_ARGS__), (double)(value))
#define PUT_EACH_KERNEL(page, kernel, value) \
    RD_EACH_LOADED (kernel)                  \
    PUT_BY(page, value, "kernel", (kernel)->version->plan.id)

static double seconds(uint64_t ns)
{
    return (double)ns / (double)RD_SECOND;
}

/* A NULL `kernel` leaves that label out. */
static void put_histogram(struct page *page, const struct rd_histogram *times, const char *kernel)
{
    const char *by = kernel ? "kernel" : NULL;
    uint64_t count = 0;

    for (unsigned i = 0; i < RD_TALLY_BUCKETS; i++) {
        char bound[32] = "+Inf";

        if (i < RD_TALLY_BUCKETS - 1)
            snprintf(bound, sizeof bound, "%.12g", seconds(UINT64_C(1) << (RD_TALLY_SHIFT + i)));
        count += times->bucket[i];
        put_labelled(page, "_bucket",
                     kernel ? LABELS(by, kernel, "le", bound) : LABELS("le", bound), (double)count);
    }
    put_labelled(page, "_sum", LABELS(by, kernel), seconds(times->sum_ns));
    put_labelled(page, "_count", LABELS(by, kernel), (double)count);
}

/* ---- The families ---- */

static void put_daemon(struct page *page)
{
    const struct rd_target *target = rd_supervisor_target();
    json_object *troubles = rd_health_troubles(NULL);

    gauge(page, "ringd_info", "Always 1; the labels say what runs.");
    PUT_BY(page, 1, "version", RINGD_VERSION, "engine", target->name ? target->name : "", "device",
           target->hello.device);
    gauge(page, "ringd_ready", "Whether /readyz answers 200.");
    PUT(page, rd_json_length(troubles) == 0);
    gauge(page, "ringd_troubles", "The lines of /readyz, by reason.");
    for (const char *const *reason = rd_trouble_reasons; *reason; reason++) {
        unsigned count = 0;

        for (size_t i = 0; i < rd_json_length(troubles); i++)
            count += !strcmp(rd_json_string(json_object_array_get_idx(troubles, i), "reason", ""),
                             *reason);
        PUT_BY(page, count, "reason", *reason);
    }
    json_object_put(troubles);
    counter(page, "ringd_engine_restarts_total", "Engines started in place of one that died.");
    PUT(page, rd_supervisor_restarts());
    counter(page, "ringd_engine_faults_total", "Engines lost to a handler's crash or hang.");
    PUT(page, rd_inquest_faults());
    gauge(page, "ringd_probation", "Whether lanes take turns, until a fault's cause is found.");
    PUT(page, rd_inquest_on_probation());
    gauge(page, "ringd_sample_age_seconds", "How old the figures from the engine are.");
    PUT(page, seconds(rd_now_ns() - rd_sampler_fresh_ns()));
}

/* A series that is born at 1 shows no increase, so those that alerts need are there from 0. */
static bool is_expected(unsigned outcome)
{
    return outcome == RD_OUTCOME_OK || outcome == RD_OUTCOME_HANDLER ||
           outcome == -RINGD_E_EXPIRED || outcome == -RINGD_E_INTERRUPTED ||
           outcome == -RINGD_E_FAULT || outcome == -RINGD_E_TABLE_FULL;
}

static void put_outcomes(struct page *page, const struct rd_tally *tally, const char *kernel,
                         bool on_device)
{
    for (unsigned i = 0; i < RD_OUTCOMES; i++) {
        uint64_t count = rd_tally_count(tally, i);

        if (count || (on_device && is_expected(i)))
            PUT_BY(page, count, "kernel", kernel, "status", rd_outcome_name(i));
    }
}

static void put_requests(struct page *page)
{
    struct rd_histogram exchanges = rd_tally_of_exchanges();

    counter(page, "ringd_requests_total", "Requests answered, on lanes and sockets, by outcome.");
    RD_EACH_LOADED (kernel)
        put_outcomes(page, rd_tally_of(kernel), kernel->version->plan.id, true);
    put_outcomes(page, rd_tally_of_broker(), RD_BROKER_KERNEL, false);
    put_outcomes(page, rd_tally_of_strays(), "", false);

    begin(page, "histogram", "ringd_run_duration_seconds",
          "Time on the device from claiming a request to its reply.");
    RD_EACH_LOADED (kernel)
        put_histogram(page, &rd_tally_of(kernel)->took, kernel->version->plan.id);
    begin(page, "histogram", "ringd_socket_duration_seconds",
          "Time from receiving a message on a socket to having all its replies.");
    put_histogram(page, &exchanges, NULL);

    gauge(page, "ringd_queue_depth", "Requests in a kernel's lanes that have no reply yet.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->depth);
    gauge(page, "ringd_socket_messages_in_flight", "Messages from sockets that have no reply yet.");
    PUT(page, rd_server_load().running);
}

static void put_kernels(struct page *page)
{
    gauge(page, "ringd_kernel_state", "1 for the state that a kernel is in, and 0 for the others.");
    RD_EACH_LOADED (kernel) {
        const char *state = rd_report_state(kernel, rd_tally_of(kernel)->state);

        for (const char *const *each = rd_state_names; *each; each++)
            PUT_BY(page, !strcmp(state, *each), "kernel", kernel->version->plan.id, "state", *each);
    }
    gauge(page, "ringd_kernel_interrupted_write", "Whether its state may hold a part of a write.");
    PUT_EACH_KERNEL(page, kernel, kernel->interrupted_write);
    gauge(page, "ringd_kernel_device_memory_bytes", "Device memory for a kernel and its state.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->device_bytes);
    gauge(page, "ringd_kernel_pinned_memory_bytes", "Host memory in a kernel's lanes.");
    PUT_EACH_KERNEL(page, kernel, rd_tally_of(kernel)->pinned_bytes);

    if (!rd_sampler_gauges()->total_bytes)
        return;
    gauge(page, "ringd_device_memory_size_bytes", "All of the device's memory.");
    PUT(page, rd_sampler_gauges()->total_bytes);
    gauge(page, "ringd_device_memory_free_bytes", "Device memory that is still to be had.");
    PUT(page, rd_sampler_gauges()->free_bytes);
}

static void put_callers(struct page *page)
{
    gauge(page, "ringd_connections", "Connections that count against limits.connections.");
    PUT(page, rd_peers_count());
    gauge(page, "ringd_lanes", "Lanes that callers have to a kernel.");
    PUT_EACH_KERNEL(page, kernel, kernel->callers);
    gauge(page, "ringd_quarantined_callers", "Callers that a kernel refuses, for their faults.");
    PUT_EACH_KERNEL(page, kernel, rd_quarantined_callers(kernel));
    counter(page, "ringd_lane_refusals_total", "Callers that asked for a lane and got none.");
    for (unsigned i = 0; i < RD_OUTCOMES; i++) {
        uint64_t count = rd_tally_count(rd_tally_of_lane_refusals(), i);

        if (count || i == -RINGD_E_LIMIT || i == -RINGD_E_UNSUPPORTED)
            PUT_BY(page, count, "status", rd_outcome_name(i));
    }
}

static void put_topics(struct page *page)
{
    static const char *const sources[RD_EVENT_SOURCES] = {
        [RD_FROM_CLIENT] = "client",
        [RD_FROM_KERNEL] = "kernel",
        [RD_FROM_CLUSTER] = "cluster",
        [RD_FROM_DAEMON] = "daemon",
    };
    struct rd_topics_counters topics = rd_topics_counters();

    gauge(page, "ringd_topics", "Topics whose numbering the daemon remembers.");
    PUT(page, topics.topics);
    counter(page, "ringd_topics_forgotten_total", "Quiet topics forgotten to make room.");
    PUT(page, topics.forgotten);
    counter(page, "ringd_events_total", "Events published, by where they came from.");
    for (unsigned i = 0; i < RD_EVENT_SOURCES; i++)
        PUT_BY(page, topics.events[i], "source", sources[i]);
    counter(page, "ringd_event_bytes_total", "Bytes in the payloads of those events.");
    PUT(page, topics.bytes);
    counter(page, "ringd_events_lost_total", "Events that were lost before they were published.");
    PUT(page, topics.skipped);
    counter(page, "ringd_dead_letters_total", "Messages that could not be delivered.");
    PUT(page, topics.dead_letters);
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
static void put_process(struct page *page)
{
    struct rlimit files = {0};
    struct timespec used = {0};
    size_t resident = 0;

    getrlimit(RLIMIT_NOFILE, &files);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    uv_resident_set_memory(&resident);
    gauge(page, "process_start_time_seconds", "When the daemon started, in Unix time.");
    PUT(page, rd_report_start_time());
    counter(page, "process_cpu_seconds_total", "Processor time that the broker has used.");
    PUT(page, (double)used.tv_sec + seconds((uint64_t)used.tv_nsec));
    gauge(page, "process_resident_memory_bytes", "The broker's resident memory.");
    PUT(page, resident);
    gauge(page, "process_open_fds", "The broker's open files.");
    PUT(page, count_open_files());
    gauge(page, "process_max_fds", "The most files that the broker may open.");
    PUT(page, files.rlim_cur);
}

char *rd_metrics_text(void)
{
    char *text = NULL;
    size_t len;
    struct page page = {.out = open_memstream(&text, &len)};
    bool failed;

    if (!page.out)
        return NULL;
    put_daemon(&page);
    put_requests(&page);
    put_kernels(&page);
    put_callers(&page);
    put_topics(&page);
    put_process(&page);
    failed = ferror(page.out);
    if (fclose(page.out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}
