/* What loads, unloads, faults, stops and snapshots do to messages between kernels. */
#include <sys/stat.h>

#include "tests/system/harness/http.h"
#include "tests/system/harness/messaging.h"

static void expect_dead_letters(ringd_subscription *dead, const char *error, const char *type,
                                int count)
{
    json_object *dead_letter = next_event_json(dead, 0);

    cr_assert_str_eq(text_at(dead_letter, "/error"), error);
    cr_assert_str_eq(text_at(dead_letter, "/kernel"), "ledger");
    cr_assert_str_eq(text_at(dead_letter, "/type"), type);
    ASSERT_EQ(int_at(dead_letter, "/count"), count);
}

/* Leaves ten notes and then call 0, which adds 1, waiting for a paused ledger. */
static ringd_queue *start_with_waiting_messages(void)
{
    daemon_start("relay", "ledger");
    ringd_queue *relay = lane_to("relay");

    ringctl("pause", "ledger");
    ASSERT_OK(relay_run(relay, "notes", 0, (struct run){.count = 10}).status);
    submit_addition(relay, 1, HONEST, 0);
    await_forwards(2);
    return relay;
}

static void expect_the_notes(int64_t value)
{
    ringctl("resume", "ledger");
    ringd_queue *ledger = lane_to("ledger");

    AWAIT_COUNT(ledger, notes, 10);
    AWAIT_COUNT(ledger, value, value);
    ASSERT_EQ(ledger_counts(ledger).disorder, 0);
}

/* ---- Checks ---- */

SYSTEM_TEST(messaging_checks, a_kernel_is_not_loaded_before_the_target_of_its_route)
{
    daemon_start_empty();
    ASSERT_MENTIONS(ringctl_refused("load", manifest("relay")),
                    "route 'note' of 'relay' leads to ledger.note, but 'ledger' is not loaded");
    ringctl("load", manifest("ledger"));
    ringctl("load", manifest("relay"));
}

SYSTEM_TEST(messaging_checks, a_kernel_that_another_needs_is_not_unloaded_before_that_one)
{
    daemon_start("ledger", "relay");
    ASSERT_MENTIONS(ringctl_refused("unload", "ledger", "--discard-state"),
                    "'relay' needs 'ledger'");
    ringctl("unload", "relay");
    ringctl("unload", "ledger", "--discard-state");
}

SYSTEM_TEST(messaging_checks, a_replacement_that_does_not_suit_its_senders_is_refused)
{
    start_with_waiting_messages();
    ASSERT_MENTIONS(ringctl_refused("load", "echo", "--id", "ledger"),
                    "route 'note' of 'relay' leads to ledger.note");
    expect_the_notes(1);
}

static const char *check_ledger(const char *was, const char *now)
{
    char *source = read_text(manifest("ledger")), *at = strstr(source, was);

    cr_assert(at, "the ledger has no %s", was);
    write_text("ledger.yaml", text("%.*s%s%s", (int)(at - source), source, now, at + strlen(was)));
    write_text("ledger.cu", "");

    struct outcome checked = run_ringd(
        "--check", "--config",
        write_text("check.yaml", text("kernels: [\"%s\", ledger.yaml]", manifest("relay"))));

    ASSERT_EQ(checked.status, 1);
    return checked.all;
}

SYSTEM_TEST(messaging_checks, each_way_in_which_two_kernels_can_disagree_is_named)
{
    ASSERT_MENTIONS(check_ledger("{n: u32, trick", "{n: i32, trick"),
                    "where 'relay' has `n: u32` at byte 0, 'ledger' has `n: i32` at byte 0");
    ASSERT_MENTIONS(check_ledger("note, inbox: true", "note"),
                    "add `inbox: true` to the message in the manifest of 'ledger'");
    ASSERT_MENTIONS(check_ledger("reply: {value: i64}", "reply: {value: i64, more: u8}"),
                    "ledger.add, but their replies differ");
    ASSERT_MENTIONS(check_ledger("max_output_bytes: 2304", "max_output_bytes: 9000"),
                    "give 'relay' a max_output_bytes of at least 9000");
    ASSERT_MENTIONS(check_ledger("text: string", "text: bytes, x: u8"),
                    "'relay' publishes relay.tick and ledger.tick subscribes to it");
    ASSERT_MENTIONS(check_ledger("id: ledger", "id: other"), "'ledger' is not loaded");
}

static int poke(ringd_queue *ledger, uint32_t count)
{
    return *(const int32_t *)call(ledger, REQUEST(ledger, "poke"), &count, sizeof count);
}

SYSTEM_TEST(messaging_checks, kernels_that_need_each_other_load_together)
{
    daemon_start("relay", extended("ledger", "sends: {back: {to: relay.notes, fields: "
                                             "{first: u32, count: u32, trick: u32}}}"));
    ringd_queue *ledger = lane_to("ledger");

    ASSERT_OK(poke(ledger, 3));
    AWAIT_COUNT(ledger, notes, 3);
}

SYSTEM_TEST(messaging_checks, an_optional_route_works_only_while_its_target_is_loaded)
{
    daemon_start_empty();
    ringctl("load", manifest("ledger"));
    ASSERT_STATUS(poke(lane_to("ledger"), 1), RINGD_E_UNKNOWN_KERNEL);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    daemon_start("relay"); /* which comes first, and needs the stored ledger */
    ringd_queue *ledger = lane_to("ledger");

    ASSERT_OK(poke(ledger, 3));
    AWAIT_COUNT(ledger, notes, 3);
    ringctl("unload", "relay");
    ASSERT_STATUS(poke(ledger, 1), RINGD_E_UNKNOWN_KERNEL);
}

SYSTEM_TEST(messaging_checks, a_configuration_that_drops_a_needed_kernel_is_not_taken_up)
{
    start_with_waiting_messages();
    write_text("ringd.yaml", text("kernels: [\"%s\"]\n", manifest("relay")));
    ASSERT_MENTIONS(ringctl_refused("reload"), "'ledger' is not loaded");
    expect_the_notes(1);
}

/* ---- Changes ---- */

SYSTEM_TEST(messaging_changes, reloading_a_sender_or_its_target_keeps_the_messages_that_wait)
{
    ringd_queue *relay = start_with_waiting_messages();

    ringctl("load", manifest("ledger"));
    ringctl("load", manifest("relay"));
    expect_the_notes(1);
    expect_reply(relay, 0, RINGD_OK);
}

SYSTEM_TEST(messaging_changes, the_inbox_metrics_count_what_waits_and_what_was_taken_across_engines)
{
    daemon_start_configured(
        text("kernels: [\"%s\", \"%s\"]\n" METRICS_CONFIG, manifest("relay"), manifest("ledger")));
    ringctl("pause", "ledger");
    relay_run(lane_to("relay"), "notes", 0, (struct run){.count = 10});
    AWAIT_METRIC("ringd_inbox_depth{kernel='ledger'}", 10);
    expect_the_notes(0);
    AWAIT_METRIC("ringd_inbox_depth{kernel='ledger'}", 0);
    kill_engine_between_messages("ledger");
    relay_run(lane_to("relay"), "notes", 0, (struct run){.count = 5});
    AWAIT_METRIC("ringd_inbox_messages_total{kernel='ledger'}", 15);
}

SYSTEM_TEST(messaging_changes, new_inboxes_take_over_sends_and_end_forwarded_calls)
{
    ringd_queue *relay = start_with_waiting_messages();
    ringd_subscription *dead = listen_to(DEAD_LETTERS);

    ringctl("load", extended("ledger", "queue_capacity: 16"));
    expect_reply(relay, 0, RINGD_E_UNDELIVERED);
    expect_dead_letters(dead, "schema", "add", 1);
    expect_the_notes(0);
    submit_addition(relay, 1, HONEST, 1);
    expect_reply(relay, 1, RINGD_OK);
}

SYSTEM_TEST(messaging_changes,
            unloading_both_ends_leaves_calls_in_doubt_and_makes_dead_letters_of_the_rest)
{
    ringd_queue *relay = start_with_waiting_messages();
    ringd_subscription *dead = listen_to(DEAD_LETTERS);

    ringctl("unload", "relay");
    expect_reply(relay, 0, RINGD_E_DISCONNECTED);
    ringctl("unload", "ledger", "--discard-state");
    expect_dead_letters(dead, "unknown_kernel", "note", 10);
    expect_dead_letters(dead, "unknown_kernel", "add", 1);
}

SYSTEM_TEST(messaging_changes, the_reply_to_a_caller_that_has_left_goes_to_nobody_else)
{
    ringd_queue *relay = start_with_waiting_messages();

    ringd_close(relay);
    EVENTUALLY(int_at(kernel_status("relay"), "/lanes") == 0, "the lane stays");
    relay = lane_to("relay");
    submit_addition(relay, 0, HONEST, 0);
    expect_reply(relay, 0, RINGD_OK);
    expect_the_notes(1);
    submit_addition(relay, 10, HONEST, 1);
    ASSERT_EQ(*(const int64_t *)expect_reply(relay, 1, RINGD_OK)->data, 11);
}

/* ---- Faults ---- */

SYSTEM_TEST(messaging_faults, sends_outlive_an_engine_and_a_call_that_may_have_sent_is_interrupted)
{
    ringd_queue *relay = start_with_waiting_messages();

    kill_engine();
    expect_reply(relay, 0, RINGD_E_INTERRUPTED);
    expect_the_notes(0);
}

SYSTEM_TEST(messaging_faults,
            a_send_that_crashes_its_handler_is_a_dead_letter_and_the_next_is_served)
{
    ringd_queue *relay = start_with_waiting_messages();
    ringd_subscription *dead = listen_to(DEAD_LETTERS);

    ringctl("resume", "ledger");
    expect_reply(relay, 0, RINGD_OK);
    ringctl("pause", "ledger");
    relay_run(relay, "notes", 0, (struct run){10, 1, CRASH});
    relay_run(relay, "notes", 0, (struct run){11, 5, HONEST});
    ringctl("resume", "ledger");
    expect_dead_letters(dead, "fault", "note", 1);
    ringd_queue *ledger = lane_to("ledger");

    AWAIT_COUNT(ledger, notes, 15); /* its half is undone */
}

SYSTEM_TEST(messaging_faults, a_kernel_that_other_kernels_messages_keep_crashing_is_quarantined)
{
    daemon_start_configured(text("kernels: [\"%s\", \"%s\"]\nquarantine: {kernel_faults: 2}\n",
                                 manifest("relay"), manifest("ledger")));
    ringd_queue *relay = lane_to("relay");

    ringctl("pause", "ledger");
    relay_run(relay, "notes", 0, (struct run){.count = 100, .trick = CRASH});
    ringctl("resume", "ledger");
    await_kernel_state("ledger", "quarantined");
    ASSERT_OK(relay_run(relay, "notes", 0, (struct run){.count = 1}).status);
}

SYSTEM_TEST(messaging_faults, every_forwarded_write_has_one_outcome_and_runs_at_most_once)
{
    int64_t done = 0, unknown = 0;

    daemon_start("relay", "ledger");
    ringd_queue *relay = lane_to("relay");

    for (uint64_t i = 0; i < 200; i++)
        submit_addition(relay, 1, i == 100 ? CRASH : HONEST, i);
    for (uint64_t i = 0; i < 200; i++) {
        const ringd_reply *reply = next_reply(relay);

        ASSERT_EQ(reply->id, i);
        ASSERT_STATUS(reply->status, reply->status || i == 100 ? RINGD_E_INTERRUPTED : RINGD_OK);
        done += !reply->status;
        unknown += !!reply->status;
    }

    int64_t value = ledger_counts(lane_to("ledger")).value;

    cr_assert(value >= done && value <= done + unknown, "%" PRId64 " ran of %" PRId64, value, done);
}

SYSTEM_TEST(messaging_faults, under_memory_a_write_from_another_kernel_that_is_cut_short_is_flagged)
{
    daemon_start_configured(text("kernels: [\"%s\", \"%s\"]\n", manifest("relay"),
                                 extended("ledger", "durability: memory")));
    ringctl("pause", "ledger");
    ringctl("call", "relay", "--type", "notes", text("[0, 1, %d]", CRASH));
    ringctl("resume", "ledger");
    EVENTUALLY(json_object_get_boolean(json_at(kernel_status("ledger"), "/interrupted_write")),
               "the ledger is not flagged");
}

/* ---- Stops and snapshots ---- */

SYSTEM_TEST(messaging_saved, a_clean_stop_ends_forwarded_calls_and_saves_sends)
{
    ringd_queue *relay = start_with_waiting_messages();

    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    expect_reply(relay, 0, RINGD_E_UNDELIVERED);
    daemon_start("relay", "ledger");
    expect_the_notes(0);
}

/* It holds ten notes, then a parcel of 200 bytes of 1, which is too large for a slot. */
SYSTEM_TEST(messaging_saved, messages_in_a_snapshot_of_the_first_format_still_run)
{
    const char *golden = source_path("tests/golden/v1/snapshots");

    ASSERT_EQ(mkdir(temp_path("state"), 0700), 0);
    ASSERT_EQ(run_program(LIST("cp", "-r", golden, temp_path("state"))).status, 0);
    daemon_start("ledger");
    expect_the_notes(28);
    ASSERT_EQ(ledger_counts(lane_to("ledger")).bytes, 200 * 201 / 2);
}

SYSTEM_TEST(messaging_saved, an_unload_reports_the_sends_to_a_kernel_without_state)
{
    daemon_start("relay", "ledger");
    ringctl("pause", "relay");
    ASSERT_OK(poke(lane_to("ledger"), 1));
    ringctl("unload", "relay");
    EVENTUALLY(strstr(daemon_log(), "1 messages to relay are dead letters"), "none is reported");
}

static void conserve_the_total(const char *bank_manifest)
{
    daemon_start(bank_manifest);
    int64_t coins = mint_coins(lane_to("bank"));

    ringctl("load", bank_manifest);
    ringctl("snapshot", "bank");
    mint_coins(lane_to("bank"));
    ringctl("restore", "bank");
    kill_engine_between_messages("bank");
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    daemon_start(bank_manifest);
    settle_bank(lane_to("bank"), coins);
}

SYSTEM_TEST(messaging_saved, messages_in_inboxes_outlast_a_reload_a_restore_an_engine_and_a_restart)
{
    conserve_the_total(manifest("bank"));
}

SYSTEM_TEST(messaging_saved,
            messages_in_shared_memory_outlast_a_reload_a_restore_an_engine_and_a_restart)
{
    conserve_the_total(extended("bank", "messaging: shared_memory"));
}
