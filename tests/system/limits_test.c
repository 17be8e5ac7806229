/* Each limit of the configuration refuses by its name, and the daemon serves on. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "proto/wire/lane.h"
#include "tests/system/harness/http.h"
#include "tests/system/harness/raw_socket.h"
#include "tests/system/harness/users.h"

#define ECHO "'kernel': 'echo'"

static void start_limited(const char *kernel, const char *limits)
{
    daemon_start_configured(text("kernels: [\"%s\"]\nlimits: {%s}\n", manifest(kernel), limits));
}

static struct bytes echoes(int count, int bytes)
{
    struct bytes batch = BYTES("");

    while (count--)
        batch = join(batch, frame_of(ECHO, pack(text("['%0*d']", bytes, 0))));
    return batch;
}

SYSTEM_TEST(limits, a_batch_ends_at_the_limit_on_its_frames)
{
    start_limited("echo", "batch_frames: 3");
    nng_socket socket = wire_dial(address_of(IPC));
    struct frames replies = wire_exchange(socket, echoes(6, 1));

    ASSERT_EQ(replies.count, 4);
    ASSERT_OK(replies.frame[2].status);
    assert_refused(replies.frame[3], RINGD_E_LIMIT, "limits.batch_frames");
    ASSERT_EQ(int_at(kernel_status("echo"), "/messages"), 3);
    nng_close(socket);
}

SYSTEM_TEST(limits, frames_whose_replies_have_no_room_never_run)
{
    int64_t served = 0;

    start_limited("echo", "batch_reply_bytes: 100000");
    nng_socket socket = wire_dial(address_of(IPC));
    struct frames replies = wire_exchange(socket, echoes(5, 40000));

    ASSERT_EQ(replies.count, 5);
    for (size_t i = 0; i < replies.count; i++)
        served += replies.frame[i].status == RINGD_OK;
    ASSERT_EQ(served, 3);
    assert_refused(replies.frame[4], RINGD_E_LIMIT, "limits.batch_reply_bytes");
    EVENTUALLY(int_at(kernel_status("echo"), "/messages") == served, "another count ran");
    nng_close(socket);
}

SYSTEM_TEST(limits, a_message_over_the_limit_on_its_bytes_costs_only_its_connection)
{
    const ringd_reply *reply;
    void *payload = allocate(2 << 20);

    start_limited(variant("echo", "max_input_bytes: 4194304"), "message_bytes: 1048576");
    ringd_queue *queue = open_queue(IPC, "echo"), *other = open_queue(IPC, "echo");

    ASSERT_STATUS(ringd_call(queue, NULL, payload, 2 << 20, &reply, PATIENCE_US),
                  RINGD_E_DISCONNECTED);
    assert_echoes(other, 1000);
    ringd_close(queue);
    ringd_close(other);
}

/* A table that had to grow would hold its process up, and every caller that waits for it. */
SYSTEM_TEST(limits, the_broker_and_the_engine_start_with_room_for_their_callers_descriptors)
{
    struct rlimit files;

    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
    daemon_start("echo");
    const pid_t both[] = {daemon_pid(), engine_pid()};

    for (size_t i = 0; i < COUNT(both); i++) {
        rlim_t room = (rlim_t)figure_of(both[i], "FDSize");

        cr_assert(room >= 8192 || room >= files.rlim_max, "room for %ju", (uintmax_t)room);
    }
}

SYSTEM_TEST(limits, a_caller_past_the_last_lane_gets_the_socket)
{
    ringd_queue *second;
    ringd_conn *conn;

    start_limited("echo", "lanes: 1");
    ringd_queue *first = open_queue(LANE, "echo");

    ASSERT_OK(ringd_connect(NULL, NULL, &conn));
    ASSERT_OK(ringd_open(conn, "echo", NULL, &second));
    ASSERT_MENTIONS(ringd_fallback_reason(second), "limits.lanes");
    assert_echoes(second, 64);
    ringd_close(first);
    ringd_close(second);
    ringd_disconnect(conn);
}

SYSTEM_TEST(limits, lanes_pin_no_more_than_the_limit_on_pinned_bytes)
{
    struct bytes attach = attach_frame("echo", RD_LANE_VERSION);
    unsigned granted = 0;
    struct frame reply;
    int fds[64];

    start_limited("echo", "pinned_bytes: 4194304");
    do {
        fds[granted] = connect_to("public/attach.sock", SOCK_SEQPACKET);
        reply = ask_by_packet(fds[granted], attach, NULL);
    } while (reply.status == RINGD_OK && ++granted < COUNT(fds));
    cr_assert(granted > 0);
    assert_refused(reply, RINGD_E_LIMIT, "limits.pinned_bytes");
    close(fds[0]);
    EVENTUALLY(ask_by_packet(fds[granted], attach, NULL).status == RINGD_OK, "never given back");
}

/* Alice can have one lane and no second, and Bob is none the worse. */
static void assert_one_lane_each(const char *limits, const char *name)
{
    ringd_queue *first, *second = NULL, *other;

    require_root();
    start_limited("echo", limits);
    ASSERT_OK(open_lane_as(ALICE, NO_GROUP, "echo", &first));
    cr_assert(open_lane_as(ALICE, NO_GROUP, "echo", &second) != RINGD_OK);
    ASSERT_MENTIONS(ringd_last_error(), name);
    ASSERT_OK(open_lane_as(BOB, NO_GROUP, "echo", &other));
    assert_echoes(other, 64);
    ringd_close(first);
    ringd_close(other);
}

SYSTEM_TEST(limits, one_user_has_only_its_share_of_lanes)
{
    assert_one_lane_each("user_lanes: 1", "limits.user_lanes");
}

SYSTEM_TEST(limits, one_user_has_only_its_share_of_pinned_bytes)
{
    assert_one_lane_each("user_pinned_bytes: 10000000", "limits.user_pinned_bytes");
}

SYSTEM_TEST(limits, one_user_leaves_a_quarter_of_the_connections_to_others)
{
    nng_socket sockets[4];

    start_limited("echo", "connections: 4");
    const char *remote = address_of(TCP);
    EVENTUALLY(int_at(ringctl("status"), "/connections") == 0, "an earlier one lingers");
    for (size_t i = 0; i < 3; i++)
        payload_of(wire_send(sockets[i] = wire_dial(remote), echoes(1, 1)));
    assert_refused(wire_send(sockets[3] = wire_dial(remote), echoes(1, 1)), RINGD_E_LIMIT,
                   "address 127.0.0.1 may have at most 3 connections (limits.user_connections)");

    nng_socket local = wire_dial(address_of(IPC));
    payload_of(wire_send(local, echoes(1, 1)));
    nng_close(local);
    for (size_t i = 0; i < COUNT(sockets); i++)
        nng_close(sockets[i]);
}

SYSTEM_TEST(limits, connections_that_never_greet_are_bounded_and_keep_nobody_out)
{
    enum {
        MOST = 8,
        SILENT = 100,
    };
    char greeting[8];
    int fds[SILENT];

    require_root();
    start_limited("echo", text("handshakes: %d", MOST));
    become(BOB, NO_GROUP);
    int slow = connect_to("public/ringd.sock", SOCK_STREAM);
    become_root();
    int settled = raw_dial();

    /* A reply shows that the daemon has read its greeting. */
    cr_assert(raw_send(settled, echoes(1, 1), 0) && recv(settled, greeting, 1, 0) == 1);

    /* Finished handshakes of the same process come between, and must not clear its silent ones. */
    for (int i = 0; i < SILENT; i++) {
        fds[i] = connect_to("public/ringd.sock", SOCK_STREAM);
        ASSERT_EQ(recv(fds[i], greeting, sizeof greeting, MSG_WAITALL), sizeof greeting);
        close(raw_dial());
    }
    for (int i = 0; i < SILENT - MOST; i++)
        cr_assert(is_hung_up(fds[i]), "silent connection %d is still open", i);
    cr_assert(!is_hung_up(settled) && !is_hung_up(slow));

    /* Those that give up are closed too. */
    fds[0] = slow;
    for (int i = 0; i < SILENT; i++) {
        shutdown(fds[i], SHUT_WR);
        EVENTUALLY(is_hung_up(fds[i]), "connection %d is still open", i);
    }
}

SYSTEM_TEST(limits, a_lane_that_was_sent_and_never_read_keeps_its_callers_place)
{
    struct bytes attach = attach_frame("echo", RD_LANE_VERSION);
    int fds[3];

    start_limited("echo", "connections: 3");
    for (size_t i = 0; i < COUNT(fds); i++) {
        EVENTUALLY(int_at(ringctl("status"), "/connections") == 0, "an earlier one lingers");
        fds[i] = connect_to("public/attach.sock", SOCK_SEQPACKET);
        ASSERT_EQ(rd_packet_send(fds[i], attach.data, attach.len, NULL), 0);
        ASSERT_EQ(recv(fds[i], &(char){0}, 1, MSG_PEEK), 1);
        shutdown(fds[i], SHUT_WR);
        EVENTUALLY(is_hung_up(fds[i]), "the lane never ended");
    }
    int late = connect_to("public/attach.sock", SOCK_SEQPACKET);
    assert_refused(ask_by_packet(late, attach, NULL), RINGD_E_LIMIT, "limits.connections");
    close(fds[0]);
    EVENTUALLY(ask_by_packet(late, attach, NULL).status == RINGD_OK, "never given back");
}

SYSTEM_TEST(limits, with_the_budget_for_replies_spent_only_small_callers_are_served)
{
    struct bytes large = echoes(8, 60000);
    struct frames replies;

    daemon_start_monitored("echo", "limits: {reply_bytes: 1000000}");
    nng_socket socket = wire_dial(address_of(IPC));
    int hoarder = raw_dial();

    EVENTUALLY(raw_send(hoarder, large, 0) &&
                   (replies = wire_exchange(socket, large)).frame[7].status != RINGD_OK,
               "no refusal");
    assert_refused(replies.frame[7], RINGD_E_LIMIT, "limits.reply_bytes");
    ASSERT_OK(wire_exchange(socket, echoes(8, 100)).frame[7].status);
    cr_assert_geq(value_in(scrape(), "ringd_socket_buffered_bytes"), 8 * 60000);
    close(hoarder);
    AWAIT_METRIC("ringd_socket_buffered_bytes", 0);
    EVENTUALLY(wire_exchange(socket, large).frame[7].status == RINGD_OK, "never given back");
    nng_close(socket);
}

SYSTEM_TEST(limits, one_users_unread_replies_hold_up_nobody_else)
{
    struct bytes large = echoes(8, 60000);
    struct frames replies;

    require_root();
    start_limited("echo", "user_reply_bytes: 1000000");
    nng_socket alice = wire_dial_as(ALICE, NO_GROUP), bob = wire_dial_as(BOB, NO_GROUP);
    become(ALICE, NO_GROUP);
    int hoarder = raw_dial();
    become_root();

    EVENTUALLY(raw_send(hoarder, large, 0) &&
                   (replies = wire_exchange(alice, large)).frame[7].status != RINGD_OK,
               "no refusal");
    assert_refused(replies.frame[7], RINGD_E_LIMIT, "limits.user_reply_bytes");
    ASSERT_OK(wire_exchange(bob, large).frame[7].status);
    close(hoarder);
    nng_close(alice);
    nng_close(bob);
}

SYSTEM_TEST(limits, a_type_that_nests_too_deep_is_taken_only_packed)
{
    start_limited("work", "nesting: 1");
    nng_socket socket = wire_dial(address_of(IPC));

    assert_refused(wire_call(socket, "'kernel': 'work'", "[[0,0,0,0]]"), RINGD_E_LIMIT,
                   "limits.nesting");
    ASSERT_OK(wire_send(socket,
                        frame_of("'kernel': 'work', 'raw': true", (struct bytes){allocate(16), 16}))
                  .status);
    nng_close(socket);
}

SYSTEM_TEST(limits, a_manifest_over_the_limit_on_its_bytes_is_not_read)
{
    daemon_start_configured("kernels: []\nlimits: {manifest_bytes: 20}\n");
    ASSERT_MENTIONS(ringctl_refused("load", manifest("echo")), "limits.manifest_bytes");
}

SYSTEM_TEST(limits, a_compile_that_takes_too_much_memory_is_given_up)
{
    daemon_start_configured("kernels: []\nlimits: {compile_bytes: 16777216}\n");
    ASSERT_MENTIONS(ringctl_refused("load", variant("scale", "block: 77")), "limits.compile_bytes");
}

SYSTEM_TEST(limits, a_compile_that_takes_too_long_is_given_up)
{
    daemon_start_configured("kernels: []\nlimits: {compile_ms: 1}\n");
    ASSERT_MENTIONS(ringctl_refused("load", variant("scale", "block: 77")), "limits.compile_ms");
    ASSERT_JSON(json_at(ringctl("list"), "/kernels"), "[]");
}

SYSTEM_TEST(limits, a_stop_serves_a_batch_in_flight_for_its_drain_time)
{
    /* Together they take longer than the default drain. */
    const struct bytes job =
        frame_of("'kernel': 'work', 'type': 'change'", pack("[[400000,0,0,0]]"));
    const struct bytes batch = join(join(job, job), join(join(job, job), job));

    start_limited("work", "drain_ms: 30000");
    nng_socket socket = wire_dial(address_of(IPC));

    wire_submit(socket, batch);
    int64_t done;

    EVENTUALLY((done = int_at(kernel_status("work"), "/messages")) > 0, "the batch never began");
    cr_assert_lt(done, 5, "the batch ended before the stop");
    kill(daemon_pid(), SIGTERM);

    struct frames replies = wire_receive(socket);

    ASSERT_EQ(replies.count, 5);
    ASSERT_OK(replies.frame[4].status);
    nng_close(socket);
    ASSERT_EQ(daemon_stop(0), 0);
}
