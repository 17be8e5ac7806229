/* Messages between kernels, and events to a kernel, are as safe as the state. */
#include "tests/system/harness/http.h"
#include "tests/system/harness/messaging.h"
#include "tests/system/harness/saved.h"

#include <sys/stat.h>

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

/* Has a ledger ask relay, which has no state, to send one note to `ledger`. */
static void poke(const char *kernel)
{
    ASSERT_JSON(ringctl("call", kernel, "--type", "poke", "[1]"), "{'status': 0}");
}

static void start_with_ledger(const char *relay)
{
    daemon_start_configured(
        text("kernels: [\"%s\", \"%s\"]\n" METRICS_CONFIG, relay, manifest("ledger")));
}

/* Leaves three requests for a note in relay's inbox. */
static void start_with_waiting_messages(void)
{
    start_with_ledger(manifest("relay"));
    ringctl("pause", "relay");
    for (int i = 0; i < 3; i++)
        poke("ledger");
}

/* Once all that relay was asked for before has arrived. */
static uint64_t settled_notes(void)
{
    ringd_queue *ledger = lane_to("ledger");

    AWAIT_METRIC("ringd_inbox_depth{kernel='relay'}", 0);
    AWAIT_METRIC("ringd_inbox_depth{kernel='ledger'}", 0);
    return ledger_counts(ledger).notes;
}

/* The disk then stays as a power cut would leave it, just before the kernel's next snapshot. */
static void block_snapshots(const char *kernel)
{
    mkdir(snapshot_path(kernel, ""), 0700);
    ASSERT_EQ(mkdir(snapshot_path(kernel, "draft"), 0700), 0);
}

SYSTEM_TEST(durable_messages, messages_for_a_kernel_with_no_state_outlast_kills_and_run_once)
{
    start_with_waiting_messages();
    for (int round = 0; round < 2; round++) {
        crash_and_start_again();
        ASSERT_EQ(settled_notes(), 3);
        ringctl("snapshot", "ledger");
    }
}

SYSTEM_TEST(durable_messages, messages_for_a_kernel_with_no_state_outlast_stops_and_run_once)
{
    start_with_waiting_messages();
    for (int round = 0; round < 2; round++) {
        restart();
        ASSERT_EQ(settled_notes(), 3);
    }
    ASSERT_MENTIONS(check().all, "is valid");
    ASSERT_JSON(json_at(kernel_status("relay"), "/epoch"), "null");
}

SYSTEM_TEST(durable_messages, messages_for_a_kernel_with_no_state_outlast_compaction_and_an_undo)
{
    setenv("RINGD_JOURNAL_BYTES", "1", 1);
    start_with_waiting_messages();
    EVENTUALLY(!exists(temp_path("state/journal/0000000000000001")), "nothing is compacted");
    kill_engine();
    ringctl("resume", "relay");
    ASSERT_EQ(settled_notes(), 3);
    kill_engine();
    ASSERT_EQ(settled_notes(), 3);
}

SYSTEM_TEST(durable_messages, a_kernel_with_no_state_is_unloaded_with_its_messages)
{
    start_with_waiting_messages();
    ringctl("unload", "relay");
    cr_assert(!exists(snapshot_path("relay", "")));
    crash_and_start_again();
    ASSERT_EQ(settled_notes(), 0);
}

SYSTEM_TEST(durable_messages, a_kernel_that_gains_state_at_a_start_keeps_its_messages)
{
    start_with_waiting_messages();
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    start_with_ledger(extended("relay", "state: {spare: u32}"));
    ASSERT_EQ(settled_notes(), 3);
    cr_assert_gt(status_of("relay", "/epoch"), 0);
}

SYSTEM_TEST(durable_messages, a_group_stays_at_one_commit_on_the_disk_after_a_failed_sync)
{
    fail_every_fdatasync();
    start_with_ledger(manifest("relay"));
    ringctl("load", manifest("ledger"), "--id", "sender");
    ringctl("snapshot", "ledger");
    block_snapshots("ledger");
    ASSERT_MENTIONS(ringctl_refused("call", "sender", "--type", "poke", "[1]"), "interrupted");
    ringctl("snapshot", "sender");
    crash_and_start_again();
    ASSERT_EQ(status_of("sender", "/writes"), 0);
    ASSERT_EQ(settled_notes(), 0);
}

SYSTEM_TEST(durable_messages, a_group_stays_at_one_commit_when_a_snapshot_meets_a_failing_journal)
{
    start_with_waiting_messages();
    for (int i = 0; i < 7; i++)
        poke("ledger");
    block_snapshots("relay");
    limit_files(4096); /* which the journal has passed, and no snapshot does */
    ringctl("resume", "relay");
    ringctl("snapshot", "ledger");
    crash_and_start_again();
    ASSERT_EQ(settled_notes(), 10);
}

SYSTEM_TEST(durable_messages, a_group_serves_its_first_read_after_a_start_on_a_full_disk)
{
    start_with_waiting_messages();
    ringctl("resume", "relay");
    ASSERT_EQ(settled_notes(), 3);
    restart();
    limit_files(1);
    ASSERT_EQ(ledger_counts(lane_to("ledger")).notes, 3);
    limit_files(RLIM_INFINITY);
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
