/* The library's own ipc:// and tcp:// connections: their addresses, and their use after a fork. */
#include "tests/system/harness.h"

static const ringd_span nothing = {8, 0};

static int call_at(const char *address)
{
    const ringd_reply *reply;
    ringd_queue *queue = NULL;
    ringd_conn *conn;
    int status;

    if (!(status = ringd_connect(address, NULL, &conn)) &&
        !(status = ringd_open(conn, "echo", NULL, &queue)))
        status = ringd_call(queue, NULL, &nothing, sizeof nothing, &reply, PATIENCE_US);
    ringd_close(queue);
    ringd_disconnect(conn);
    return status;
}

SYSTEM_TEST(socket_client, a_tcp_address_may_name_its_host_or_its_family)
{
    daemon_start("echo");
    const char *port = strrchr(address_of(TCP), ':');

    ASSERT_OK(call_at(text("tcp://localhost%s", port)));
    ASSERT_OK(call_at(text("tcp4://127.0.0.1%s", port)));
}

SYSTEM_TEST(socket_client, a_malformed_address_is_refused_with_the_forms_that_there_are)
{
    const char *const wrong[] = {"tcp://127.0.0.1",
                                 "tcp://127.0.0.1:",
                                 "tcp://127.0.0.1:65536",
                                 "tcp://127.0.0.1:0/x",
                                 "tcp://:0",
                                 "tcp://[::1:0",
                                 "tcp5://127.0.0.1:0",
                                 "udp://127.0.0.1:0",
                                 "ipc://",
                                 text("ipc://%s%0200d", temp_path(""), 0)};

    for (size_t i = 0; i < COUNT(wrong); i++) {
        note("%s", wrong[i]);
        ASSERT_STATUS(call_at(wrong[i]), RINGD_E_INVALID);
        ASSERT_MENTIONS(ringd_last_error(), "tcp://HOST:PORT");
    }
}

SYSTEM_TEST(socket_client, a_relative_ipc_path_outlasts_a_change_of_directory)
{
    ringd_queue *queue;
    ringd_conn *conn;

    daemon_start("echo");
    ASSERT_EQ(chdir(runtime_path("public")), 0);
    ASSERT_OK(ringd_connect("ipc://ringd.sock", NULL, &conn));
    ASSERT_EQ(chdir(temp_path("")), 0);
    ASSERT_OK(ringd_open(conn, "echo", NULL, &queue));
    assert_echoes(queue, 64);
    ringd_close(queue);
    ringd_disconnect(conn);
}

static const char *addresses[2];

static int call_from_a_child(unsigned index)
{
    return call_at(addresses[index]) != RINGD_OK;
}

SYSTEM_TEST(socket_client, a_forked_child_can_use_sockets_that_its_parent_has_used)
{
    daemon_start("echo");
    ASSERT_OK(call_at(addresses[0] = address_of(IPC)));
    ASSERT_OK(call_at(addresses[1] = address_of(TCP)));
    run_workers(call_from_a_child, COUNT(addresses));
}
