/* Queues that outlast their daemon, their connection or their kernel. */
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

#include <dirent.h>
#include <poll.h>

static const int64_t one = 1;
static const ringd_span nothing = {8, 0};

/* A TCP listener has another port after each start. */
#define EACH_LOCAL(via) for (enum transport via = LANE; (via) <= IPC; (via)++)

static ringd_queue *open_with(const char *address, uint32_t flags, int64_t timeout_us)
{
    ringd_connect_options options = {sizeof options, flags, .timeout_us = timeout_us};
    ringd_queue *queue;
    ringd_conn *conn;

    ASSERT_OK(ringd_connect(address, &options, &conn));
    ASSERT_OK(ringd_open(conn, "echo", NULL, &queue));
    ringd_disconnect(conn);
    return queue;
}

static ringd_queue *open_patient(enum transport via)
{
    return open_with(address_of(via), 0, PATIENCE_US);
}

static int call_echo(ringd_queue *queue, int64_t wait_us)
{
    const ringd_reply *reply;

    return ringd_call(queue, NULL, &nothing, sizeof nothing, &reply, wait_us);
}

/* A socket hears of the end from another thread, until when a request may be sent into it. */
static void await_end(ringd_queue *queue)
{
    EVENTUALLY(call_echo(queue, 1000) == RINGD_E_UNAVAILABLE, "the queue never missed its daemon");
}

static unsigned count_entries(const char *path)
{
    DIR *dir = opendir(path);
    unsigned count = 0;

    cr_assert(dir);
    while (readdir(dir))
        count++;
    closedir(dir);
    return count;
}

SYSTEM_TEST(reconnect, a_lane_comes_back_without_a_thread_or_a_leak)
{
    daemon_start("echo");
    ringd_queue *queue = open_with(NULL, RINGD_REQUIRE_LANE, PATIENCE_US);
    unsigned threads = count_entries("/proc/self/task"), fds = count_entries("/proc/self/fd");

    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    daemon_start("echo");
    assert_echoes(queue, 5000);
    cr_assert_str_eq(ringd_transport(queue), "lane");
    ASSERT_EQ(count_entries("/proc/self/task"), threads);
    ASSERT_EQ(count_entries("/proc/self/fd"), fds);
    ringd_close(queue);
}

SYSTEM_TEST(reconnect, requests_wait_in_order_for_the_daemon_and_wake_the_same_descriptor)
{
    ringd_queue *queues[IPC + 1];
    struct pollfd readable[IPC + 1];
    const ringd_reply *reply;

    daemon_start("echo");
    EACH_LOCAL (via) {
        queues[via] = open_patient(via);
        readable[via] = (struct pollfd){.fd = ringd_fd(queues[via]), .events = POLLIN};
    }
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    EACH_LOCAL (via) {
        await_end(queues[via]);
        for (uint64_t id = 0; id < 100; id++)
            submit_echo(queues[via], 8 + id * 100, id);
        ASSERT_STATUS(ringd_poll(queues[via], &reply, 20000), RINGD_E_AGAIN);
    }

    /* The new queues have room for only a few at a time. */
    daemon_start(variant("echo", "queue_capacity: 4"));
    EACH_LOCAL (via) {
        for (uint64_t id = 0; id < 100;) {
            ASSERT_EQ(poll(&readable[via], 1, PATIENCE_US / 1000), 1);
            for (; ringd_poll(queues[via], &reply, 0) == RINGD_OK; id++)
                cr_assert(reply->id == id && echo_matches(reply, 8 + id * 100, id));
        }
        ASSERT_EQ(ringd_fd(queues[via]), readable[via].fd);
        EVENTUALLY(ringd_poll(queues[via], &reply, 0) == RINGD_E_AGAIN &&
                       poll(&readable[via], 1, 0) == 0,
                   "readable with nothing to read");
        ringd_close(queues[via]);
    }
}

SYSTEM_TEST(reconnect, a_write_in_doubt_is_never_sent_again)
{
    ringd_queue *queues[IPC + 1];
    const ringd_reply *reply;

    daemon_start("counter");
    ringctl("pause", "counter");
    EACH_LOCAL (via)
        submit(queues[via] = open_queue(via, "counter"), NULL, &one, sizeof one);
    EVENTUALLY(socket_messages_running() == 1, "the request never arrived");
    ASSERT_EQ(daemon_stop(SIGKILL), 128 + SIGKILL);
    daemon_start("counter");
    ringctl("resume", "counter");
    EACH_LOCAL (via) {
        expect_reply(queues[via], 0, RINGD_E_DISCONNECTED);
        ASSERT_OK(ringd_call(queues[via], NULL, &one, sizeof one, &reply, PATIENCE_US));
        ASSERT_EQ(*(const int64_t *)reply->data, via + 1);
        ringd_close(queues[via]);
    }
}

SYSTEM_TEST(reconnect, a_dropped_connection_costs_only_what_was_on_it)
{
    const ringd_reply *reply;

    daemon_start_configured(
        text("kernels: [\"%s\"]\nlimits: {message_bytes: 4096}\n", manifest("echo")));
    EACH_SOCKET (via) {
        ringd_queue *queue = open_patient(via);

        for (int round = 0; round < 3; round++) {
            ASSERT_STATUS(ringd_call(queue, NULL, allocate(8000), 8000, &reply, PATIENCE_US),
                          RINGD_E_DISCONNECTED);
            assert_echoes(queue, 64);
        }
        ringd_close(queue);
    }
}

SYSTEM_TEST(reconnect, an_idle_lane_finds_out_before_it_sends_that_its_daemon_was_killed)
{
    daemon_start("echo");
    ringd_queue *queue = open_patient(LANE);
    pid_t engine = engine_pid();
    uint64_t idle_enough = rd_now_ns() + 1050 * RD_MS;

    ASSERT_EQ(daemon_stop(SIGKILL), 128 + SIGKILL);
    daemon_start("echo");
    EVENTUALLY(has_ended(engine) && rd_now_ns() > idle_enough, "the engine outlived the daemon");
    assert_echoes(queue, 64);
    ringd_close(queue);
}

SYSTEM_TEST(reconnect, without_a_daemon_each_limit_ends_the_wait_by_name)
{
    ringd_queue *patient[IPC + 1], *hasty[IPC + 1];

    daemon_start("echo");
    EACH_LOCAL (via) {
        patient[via] = open_with(address_of(via), 0, RINGD_FOREVER);
        hasty[via] = open_with(address_of(via), 0, 1500000);
    }
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    EACH_LOCAL (via) {
        await_end(hasty[via]);
        await_end(patient[via]);
        submit(patient[via], REQUEST(patient[via], "echo", .timeout_us = 50000), &nothing, 8);
        expect_reply(patient[via], 0, RINGD_E_EXPIRED);
        submit_echo(patient[via], 64, 1); /* closing finds it held */
        ringd_close(patient[via]);
    }
    EACH_LOCAL (via) {
        ASSERT_STATUS(call_echo(hasty[via], RINGD_FOREVER), RINGD_E_UNAVAILABLE);
        ASSERT_MENTIONS(ringd_last_error(), "no daemon is running");
        ringd_close(hasty[via]);
    }
}

SYSTEM_TEST(reconnect, a_queue_serves_whenever_its_kernel_has_the_same_types)
{
    ringd_queue *queues[TCP + 1];

    daemon_start("echo");
    EACH_TRANSPORT (via)
        queues[via] = open_patient(via);
    ringctl("unload", "echo");
    EACH_TRANSPORT (via)
        ASSERT_STATUS(call_echo(queues[via], PATIENCE_US), RINGD_E_UNKNOWN_KERNEL);
    ringctl("load", "vector_add", "--id", "echo");
    EACH_TRANSPORT (via)
        ASSERT_STATUS(call_echo(queues[via], PATIENCE_US), RINGD_E_SCHEMA);
    ringctl("load", "echo");
    EACH_TRANSPORT (via) {
        assert_echoes(queues[via], 64);
        ringd_close(queues[via]);
    }
}

static int call_through_the_reload(unsigned index)
{
    (void)index;
    return call_echo(worker_queue("echo"), PATIENCE_US);
}

SYSTEM_TEST(reconnect, a_call_that_never_ran_follows_its_kernel_to_a_new_lane)
{
    daemon_start("echo");
    ringctl("pause", "echo");
    pid_t caller = start_worker(call_through_the_reload, 0);

    EVENTUALLY(int_at(kernel_status("echo"), "/lanes") == 1, "the caller never came");
    EVENTUALLY(int_at(ringctl("top", "--interval", "10ms"), "/kernels/0/depth") == 1,
               "the call was never made");
    ringctl("load", variant("echo", "queue_capacity: 4"));
    ringctl("resume", "echo");
    ASSERT_EQ(reap(caller), 0);
}

SYSTEM_TEST(reconnect, a_stream_that_an_ended_lane_stopped_stays_stopped_on_its_new_lane)
{
    daemon_start("echo");
    ringd_queue *queue = open_queue_with(LANE, "echo", .flags = RINGD_QUEUE_STOP_ON_ERROR);

    ringctl("pause", "echo");
    submit_echo(queue, 64, 1);
    ringctl("load", variant("echo", "queue_capacity: 4"));
    ringctl("resume", "echo");
    submit_echo(queue, 64, 2);
    expect_reply(queue, 1, RINGD_E_UNAVAILABLE);
    expect_reply(queue, 2, RINGD_E_CANCELLED);
    ASSERT_STATUS(call_echo(queue, PATIENCE_US), RINGD_E_CANCELLED);
    ASSERT_OK(ringd_resume(queue));
    assert_echoes(queue, 64);
    ringd_close(queue);
}

SYSTEM_TEST(reconnect, a_reservation_stays_good_when_its_queue_gets_a_new_lane)
{
    void *room;

    daemon_start(variant("echo", "queue_capacity: 4"));
    ringd_queue *queue = open_queue_with(LANE, "echo", .flags = RINGD_QUEUE_STOP_ON_ERROR);

    ringctl("pause", "echo");
    submit_echo(queue, 64, 3);
    ASSERT_OK(ringd_reserve(queue, 5000, &room, 0));
    ringctl("load", "echo");
    ringctl("resume", "echo");
    expect_reply(queue, 3, RINGD_E_UNAVAILABLE);
    echo_pack(room, 5000, 0);
    ASSERT_OK(ringd_resume(queue));
    ASSERT_OK(ringd_submit(queue, NULL, 5000));
    expect_echo(queue, 5000, 0);
    ringd_close(queue);
}

SYSTEM_TEST(reconnect, a_queue_says_when_it_loses_its_lane_unless_it_requires_one)
{
    daemon_start("echo");
    ringd_queue *easy = open_patient(LANE);
    ringd_queue *strict = open_with(NULL, RINGD_REQUIRE_LANE, PATIENCE_US);

    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    daemon_start_configured(text("kernels: [\"%s\"]\nlimits: {lanes: 0}\n", manifest("echo")));
    assert_echoes(easy, 64);
    cr_assert_str_eq(ringd_transport(easy), "socket");
    ASSERT_MENTIONS(ringd_fallback_reason(easy), "limits.lanes");
    ASSERT_MENTIONS(json_text(ringctl("top", "--views", "1", "--interval", "100ms")),
                    "limits.lanes");
    ASSERT_STATUS(call_echo(strict, PATIENCE_US), RINGD_E_UNSUPPORTED);
    ASSERT_MENTIONS(ringd_last_error(), "a lane is required");

    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    await_end(easy);
    daemon_start("echo");
    assert_echoes(strict, 64);
    assert_echoes(easy, 64);
    cr_assert_str_eq(ringd_transport(easy), "lane");
    cr_assert_null(ringd_fallback_reason(easy));
    ringd_close(easy);
    ringd_close(strict);
}

SYSTEM_TEST(reconnect, overlapping_batches_are_all_answered_when_the_daemon_dies)
{
    enum {
        COUNT = 1 + 3 * 128 /* four batches */
    };
    ringd_queue *queues[2];

    daemon_start("work");
    ringctl("pause", "work");
    for (int i = 0; i < 2; i++) {
        queues[i] = open_queue_with(TCP, "work", .flags = RINGD_QUEUE_OUT_OF_ORDER);
        for (uint64_t id = 0; id < COUNT; id++)
            submit_job(queues[i], "look", id, (struct job){0});
    }
    EVENTUALLY(socket_messages_running() > 2, "no queue has two batches in flight");
    ringd_close(queues[1]);
    ASSERT_EQ(daemon_stop(SIGKILL), 128 + SIGKILL);
    for (uint64_t id = 0; id < COUNT; id++) {
        const ringd_reply *reply;

        ASSERT_OK(ringd_poll(queues[0], &reply, PATIENCE_US));
        ASSERT_EQ(reply->id, id);
        cr_assert(reply->status == RINGD_E_DISCONNECTED || reply->status == RINGD_E_UNAVAILABLE);
    }
    ringd_close(queues[0]);
}
