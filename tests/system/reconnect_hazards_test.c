/* What the library does when it finds something other than a ready daemon at its address. */
#include "tests/system/harness/raw_socket.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "proto/wire/sp.h"

static const ringd_span nothing = {8, 0};

static ringd_conn *connect_patiently(const char *address)
{
    ringd_connect_options options = {sizeof options, .timeout_us = PATIENCE_US};
    ringd_conn *conn;

    ASSERT_OK(ringd_connect(address, &options, &conn));
    return conn;
}

static ringd_queue *open_echo(ringd_conn *conn)
{
    ringd_queue *queue;

    ASSERT_OK(ringd_open(conn, "echo", NULL, &queue));
    return queue;
}

static void restart(int signal)
{
    daemon_stop(signal);
    daemon_start("echo");
}

/* A socket that has room for one connection that is not accepted. */
static int listen_at(const char *path, int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    ASSERT_EQ(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    ASSERT_EQ(listen(fd, 0), 0);
    return fd;
}

SYSTEM_TEST(reconnect_hazards, no_handle_connects_again_in_a_directory_that_has_become_unsafe)
{
    ringd_subscription *subscription;
    ringd_publisher *publisher;
    const ringd_reply *reply;
    const ringd_event *event;
    ringd_queue *another;
    char *list;

    daemon_start("echo");
    ringd_conn *conn = connect_patiently(NULL);
    ringd_queue *queue = open_echo(conn);

    ASSERT_OK(ringd_publisher_open(conn, &publisher));
    ASSERT_OK(ringd_subscribe(conn, LIST(""), 1, NULL, &subscription));
    restart(SIGTERM);
    ASSERT_EQ(chmod(runtime_path("public"), 0777), 0);

    ASSERT_STATUS(ringd_call(queue, NULL, &nothing, sizeof nothing, &reply, PATIENCE_US),
                  RINGD_E_DENIED);
    ASSERT_MENTIONS(ringd_last_error(), "every user may write in");
    ASSERT_STATUS(ringd_open(conn, "echo", NULL, &another), RINGD_E_DENIED);
    ASSERT_STATUS(ringd_list(conn, &list), RINGD_E_DENIED);
    ASSERT_STATUS(ringd_publish(publisher, "news", "", 0, 0), RINGD_E_DENIED);
    ASSERT_STATUS(ringd_next_event(subscription, &event, 200000), RINGD_E_AGAIN);
    ASSERT_STATUS(ringd_subscription_status(subscription), RINGD_E_UNAVAILABLE);

    ASSERT_EQ(chmod(runtime_path("public"), 0700), 0);
    assert_echoes(queue, 64);
    ASSERT_OK(ringd_publish(publisher, "news", "", 0, 0));
    EVENTUALLY(ringd_next_event(subscription, &event, 0) &&
                   !ringd_subscription_status(subscription),
               "the subscription never came back");
    ringd_unsubscribe(subscription);
    ringd_publisher_close(publisher);
    ringd_close(queue);
    ringd_disconnect(conn);
}

SYSTEM_TEST(reconnect_hazards, a_request_waits_while_the_daemon_has_no_room_for_a_connection)
{
    const ringd_reply *reply;

    daemon_start("echo");
    ringd_conn *conn = connect_patiently(NULL);
    ringd_queue *queue = open_echo(conn);

    ASSERT_EQ(daemon_stop(SIGTERM), 0);
    int listener = listen_at(runtime_path("public/attach.sock"), SOCK_SEQPACKET);
    int first = connect_to("public/attach.sock", SOCK_SEQPACKET);

    submit_echo(queue, 64, 1);
    ASSERT_STATUS(ringd_poll(queue, &reply, 50000), RINGD_E_AGAIN);
    close(first);
    close(listener);
    daemon_start("echo");
    expect_echo(queue, 64, 1);
    ringd_close(queue);
    ringd_disconnect(conn);
}

static void point(const char *link, const char *target)
{
    ASSERT_EQ(symlink(target, temp_path("new")), 0);
    ASSERT_EQ(rename(temp_path("new"), link), 0);
}

SYSTEM_TEST(reconnect_hazards, a_request_waits_while_its_address_is_invalid_for_a_moment)
{
    const uint8_t not_for_calls[] = RD_SP_GREETING(RD_SP_PUB);
    const char *link = temp_path("calls.sock"), *real = runtime_path("public/ringd.sock");
    int listener = listen_at(temp_path("mock.sock"), SOCK_STREAM);

    daemon_start("echo");
    point(link, real);
    ringd_conn *conn = connect_patiently(text("ipc://%s", link));
    ringd_queue *queue = open_echo(conn);

    restart(SIGTERM);
    point(link, temp_path("mock.sock"));
    submit_echo(queue, 64, 1);
    int attempt = accept(listener, NULL, NULL);

    ASSERT_EQ(write(attempt, not_for_calls, sizeof not_for_calls), sizeof not_for_calls);
    point(link, real);
    expect_echo(queue, 64, 1);
    close(attempt);
    close(listener);
    ringd_close(queue);
    ringd_disconnect(conn);
}

SYSTEM_TEST(reconnect_hazards, a_waiting_request_is_not_sent_to_a_daemon_killed_since_it_answered)
{
    daemon_start("echo");
    for (enum transport via = LANE; via <= IPC; via++) {
        ringd_conn *conn = connect_patiently(address_of(via));
        ringd_queue *queue = open_echo(conn);
        struct pollfd answered = {.fd = ringd_fd(queue), .events = POLLIN};

        restart(SIGTERM);
        submit_echo(queue, 64, 1);
        ASSERT_EQ(poll(&answered, 1, PATIENCE_US / 1000), 1);
        restart(SIGKILL);
        expect_echo(queue, 64, 1);
        ringd_close(queue);
        ringd_disconnect(conn);
    }
}

/* Greets one caller, announces a message of a gibibyte, and waits until the caller hangs up. */
static void *announce_too_much(void *listener)
{
    uint8_t bytes[RD_SP_GREETING_BYTES + RD_SP_HEAD_BYTES] = RD_SP_GREETING(RD_SP_REP);
    int fd = accept(*(int *)listener, NULL, NULL);

    rd_sp_write_head(bytes + RD_SP_GREETING_BYTES, 1u << 30);
    send(fd, bytes, sizeof bytes, MSG_NOSIGNAL);
    while (read(fd, bytes, sizeof bytes) > 0)
        continue;
    close(fd);
    return NULL;
}

SYSTEM_TEST(reconnect_hazards, an_answer_larger_than_any_daemon_sends_ends_the_connection_unread)
{
    int listener = listen_at(temp_path("mock.sock"), SOCK_STREAM);
    ringd_conn *conn;
    pthread_t mock;

    ASSERT_EQ(pthread_create(&mock, NULL, announce_too_much, &listener), 0);
    ASSERT_STATUS(ringd_connect(text("ipc://%s", temp_path("mock.sock")), NULL, &conn),
                  RINGD_E_DISCONNECTED);
    ASSERT_MENTIONS(ringd_last_error(), "1073741824 bytes");
    pthread_join(mock, NULL);
    close(listener);
}
