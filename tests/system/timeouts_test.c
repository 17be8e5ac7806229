/* A socket caller's `timeout_us` is answered when it runs out, whatever the kernel is busy with. */
#include "tests/system/harness/cluster.h"
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

#define CHANGE "'kernel': 'work', 'type': 'change'"
#define QUICK "[[0, 0, 0, 0]]"

static int64_t writes_so_far(nng_socket socket)
{
    return int_at(payload_of(wire_call(socket, "'kernel': 'work', 'type': 'look'", QUICK)),
                  "/seen/writes");
}

SYSTEM_TEST(timeouts, a_request_behind_a_long_handler_expires_before_that_ends_and_never_runs)
{
    const struct job slow = {.hold_us = 1500000};
    const ringd_reply *reply;

    daemon_start("work");
    ringd_queue *busy = open_queue(LANE, "work");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_EQ(writes_so_far(socket), 0);
    submit_job(busy, "change", 1, slow);
    /* Until the slow one has begun, reads get through. */
    EVENTUALLY(
        wire_call(socket, "'kernel': 'work', 'type': 'look', 'timeout_us': 20000", QUICK).status,
        "no read was held up");
    assert_refused(wire_call(socket, CHANGE ", 'timeout_us': 20000", QUICK), RINGD_E_EXPIRED,
                   "never ran");
    ASSERT_STATUS(ringd_poll(busy, &reply, 0), RINGD_E_AGAIN);
    expect_reply(busy, 1, RINGD_OK);
    ASSERT_EQ(writes_so_far(socket), 1);
    nng_close(socket);
    ringd_close(busy);
}

SYSTEM_TEST(timeouts, a_request_that_started_in_time_gets_its_reply_however_late)
{
    daemon_start("work");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_EQ(writes_so_far(socket), 0);
    payload_of(wire_call(socket, CHANGE ", 'timeout_us': 300000", "[[500000, 0, 0, 0]]"));
    nng_close(socket);
}

SYSTEM_TEST(timeouts, requests_to_a_paused_kernel_expire_and_do_not_run_when_it_resumes)
{
    struct bytes frame = frame_of(CHANGE ", 'timeout_us': 10000", pack(QUICK));

    daemon_start("work");
    nng_socket socket = wire_dial(address_of(TCP));

    ringctl("pause", "work");
    /* More rounds than the kernel has lanes for socket callers. */
    for (int round = 0; round < 10; round++) {
        struct frames replies = wire_exchange(socket, join(frame, frame));

        ASSERT_EQ(replies.count, 2);
        assert_refused(replies.frame[0], RINGD_E_EXPIRED, "never ran");
        assert_refused(replies.frame[1], RINGD_E_EXPIRED, "never ran");
    }
    ringctl("resume", "work");
    ASSERT_EQ(writes_so_far(socket), 0);
    nng_close(socket);
}

SYSTEM_TEST(timeouts, a_request_through_nats_expires_while_its_kernel_is_paused)
{
    struct nats_server server = nats_start("");
    const struct job quick = {0};
    ringd_queue *queue;

    daemon_start_configured(nats_config(LIST("work"), server.url, "one", "kernels: [work]"));
    ringd_conn *conn = await_connection(text("%s/one", server.url), NULL);

    ASSERT_OK(ringd_open(conn, "work", NULL, &queue));
    ASSERT_EQ(look(queue).writes, 0);
    ringctl("pause", "work");
    submit(queue, REQUEST(queue, "change", .id = 1, .timeout_us = 50000), &quick, sizeof quick);
    expect_reply(queue, 1, RINGD_E_EXPIRED);
    ringctl("resume", "work");
    ASSERT_EQ(look(queue).writes, 0);
    ringd_close(queue);
    ringd_disconnect(conn);
}

SYSTEM_TEST(timeouts, the_daemon_stops_cleanly_with_expired_requests_still_in_a_lane)
{
    daemon_start("work");
    nng_socket socket = wire_dial(address_of(IPC));

    ASSERT_EQ(writes_so_far(socket), 0);
    ringctl("pause", "work");
    assert_refused(wire_call(socket, CHANGE ", 'timeout_us': 50000", QUICK), RINGD_E_EXPIRED, "");
    nng_close(socket);
    ASSERT_EQ(daemon_stop(SIGTERM), 0);
}

/* A handler that runs now and then while requests expire all around it. */
SYSTEM_TEST(timeouts, exactly_the_requests_that_were_not_answered_expired_have_run)
{
    int64_t ran = 0, expired = 0;

    daemon_start("work");
    ringd_queue *busy = open_queue(LANE, "work");
    nng_socket socket = wire_dial(address_of(IPC));

    for (uint32_t i = 0; i < 100; i++) {
        submit_job(busy, "change", i, (struct job){.hold_us = i * 100});
        int status = wire_call(socket, CHANGE ", 'timeout_us': 2000", QUICK).status;

        ran += 1 + (status == RINGD_OK);
        expired += status == RINGD_E_EXPIRED;
        expect_reply(busy, i, RINGD_OK);
    }
    cr_assert_gt(expired, 0);
    ASSERT_EQ(writes_so_far(socket), ran);
    nng_close(socket);
    ringd_close(busy);
}
