/* What a caller sends after its daemon was killed and started again, with no pause of its own. */
#include "tests/system/harness/certificates.h"
#include "tests/system/harness/cluster.h"
#include "tests/system/harness/wire_client.h"

#define TRANSPORTS 5

static const char *const names[TRANSPORTS] = {"lane", "ipc", "tcp", "tls", "nats"};
static ringd_conn *conns[TRANSPORTS];
static ringd_queue *queues[TRANSPORTS];
static const char *config, *tcp_url, *tls_url, *nats_url;

/* Opens a queue on every transport, and makes a call on each. */
static void start(void)
{
    struct credentials client = certify("client");
    ringd_connect_options plain = {sizeof plain, .timeout_us = PATIENCE_US}, secure = plain;

    secure.tls_ca = client.ca;
    secure.tls_cert = client.cert;
    secure.tls_key = client.key;
    nats_url = nats_start("").url;
    config = text("%s\n%s", nats_config(LIST("echo"), nats_url, "one", "kernels: [echo]"),
                  tls_section(certify("daemon")));
    tls_url = daemon_start_secured(config);
    tcp_url = address_of(TCP);
    ASSERT_OK(ringd_connect(address_of(LANE), &plain, &conns[0]));
    ASSERT_OK(ringd_connect(address_of(IPC), &plain, &conns[1]));
    ASSERT_OK(ringd_connect(tcp_url, &plain, &conns[2]));
    ASSERT_OK(ringd_connect(tls_url, &secure, &conns[3]));
    conns[4] = await_connection(nats_url, &plain);
    for (int i = 0; i < TRANSPORTS; i++)
        ASSERT_OK(ringd_open(conns[i], "echo", NULL, &queues[i]));
    for (int i = 0; i < TRANSPORTS; i++)
        assert_echoes(queues[i], 64);
}

static void kill_and_restart(void)
{
    ASSERT_EQ(daemon_stop(SIGKILL), 128 + SIGKILL);
    daemon_start_flagged(config, LIST("--listen", tcp_url, "--listen", tls_url));
    ringd_disconnect(await_connection(nats_url, NULL));
}

static void close_all(void)
{
    for (int i = 0; i < TRANSPORTS; i++) {
        ringd_close(queues[i]);
        ringd_disconnect(conns[i]);
    }
}

SYSTEM_TEST(killed_daemon, a_call_made_after_a_kill_and_a_restart_is_served_on_every_transport)
{
    start();
    kill_and_restart();
    for (int i = 0; i < TRANSPORTS; i++) {
        note("%s", names[i]);
        assert_echoes(queues[i], 64);
    }
    close_all();
}

SYSTEM_TEST(killed_daemon,
            a_request_reserved_before_the_daemon_is_killed_is_served_after_its_restart)
{
    void *rooms[TRANSPORTS];

    start();
    for (int i = 0; i < TRANSPORTS; i++)
        ASSERT_OK(ringd_reserve(queues[i], 5000, &rooms[i], 0));
    kill_and_restart();
    for (int i = 0; i < TRANSPORTS; i++) {
        note("%s", names[i]);
        echo_pack(rooms[i], 5000, 0);
        ASSERT_OK(ringd_submit(queues[i], NULL, 5000));
        expect_echo(queues[i], 5000, 0);
    }
    close_all();
}

SYSTEM_TEST(killed_daemon, a_request_behind_one_that_a_killed_daemon_left_unanswered_is_served)
{
    start();
    ringctl("pause", "echo");
    /* Not through NATS, where only the connection's timeout tells of the death. */
    for (int i = 0; i < TRANSPORTS - 1; i++)
        submit_echo(queues[i], 64, 1);
    EVENTUALLY(socket_messages_running() == 3, "the requests never arrived");
    kill_and_restart();
    ringctl("resume", "echo");
    for (int i = 0; i < TRANSPORTS - 1; i++) {
        note("%s", names[i]);
        submit_echo(queues[i], 64, 2);
        expect_reply(queues[i], 1, RINGD_E_DISCONNECTED);
        expect_echo(queues[i], 64, 2);
    }
    close_all();
}

SYSTEM_TEST(killed_daemon,
            an_event_published_after_a_kill_and_a_restart_is_taken_on_every_transport)
{
    ringd_publisher *publishers[TRANSPORTS];

    start();
    for (int i = 0; i < TRANSPORTS; i++) {
        ASSERT_OK(ringd_publisher_open(conns[i], &publishers[i]));
        ASSERT_OK(ringd_publish(publishers[i], "t", "before", 6, 0));
    }
    kill_and_restart();
    for (int i = 0; i < TRANSPORTS; i++) {
        note("%s", names[i]);
        ASSERT_OK(ringd_publish(publishers[i], "t", "after", 5, 0));
        ringd_publisher_close(publishers[i]);
    }
    close_all();
}
