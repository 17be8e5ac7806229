/* /metrics: what it counts, and that it counts each thing once. */
#include <glob.h>
#include <sys/resource.h>

#include "tests/system/harness/cluster.h"
#include "tests/system/harness/http.h"
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

#define REQUESTS(kernel, status) "ringd_requests_total{kernel='" kernel "',status='" status "'}"

SYSTEM_TEST(metrics, each_request_counts_once_whoever_answered_it)
{
    daemon_start_monitored("work", "");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "work");

        run_job(queue, "look", (struct job){.hold_us = 3000});
        submit_job(queue, "look", 1, (struct job){.status = 7});
        expect_reply(queue, 1, 7);
        ringd_close(queue);
    }
    nng_socket socket = wire_dial(address_of(TCP));

    ASSERT_STATUS(wire_call(socket, "'kernel': 'work'", "{'typo': 1}").status, RINGD_E_BAD_PAYLOAD);
    AWAIT_METRIC("ringd_run_duration_seconds_count{kernel='work'}", 6);
    AWAIT_METRIC(REQUESTS("work", "ok"), 3);

    const char *metrics = scrape();

    ASSERT_EQ(value_in(metrics, REQUESTS("work", "handler")), 3);
    ASSERT_EQ(value_in(metrics, REQUESTS("work", "bad_payload")), 1);
    ASSERT_EQ(value_in(metrics, "ringd_run_duration_seconds_bucket{kernel='work',le='+Inf'}"), 6);
    cr_assert(value_in(metrics, "ringd_run_duration_seconds_sum{kernel='work'}") >= 0.009);
    double quick =
        value_in(metrics, "ringd_run_duration_seconds_bucket{kernel='work',le='0.002097152'}");
    cr_assert(quick >= 0 && quick <= 3, "%g ran for less than 2 ms", quick);
    cr_assert(value_in(metrics, "ringd_socket_duration_seconds_sum") >= 0.006);
    nng_close(socket);
}

SYSTEM_TEST(metrics, events_and_their_subscribers_are_counted)
{
    ringd_subscription *subscription;
    const ringd_event *event;
    ringd_conn *conn;

    daemon_start_configured(METRICS_CONFIG "kernels: []");
    ASSERT_OK(ringd_connect(NULL, NULL, &conn));
    ASSERT_OK(ringd_subscribe(conn, LIST("t"), 1, NULL, &subscription));
    const char *before = scrape();

    ringctl("publish", "t", "--raw", "four");
    ASSERT_OK(ringd_next_event(subscription, &event, PATIENCE_US));
    AWAIT_METRIC("ringd_events_total{source='client'}", 1);
    AWAIT_METRIC("ringd_event_bytes_total", value_in(before, "ringd_event_bytes_total") + 4);
    AWAIT_METRIC("ringd_subscribers", 1);
    EVENTUALLY(value_in(scrape(), "ringd_subscriber_events_total{outcome='sent'}") >= 1, "unsent");
    ringd_unsubscribe(subscription);
    AWAIT_METRIC("ringd_subscribers", 0);
    ringd_disconnect(conn);
}

SYSTEM_TEST(metrics, a_caller_cannot_add_a_label_to_the_metrics)
{
    daemon_start_monitored("work", "");
    nng_socket socket = wire_dial(address_of(TCP));

    for (int i = 0; i < 10; i++)
        wire_call(socket, text("'kernel': 'made_up_%d'", i), "{}");
    wire_call(socket, "'kernel': 'made_up} 1\\n'", "{}");
    wire_call(socket, "'kernel': 'ringd', 'type': 'made_up'", "{}");
    ASSERT_EQ(value_in(scrape(), REQUESTS("ringd", "unknown_type")), 1);
    cr_assert(value_in(scrape(), REQUESTS("", "unknown_kernel")) >= 10);
    cr_assert(!strstr(scrape(), "made_up"));
    nng_close(socket);
}

static void call_once(void)
{
    ringd_queue *queue = open_queue(LANE, "work");

    look(queue);
    ringd_close(queue);
}

SYSTEM_TEST(metrics, counters_outlast_an_engine_a_replacement_and_an_unloading)
{
    daemon_start_monitored("work", "");
    call_once();
    AWAIT_METRIC(REQUESTS("work", "ok"), 1);
    kill_engine();
    ASSERT_EQ(value_in(scrape(), REQUESTS("work", "ok")), 1);
    call_once();
    AWAIT_METRIC("ringd_engine_restarts_total", 1);
    ringctl("load", manifest("work"));
    call_once();
    ringctl("unload", "work", "--discard-state");
    ASSERT_EQ(value_in(scrape(), REQUESTS("work", "ok")), -1);
    ringctl("load", manifest("work"));
    call_once();
    AWAIT_METRIC(REQUESTS("work", "ok"), 4);
    AWAIT_METRIC("ringd_run_duration_seconds_count{kernel='work'}", 4);
}

SYSTEM_TEST(metrics, gauges_follow_queues_lanes_and_memory)
{
    const char *pinned = "ringd_kernel_pinned_memory_bytes{kernel='work'}";
    double before;

    daemon_start_monitored("work", "limits: {lanes: 1}");
    EVENTUALLY((before = value_in(scrape(), pinned)) > 0, "the pool's lane is not counted");
    ringd_queue *lane = open_queue(LANE, "work"), *fallen;
    ringd_conn *conn;

    ASSERT_OK(ringd_connect(NULL, NULL, &conn));
    ASSERT_OK(ringd_open(conn, "work", NULL, &fallen));
    ringctl("pause", "work");
    for (uint64_t id = 0; id < 5; id++)
        submit_job(id ? lane : fallen, "look", id, (struct job){0});
    AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 5);

    const char *metrics = scrape();

    ASSERT_EQ(value_in(metrics, "ringd_kernel_state{kernel='work',state='paused'}"), 1);
    ASSERT_EQ(value_in(metrics, "ringd_lanes{kernel='work'}"), 1);
    ASSERT_EQ(value_in(metrics, "ringd_lane_refusals_total{status='limit'}"), 1);
    ASSERT_EQ(value_in(metrics, "ringd_socket_messages_in_flight"), 1);
    cr_assert(value_in(metrics, "ringd_connections") >= 1);
    cr_assert(value_in(metrics, pinned) > before);
    cr_assert(value_in(metrics, "ringd_kernel_device_memory_bytes{kernel='work'}") > 0);
    ringctl("resume", "work");
    AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 0);
    ringd_close(fallen);
    ringd_close(lane);
    ringd_disconnect(conn);
}

static double daemon_cpu_seconds(void)
{
    struct timespec used;
    clockid_t clock;

    ASSERT_EQ(clock_getcpuclockid(daemon_pid(), &clock), 0);
    ASSERT_EQ(clock_gettime(clock, &used), 0);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static double daemon_resident_bytes(void)
{
    return 1024 * (double)figure_of(daemon_pid(), "VmRSS");
}

static double daemon_open_files(void)
{
    glob_t files;

    ASSERT_EQ(glob(text("/proc/%d/fd/*", daemon_pid()), 0, NULL, &files), 0);
    size_t count = files.gl_pathc;

    globfree(&files);
    return (double)count;
}

SYSTEM_TEST(metrics, the_metrics_of_the_process_agree_with_the_system)
{
    time_t began = time(NULL);
    struct rlimit files;

    daemon_start_configured(METRICS_CONFIG "kernels: []");
    ASSERT_EQ(prlimit(daemon_pid(), RLIMIT_NOFILE, NULL, &files), 0);
    files.rlim_cur--;
    ASSERT_EQ(prlimit(daemon_pid(), RLIMIT_NOFILE, &files, NULL), 0);

    double cpu_before = daemon_cpu_seconds();
    const char *metrics = scrape();
    double cpu = value_in(metrics, "process_cpu_seconds_total");
    double started = value_in(metrics, "process_start_time_seconds");
    double resident = value_in(metrics, "process_resident_memory_bytes") / daemon_resident_bytes();

    cr_assert(cpu >= cpu_before && cpu <= daemon_cpu_seconds(), "it has used %g s", cpu);
    cr_assert(started >= began && started <= time(NULL), "it started at %.0f", started);
    cr_assert(resident > 0.5 && resident < 2, "it claims %g times its memory", resident);
    ASSERT_EQ(value_in(metrics, "process_max_fds"), files.rlim_cur);
    /* The scrape's own connection is one more. */
    AWAIT_METRIC("process_open_fds", daemon_open_files() + 1);
}

SYSTEM_TEST(metrics, a_scrape_stops_no_kernel)
{
    setenv("RINGD_RELAUNCH_MS", "0", 1);
    daemon_start_monitored("work", "");
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");

    /* A stop would wait for this handler, and the counts after it would never come. */
    submit_job(queue, "look", 1, (struct job){.until = 1});
    EVENTUALLY(look(watcher).readers == 1, "the read never started");
    for (int failures = 1; failures <= 3; failures++) {
        submit_job(watcher, "look", 2, (struct job){.status = 7});
        expect_reply(watcher, 2, 7);
        AWAIT_METRIC(REQUESTS("work", "handler"), failures);
    }
    ASSERT_EQ(run_job(watcher, "look", (struct job){.open = 1}).readers, 1);
    expect_reply(queue, 1, RINGD_OK);
    ringd_close(queue);
    ringd_close(watcher);
}

SYSTEM_TEST(metrics, a_scrape_waits_for_neither_a_handler_nor_a_command)
{
    daemon_start_monitored("work", "");
    ringd_queue *queue = open_queue(LANE, "work");
    pid_t engine = engine_pid();
    ringd_queue *watcher = open_queue(LANE, "work");
    const ringd_reply *reply;

    submit_job(queue, "change", 1, (struct job){.until = 1});
    EVENTUALLY(ringd_call(watcher, NULL, &(struct job){0}, sizeof(struct job), &reply, 200000) ==
                   RINGD_E_TIMEOUT,
               "the write never shut reads out");
    AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 2);

    /* The pause waits for the handler, and the engine takes no command until it is over. */
    pid_t pause = spawn(LIST(build_path("bin/ringctl"), "pause", "work"), temp_path("pause"),
                        temp_path("pause"));

    EVENTUALLY(value_in(scrape(), "ringd_sample_age_seconds") > 0.5, "the engine was never busy");
    ASSERT_EQ(value_in(scrape(), "ringd_queue_depth{kernel='work'}"), 2);
    ASSERT_EQ(http_get("/readyz").status, 200);
    ASSERT_EQ(kill(engine, SIGKILL), 0);
    ASSERT_EQ(reap(pause), 0);
    ringd_close(watcher);
    ringd_close(queue);
}

SYSTEM_TEST(metrics, the_metrics_show_the_time_of_the_last_snapshot_and_the_writes_since)
{
    const char *unsaved = "ringd_unsaved_writes{kernel='work'}";
    time_t began = time(NULL);

    daemon_start_monitored("work", "");
    ringd_queue *queue = open_queue(LANE, "work");

    run_job(queue, "change", (struct job){0});
    AWAIT_METRIC(unsaved, 1);
    ringctl("snapshot", "work");
    AWAIT_METRIC(unsaved, 0);
    cr_assert(value_in(scrape(), "ringd_snapshot_timestamp_seconds{kernel='work'}") >= began);
    ringd_close(queue);
}

SYSTEM_TEST(metrics, a_failed_snapshot_shows_in_the_metrics_until_one_succeeds)
{
    daemon_start_monitored("work", "");
    ringd_queue *queue = open_queue(LANE, "work");
    pid_t engine = engine_pid();
    struct rlimit usual;

    ASSERT_EQ(prlimit(engine, RLIMIT_FSIZE, NULL, &usual), 0);
    ASSERT_EQ(prlimit(engine, RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max}, NULL), 0);
    run_job(queue, "change", (struct job){0});
    ringctl_refused("snapshot", "work");
    ASSERT_EQ(prlimit(engine, RLIMIT_FSIZE, &usual, NULL), 0);
    AWAIT_METRIC("ringd_snapshot_failed{kernel='work'}", 1);
    ringctl("snapshot", "work");
    AWAIT_METRIC("ringd_snapshot_failed{kernel='work'}", 0);
    cr_assert(value_in(scrape(), "ringd_snapshot_failures_total{kernel='work'}") >= 1);
    ringd_close(queue);
}

SYSTEM_TEST(metrics, a_lost_nats_server_shows_in_the_metrics)
{
    struct nats_server server = nats_start("");

    daemon_start_configured(
        text(METRICS_CONFIG "%s", nats_config(LIST("echo"), server.url, "one", "kernels: [echo]")));
    AWAIT_METRIC("ringd_nats_disconnected", 0);
    nats_kill(server);
    AWAIT_METRIC("ringd_nats_disconnected", 1);
}
