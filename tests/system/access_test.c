/* Allow lists decide who calls, sees, puts state and publishes, on lanes and sockets alike. */
#include <sys/socket.h>
#include <sys/stat.h>

#include "proto/wire/lane.h"
#include "tests/system/harness/raw_socket.h"
#include "tests/system/harness/users.h"

static const char *configured(const char *kernel, const char *access)
{
    return text("kernels: [\"%s\", \"%s\"]\naccess: {%s}\n", manifest("echo"), manifest(kernel),
                access);
}

static struct frame ask(nng_socket socket, const char *type, const char *payload)
{
    return wire_call(socket, text("'kernel': 'ringd', 'type': '%s'", type), payload);
}

static struct frame echo(nng_socket socket)
{
    return wire_call(socket, "'kernel': 'echo'", "['hi']");
}

/* Asserts what the user gets for calling `echo`, by both ways. */
static void assert_verdict(uid_t user, gid_t group, int status)
{
    nng_socket socket = wire_dial_as(user, group);
    ringd_queue *queue = NULL;

    note("user %u in group %u", user, group);
    ASSERT_STATUS(echo(socket).status, status);
    ASSERT_STATUS(open_lane_as(user, group, "echo", &queue), status);
    if (status == RINGD_OK)
        assert_echoes(queue, 64);
    ringd_close(queue);
    nng_close(socket);
}

SYSTEM_TEST(access, a_kernel_serves_only_the_users_and_groups_on_its_list)
{
    require_root();
    daemon_start_configured(
        configured("counter", text("call: {echo: {users: [%d], groups: [%d]}}", ALICE, STAFF)));

    assert_verdict(ALICE, NO_GROUP, RINGD_OK);
    assert_verdict(BOB, NO_GROUP, RINGD_E_DENIED);
    assert_verdict(BOB, STAFF, RINGD_OK);
    assert_verdict(STAFF, NO_GROUP, RINGD_OK);
    assert_verdict(0, NO_GROUP, RINGD_OK);
}

SYSTEM_TEST(access, a_reload_closes_the_lanes_of_callers_that_are_no_longer_allowed)
{
    ringd_queue *kept, *lost;
    const ringd_reply *reply;
    char payload[64];

    require_root();
    daemon_start_configured(configured("counter", ""));
    nng_socket socket = wire_dial_as(BOB, NO_GROUP);
    ASSERT_OK(open_lane_as(ALICE, NO_GROUP, "echo", &kept));
    ASSERT_OK(open_lane_as(BOB, NO_GROUP, "echo", &lost));
    payload_of(echo(socket));

    write_text("ringd.yaml", configured("counter", text("call: {echo: {users: %d}}", ALICE)));
    ringctl("reload");
    EVENTUALLY(int_at(kernel_status("echo"), "/lanes") == 1, "the lane is still open");
    assert_refused(echo(socket), RINGD_E_DENIED, "access.call");
    assert_echoes(kept, 64);

    /* Its queue finds the lane ended, connects again, and is told why. */
    become(BOB, NO_GROUP);
    echo_pack(payload, sizeof payload, 1);
    int status = ringd_call(lost, NULL, payload, sizeof payload, &reply, PATIENCE_US);
    if (status == RINGD_E_DISCONNECTED)
        status = ringd_call(lost, NULL, payload, sizeof payload, &reply, PATIENCE_US);
    become_root();
    ASSERT_STATUS(status, RINGD_E_DENIED);
    ringd_close(kept);
    ringd_close(lost);
    nng_close(socket);
}

SYSTEM_TEST(access, access_is_decided_for_each_frame_of_a_batch)
{
    struct bytes open = frame_of("'kernel': 'counter', 'key': 1", pack("[1]"));
    struct bytes closed = frame_of("'kernel': 'echo'", pack("['hi']"));

    daemon_start_configured(configured("counter", "call: {echo: {transports: local}}"));
    nng_socket socket = wire_dial(address_of(TCP));
    struct frames replies = wire_exchange(socket, join(join(open, closed), open));

    ASSERT_EQ(replies.count, 3);
    ASSERT_OK(replies.frame[0].status);
    assert_refused(replies.frame[1], RINGD_E_DENIED, "address 127.0.0.1 may not call 'echo'");
    ASSERT_OK(replies.frame[2].status);
    ASSERT_EQ(int_at(kernel_status("echo"), "/messages"), 0);
    nng_close(socket);
}

SYSTEM_TEST(access, a_caller_cannot_tell_a_closed_kernel_from_none)
{
    daemon_start_configured(configured("counter", "call: {'*': nobody, echo: anyone}"));
    nng_socket socket = wire_dial(address_of(TCP));
    json_object *kernels = json_at(payload_of(ask(socket, "list", "{}")), "/kernels");

    ASSERT_EQ(json_object_array_length(kernels), 1);
    cr_assert_str_eq(text_at(kernels, "/0/id"), "echo");
    payload_of(ask(socket, "describe", "{'kernel': 'echo'}"));
    assert_refused(ask(socket, "describe", "{'kernel': 'counter'}"), RINGD_E_DENIED, "access.call");
    assert_refused(ask(socket, "describe", "{'kernel': 'absent'}"), RINGD_E_DENIED, "access.call");
    ASSERT_EQ(json_object_array_length(json_at(ringctl("list"), "/kernels")), 2);
    nng_close(socket);
}

SYSTEM_TEST(access, a_topic_takes_events_only_from_those_on_its_list)
{
    daemon_start_configured("kernels: []\naccess: {publish: {'prices.*': {transports: tls}}}\n");
    nng_socket socket = wire_dial(address_of(TCP));

    assert_refused(ask(socket, "publish", "{'topic': 'prices.eur', 'data': 'x'}"), RINGD_E_DENIED,
                   "may not publish to 'prices.eur'");
    payload_of(ask(socket, "publish", "{'topic': 'news', 'data': 'x'}"));
    nng_close(socket);
}

static int attach_as(uid_t user)
{
    become(user, NO_GROUP);
    int fd = connect_to("public/attach.sock", SOCK_SEQPACKET);
    become_root();
    return fd;
}

static struct frame step(int fd, const char *type, const char *payload)
{
    return ask_by_packet(
        fd, frame_of(text("'kernel': 'ringd', 'type': 'state_%s'", type), pack(payload)), NULL);
}

#define OPEN_STORE "{'kernel': 'store', 'names': ['weights']}"

SYSTEM_TEST(access, the_right_to_put_state_covers_one_kernel_and_no_get)
{
    require_root();
    daemon_start_configured(configured("store", text("put_state: {store: {users: %d}}", ALICE)));
    int alice = attach_as(ALICE), bob = attach_as(BOB);

    assert_refused(step(bob, "open", OPEN_STORE), RINGD_E_DENIED, "access.put_state");
    assert_refused(step(bob, "put", "{'rows': [0]}"), RINGD_E_DENIED, "access.put_state");
    assert_refused(step(alice, "open", "{'kernel': 'echo', 'names': []}"), RINGD_E_DENIED, "echo");
    payload_of(step(alice, "open", OPEN_STORE));
    assert_refused(step(alice, "get", "{}"), RINGD_E_DENIED, "get state");

    payload_of(step(alice, "open", OPEN_STORE));
    payload_of(step(alice, "put", "{'rows': [0]}"));
    payload_of(step(alice, "move", "{}"));
    payload_of(step(alice, "end", "{}"));
    ASSERT_MENTIONS(daemon_log(), "store: put state");
    close(alice);
    close(bob);
}

SYSTEM_TEST(access, a_put_that_loses_its_right_halfway_changes_nothing)
{
    require_root();
    daemon_start_configured(configured("store", text("put_state: {store: {users: %d}}", ALICE)));
    int alice = attach_as(ALICE);

    payload_of(step(alice, "open", OPEN_STORE));
    payload_of(step(alice, "put", "{'rows': [0]}"));
    payload_of(step(alice, "move", "{}"));
    write_text("ringd.yaml", configured("store", ""));
    ringctl("reload");
    assert_refused(step(alice, "end", "{}"), RINGD_E_DENIED, "access.put_state");
    cr_assert(!strstr(daemon_log(), "store: put state"));
    ASSERT_EQ(int_at(kernel_status("store"), "/writes"), 0);
    close(alice);
}

SYSTEM_TEST(access, the_admin_socket_refuses_other_users_whatever_its_mode)
{
    require_root();
    daemon_start("echo");
    ASSERT_EQ(chmod(runtime_path("admin.sock"), 0666), 0);
    become(ALICE, NO_GROUP);
    nng_socket socket = wire_dial(text("ipc://%s", runtime_path("admin.sock")));
    become_root();

    assert_refused(ask(socket, "unload", "{'kernel': 'echo'}"), RINGD_E_DENIED, "only for root");
    assert_refused(echo(socket), RINGD_E_DENIED, "only for root");
    nng_close(socket);
}

SYSTEM_TEST(access, an_error_never_repeats_a_callers_control_characters)
{
    const char *const *payloads =
        LIST("{'kernel': '\\u001b[2J\\nringd: ready'}", "{'kernel': 'echo\\u0000x'}",
             "{'kernel': 'echo', '\\u001b[2J\\n': 1}", "{'kernel': ['\\u001b[2J']}");

    daemon_start("echo");
    nng_socket socket = wire_dial(address_of(TCP));
    for (; *payloads; payloads++) {
        struct frame reply = ask(socket, "describe", *payloads);

        cr_assert(reply.status < 0, "%s was accepted", *payloads);
        cr_assert(!strpbrk(text_at(reply.payload, "/message"), "\033\n"), "%s", *payloads);
    }
    nng_close(socket);
}
