/* A frame with `client` and `id` runs once, though the daemon restarts before it is sent again. */
#include "tests/system/harness/messaging.h"
#include "tests/system/harness/saved.h"
#include "tests/system/harness/wire_client.h"

#define ADD "'kernel': 'counter', 'key': 7, 'client': 77, 'id': 1"
#define PUBLISH "'kernel': 'ringd', 'type': 'publish', 'client': 77, 'id': 1"
#define BLOB "{'topic': 'blobs', 'data': 'A'}"

static struct frame send_frame(const char *keys, const char *payload)
{
    nng_socket socket = wire_dial(address_of(IPC));
    struct frame reply = wire_call(socket, keys, payload);

    nng_close(socket);
    return reply;
}

static void assert_answered_as(struct frame first)
{
    struct frame again = send_frame(ADD, "[5]");

    cr_assert(json_same(again.header, first.header) && json_same(again.payload, first.payload),
              "%s %s", json_text(again.header), json_text(again.payload));
    ASSERT_EQ(add(0), 5);
}

SYSTEM_TEST(resend_restart, a_resend_gets_the_first_reply_after_any_kind_of_restart)
{
    daemon_start("counter");
    struct frame first = send_frame(ADD, "[5]");

    kill_without_saving();
    start_again();
    assert_answered_as(first);
    restart();
    assert_answered_as(first);
    daemon_stop(SIGKILL);
    start_again();
    assert_answered_as(first);
}

SYSTEM_TEST(resend_restart, a_write_that_never_started_runs_when_it_is_sent_again)
{
    daemon_start("counter");
    nng_socket socket = wire_dial(address_of(IPC));

    ringctl("pause", "counter");
    wire_submit(socket, frame_of(ADD, pack("[5]")));
    EVENTUALLY(socket_messages_running() == 1, "the request never came");
    daemon_stop(SIGKILL);
    nng_close(socket);
    start_again();
    ASSERT_EQ(add(0), 0);
    assert_answered_as(send_frame(ADD, "[5]"));
}

SYSTEM_TEST(resend_restart, an_id_from_before_a_restart_is_refused_for_another_request)
{
    daemon_start("counter");
    send_frame(ADD, "[5]");
    restart();
    assert_refused(send_frame(ADD, "[6]"), RINGD_E_INVALID, "has used id 1 for another request");
    ASSERT_JSON(
        payload_of(send_frame("'kernel': 'counter', 'key': 7, 'client': 78, 'id': 1", "[6]")),
        "{'value': 11}");
}

SYSTEM_TEST(resend_restart, a_write_does_not_run_on_a_kernel_that_has_since_changed_its_reply)
{
    daemon_start("counter");
    send_frame(ADD, "[5]");
    restart();
    ringctl("load", "echo", "--id", "counter", "--reset-state");
    assert_refused(send_frame(ADD, "[5]"), RINGD_E_TOO_BIG, "it ran when it was first sent");
}

SYSTEM_TEST(resend_restart, an_event_that_a_kernel_has_run_is_not_published_again)
{
    daemon_start("ledger");
    ASSERT_JSON(payload_of(send_frame(PUBLISH, BLOB)), "{}");
    kill_without_saving();
    start_again();
    ASSERT_JSON(payload_of(send_frame(PUBLISH, BLOB)), "{}");
    ASSERT_EQ(ledger_counts(lane_to("ledger")).bytes, 'A');
}

SYSTEM_TEST(resend_restart, an_event_for_several_kernels_is_not_said_to_have_reached_them_all)
{
    daemon_start("ledger");
    ringctl("load", extended("ledger", ""), "--id", "other");
    ASSERT_JSON(payload_of(send_frame(PUBLISH, BLOB)), "{}");
    restart();
    assert_refused(send_frame(PUBLISH, BLOB), RINGD_E_UNDELIVERED, "is not published again");
    ASSERT_EQ(ledger_counts(lane_to("other")).bytes, 'A');
}

SYSTEM_TEST(resend_restart, damaged_receipts_are_named_and_the_daemon_serves)
{
    daemon_start("counter");
    send_frame(ADD, "[5]");
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    damage(temp_path("state/receipts"));
    start_again();
    ASSERT_MENTIONS(daemon_log(), "receipts is damaged");
    ASSERT_EQ(add(0), 5);
}
