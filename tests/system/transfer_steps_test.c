/* Puts and gets, sent a message at a time so that a test can stop between two. */
#include "tests/system/harness/saved.h"
#include "tests/system/harness/shelf.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "proto/base/packet.h"
#include "proto/base/paths.h"
#include "proto/wire/json_frame.h"
#include "tests/system/harness/messaging.h"

static int dial(const char *directory)
{
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct rd_socket_path path;
    struct rd_error err;

    WORKER_CHECK(!rd_socket_path(&path, directory, RD_ATTACH_SOCKET_NAME, &err) &&
                 !connect(connection, (struct sockaddr *)&path.address, sizeof path.address));
    return connection;
}

/* The reply, or the error. Workers may use these two. */
static json_object *ask(int connection, const char *type, const char *request)
{
    static char packet[1 << 16];
    json_object *payload = json_tokener_parse(request), *reply;
    struct rd_buffer frame = {0};
    struct rd_error err;
    ssize_t len;

    rd_json_append_request(&frame, type, payload);
    WORKER_CHECK(rd_packet_send(connection, frame.data, frame.len, NULL) == 0);
    WORKER_CHECK((len = rd_packet_receive(connection, packet, sizeof packet, NULL)) > 0);
    rd_json_read_reply(packet, (size_t)len, &reply, &err);
    rd_buffer_free(&frame);
    json_object_put(payload);
    return json_keep(reply);
}

static int open_transfer(const char *names)
{
    int connection = dial(runtime_path("public"));

    json_at(ask(connection, "state_open", text("{'kernel': 'shelf', 'names': [%s]}", names)),
            "/arrays");
    return connection;
}

/* A put of two rows of zeros, with all done but its commit. */
static int almost_put(const char *names, unsigned count)
{
    int connection = open_transfer(names);

    json_at(ask(connection, "state_put", count == 1 ? "{'rows': [2]}" : "{'rows': [2, 2]}"),
            "/rows");
    while (count--)
        ASSERT_JSON(ask(connection, "state_move", "{}"), "{}");
    return connection;
}

static void assert_end_fails(int connection, const char *cause)
{
    ASSERT_MENTIONS(json_text(ask(connection, "state_end", "{}")), cause);
    close(connection);
}

static int open_as_nobody(unsigned index)
{
    (void)index;
    WORKER_CHECK(chdir(runtime_path("public")) == 0 && chmod(".", 0755) == 0 && setuid(65534) == 0);
    return !strstr(json_text(ask(dial("."), "state_open", "{'kernel': 'shelf', 'names': ['ids']}")),
                   "denied");
}

SYSTEM_TEST(transfer_steps, another_user_may_not_open_a_transfer)
{
    if (geteuid() != 0)
        skip_test("needs root, to become another user");
    start_shelf();
    run_workers(open_as_nobody, 1);
}

SYSTEM_TEST(transfer_steps, a_put_that_is_overtaken_fails_and_leaves_the_old_state)
{
    const char *both = "'points', 'ids'", *before = "{'used': 2, 'id': 11, 'x': 11, 'y': -1}";

    start_shelf();
    write_rows("a", 10, 2);
    ringctl("state", "put", BOTH("a"));

    note("the daemon serves meanwhile, and a client that leaves commits nothing");
    int put = almost_put(both, 2);
    await_kernel_state("shelf", "running");
    ASSERT_JSON(shelf_row(1), before);
    ASSERT_MENTIONS(ringctl_refused("state", "get", BOTH("b")), "busy");
    close(put);

    note("data is missing");
    put = open_transfer(both);
    ask(put, "state_put", "{'rows': [2, 2]}");
    assert_end_fails(put, "before all of its data");

    put = almost_put(both, 2);
    kill_engine();
    assert_end_fails(put, "the engine died");

    put = almost_put(both, 2);
    ringctl("load", manifest("shelf"));
    assert_end_fails(put, "reloaded or unloaded");

    note("a handler changes the length");
    put = almost_put("'ids'", 1);
    ASSERT_JSON(shelf_row(1), before);
    ringctl("call", "shelf", "--type", "stamp", "[2, 5]");
    assert_end_fails(put, "put them together");
    ASSERT_JSON(shelf_row(1), "{'used': 3, 'id': 11, 'x': 11, 'y': -1}");

    put = almost_put(both, 2);
    ringctl("unload", "shelf", "--discard-state");
    assert_end_fails(put, "reloaded or unloaded");
}

SYSTEM_TEST(transfer_steps, a_put_that_a_failed_restore_has_ended_does_not_commit_the_next_one)
{
    start_shelf();
    write_rows("a", 10, 2);
    ringctl("state", "put", BOTH("a"));
    ringctl("snapshot", "shelf");

    int ended = almost_put("'ids'", 1);
    ASSERT_EQ(mkdir(snapshot_path("shelf", "draft"), 0700), 0);
    ASSERT_MENTIONS(ringctl_refused("restore", "shelf"), "cannot be kept");
    ASSERT_EQ(rmdir(snapshot_path("shelf", "draft")), 0);

    int next = almost_put("'points'", 1);
    assert_end_fails(ended, "has ended");
    ASSERT_JSON(shelf_row(1), "{'used': 2, 'id': 11, 'x': 11, 'y': -1}");
    ASSERT_JSON(ask(next, "state_end", "{}"), "{}");
    close(next);
    ASSERT_JSON(shelf_row(1), "{'used': 2, 'id': 11, 'x': 0, 'y': 0}");
}

/* With no message that is declared to write, no commit goes through all those rows. */
#define UNJOURNALED                                                                 \
    "messages:\n"                                                                   \
    "  - {name: look, access: read, request: {row: u64},\n"                         \
    "     reply: {used: u64, id: u64, x: f32, y: f32}}\n"                           \
    "  - {name: stamp, access: read, request: {row: u64, value: u32}, reply: {}}\n" \
    "  - {name: visit, access: keyed, read_only: true, request: {}, reply: {}}"

/* Returns the capacity. */
static uint64_t start_too_large_to_copy(void)
{
    /* The two arrays are four fifths of the machine's memory, and are never touched. */
    uint64_t rows = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 20;

    if (on_gpu())
        skip_test("would take the GPU's memory from the tests beside it");
    daemon_start_configured("kernels: []\nlimits: {stall_ms: 500}\n");
    ASSERT_EQ(chdir(temp_path("")), 0);
    ringctl("load", extended("shelf", UNJOURNALED), "--set", text("capacity=%" PRIu64, rows));
    return rows;
}

SYSTEM_TEST(transfer_steps, without_room_for_a_copy_a_put_is_refused)
{
    uint64_t rows = start_too_large_to_copy();

    write_rows("a", 10, 2);
    ASSERT_MENTIONS(ringctl_refused("state", "put", BOTH("a")),
                    text("second copy of its arrays, %" PRIu64 " MiB", 16 * rows >> 20));
}

SYSTEM_TEST(transfer_steps, without_room_for_a_copy_a_get_holds_the_kernel_for_stall_ms_at_most)
{
    uint64_t rows = start_too_large_to_copy();

    ringctl("call", "shelf", "--type", "stamp", text("[%" PRIu64 ", 5]", rows - 1));
    int get = open_transfer("'ids'");
    cr_assert(json_object_get_boolean(json_at(ask(get, "state_get", "{}"), "/in_place")));
    ASSERT_JSON(ask(get, "state_move", "{}"), "{}");
    ASSERT_EQ(int_at(shelf_row(0), "/used"), rows);
    ASSERT_MENTIONS(daemon_log(), "stalled"); /* so that call waited */
    assert_end_fails(get, "limits.stall_ms");
    ringctl("unload", "shelf", "--discard-state"); /* or the stop would save it all */
}
