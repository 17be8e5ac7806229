/* Each limit of the configuration refuses by its name, and the daemon serves on. */
#include <signal.h>

#include "tests/system/harness/stock.h"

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

SYSTEM_TEST(limits, a_batch_ends_at_its_most_frames)
{
    start_limited("echo", "batch_frames: 3");
    nng_socket socket = stock_dial(address_of(IPC));
    struct frames replies = stock_exchange(socket, echoes(6, 1));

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
    nng_socket socket = stock_dial(address_of(IPC));
    struct frames replies = stock_exchange(socket, echoes(5, 40000));

    ASSERT_EQ(replies.count, 5);
    for (size_t i = 0; i < replies.count; i++)
        served += replies.frame[i].status == RINGD_OK;
    ASSERT_EQ(served, 3);
    assert_refused(replies.frame[4], RINGD_E_LIMIT, "limits.batch_reply_bytes");
    EVENTUALLY(int_at(kernel_status("echo"), "/messages") == served, "another count ran");
    nng_close(socket);
}

SYSTEM_TEST(limits, a_message_over_its_most_bytes_costs_only_its_connection)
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
    nng_msg *message;

    start_limited("work", "drain_ms: 30000");
    nng_socket socket = stock_dial(address_of(IPC));

    ASSERT_EQ(nng_send(socket, (void *)batch.data, batch.len, 0), 0);
    EVENTUALLY(int_at(kernel_status("work"), "/messages") > 0, "the batch never began");
    kill(daemon_pid(), SIGTERM);
    ASSERT_EQ(nng_recvmsg(socket, &message, 0), 0);

    struct frames replies =
        stock_parse((struct bytes){nng_msg_body(message), nng_msg_len(message)});

    ASSERT_EQ(replies.count, 5);
    ASSERT_OK(replies.frame[4].status);
    nng_msg_free(message);
    nng_close(socket);
    ASSERT_EQ(daemon_stop(0), 0);
}
