/* Messages between kernels, and events to a kernel, are as safe as the state. */
#include "tests/system/harness/messaging.h"
#include "tests/system/harness/saved.h"

static void crash_and_start_again(void)
{
    kill_without_saving();
    start_again();
}

static void start_publishing(ringd_conn **conn, ringd_publisher **publisher, uint32_t timeout_us)
{
    const ringd_connect_options options = {sizeof options, .timeout_us = timeout_us};

    ASSERT_OK(ringd_connect(address_of(LANE), &options, conn));
    ASSERT_OK(ringd_publisher_open(*conn, publisher));
}

SYSTEM_TEST(durable_messages, acknowledged_sends_outlast_a_kill_of_both_processes_and_run_once)
{
    daemon_start("relay", "ledger");
    ASSERT_EQ(relay_run(lane_to("relay"), "notes", 0, (struct run){.count = 10}).count, 10);
    ringctl("pause", "ledger");
    ASSERT_EQ(relay_run(lane_to("relay"), "notes", 0, (struct run){10, 20, HONEST}).count, 20);
    for (int round = 0; round < 2; round++) {
        crash_and_start_again();
        ringd_queue *ledger = lane_to("ledger");

        AWAIT_COUNT(ledger, notes, 30);
        ASSERT_EQ(ledger_counts(ledger).disorder, 0);
    }
}

SYSTEM_TEST(durable_messages, an_acknowledged_forwarded_write_outlasts_a_kill_of_both_processes)
{
    daemon_start("relay", "ledger");
    ringd_queue *relay = lane_to("relay");

    for (uint64_t id = 0; id < 100; id++)
        submit_addition(relay, 1, HONEST, id);
    for (uint64_t id = 0; id < 100; id++)
        expect_reply(relay, id, RINGD_OK);
    crash_and_start_again();
    ASSERT_EQ(ledger_counts(lane_to("ledger")).value, 100);
}

SYSTEM_TEST(durable_messages, coins_on_their_way_are_conserved_whichever_processes_are_killed)
{
    daemon_start("bank");
    int64_t coins = mint_coins(lane_to("bank"));

    crash_and_start_again();
    coins += mint_coins(lane_to("bank"));
    kill(engine_pid(), SIGKILL);
    EVENTUALLY(strstr(daemon_log(), "a new engine"), "no engine took over");
    crash_and_start_again();
    settle_bank(lane_to("bank"), coins);
}

SYSTEM_TEST(durable_messages, acknowledged_events_outlast_a_kill_of_both_processes)
{
    ringd_publisher *publisher;
    ringd_conn *conn;

    daemon_start("ledger");
    start_publishing(&conn, &publisher, 0);
    for (int i = 0; i < 1000; i++)
        ASSERT_OK(
            ringd_publish(publisher, i % 2 ? "blobs" : "other", "\1\2", 2, RINGD_PUBLISH_MORE));
    ASSERT_OK(ringd_publisher_flush(publisher));
    crash_and_start_again();
    ASSERT_EQ(ledger_counts(lane_to("ledger")).bytes, 2500);
    ringd_publisher_close(publisher);
    ringd_disconnect(conn);
}

SYSTEM_TEST(durable_messages, a_publisher_waits_for_a_kernel_that_subscribes_unless_it_is_in_memory)
{
    ringd_publisher *publisher;
    ringd_conn *conn;

    daemon_start("ledger");
    start_publishing(&conn, &publisher, 300000);
    ringctl("pause", "ledger");
    ASSERT_STATUS(ringd_publish(publisher, "blobs", "\1", 1, 0), RINGD_E_TIMEOUT);
    ringd_publisher_close(publisher);
    ringd_disconnect(conn);

    ringctl("load", extended("ledger", "durability: memory"));
    ringctl("pause", "ledger");
    ringctl("publish", "blobs", "{\"data\": [7]}");
}

SYSTEM_TEST(durable_messages, a_publisher_is_told_of_an_event_that_a_full_disk_kept_from_a_kernel)
{
    daemon_start("ledger");
    ringctl("publish", "blobs", "{\"data\": [7]}");
    limit_files(1);
    ASSERT_MENTIONS(ringctl_refused("publish", "blobs", "{\"data\": [7]}"), "missed some (disk)");
    ASSERT_EQ(ledger_counts(lane_to("ledger")).bytes, 7);
    limit_files(RLIM_INFINITY);
}

SYSTEM_TEST(durable_messages, a_journal_of_the_first_format_still_opens)
{
    ASSERT_EQ(
        run_program(LIST("cp", "-r", source_path("tests/golden/v2"), temp_path("state"))).status,
        0);
    daemon_start("shelf", "ledger");
    ringd_queue *ledger = lane_to("ledger");

    ASSERT_JSON(ringctl("call", "shelf", "[130]"), "{'used': 132, 'id': 9, 'x': 9, 'y': 0}");
    ASSERT_EQ(status_of("shelf", "/writes"), 4);
    AWAIT_COUNT(ledger, notes, 3);
    ASSERT_EQ(ledger_counts(ledger).value, 5);
}
