/* The options of a queue and of a request: capacity, profiling, timeouts, stopping on errors. */
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

SYSTEM_TEST(queue_options, a_manifest_sets_the_default_capacity_of_queues)
{
    void *room;

    daemon_start(variant("work", "queue_capacity: 20"));
    ringd_queue *queue = open_queue(LANE, "work");
    ringctl("pause", "work");
    for (uint64_t id = 0; id < 20; id++)
        submit_job(queue, "look", id, (struct job){.hold_us = 10});
    ASSERT_STATUS(ringd_reserve(queue, sizeof(struct job), &room, 0), RINGD_E_FULL);
    ringctl("resume", "work");
    ringd_close(queue);
}

SYSTEM_TEST(queue_options, a_manifest_can_have_queues_profiled_by_default)
{
    daemon_start(variant("work", "queue: {profiling: true}"));
    ringd_queue *queue = open_queue(LANE, "work");

    submit_job(queue, "look", 0, (struct job){.hold_us = 10});
    cr_assert(next_reply(queue)->run_ns > 0, "not profiled");
    ringd_close(queue);
}

SYSTEM_TEST(queue_options, profiling_tells_waiting_from_running)
{
    const struct job slow = {.hold_us = 30000};

    daemon_start("work");
    EACH_TRANSPORT (via) {
        ringd_queue *plain = open_queue(via, "work");
        ringd_queue *queue = open_queue_with(via, "work", .flags = RINGD_QUEUE_PROFILING);

        submit_job(plain, "change", 1, QUICK_JOB);
        const ringd_reply *reply = expect_reply(plain, 1, RINGD_OK);
        ASSERT_EQ(reply->queue_ns | reply->run_ns, 0);

        ringctl("pause", "work");
        uint64_t start = rd_now_ns();
        submit_job(queue, "change", 1, slow);
        assert_no_reply(queue);
        ringctl("resume", "work");
        reply = expect_reply(queue, 1, RINGD_OK);
        uint64_t whole = rd_now_ns() - start;
        /* Both waits were forced to 30 ms; the margins are for the device's clock. */
        cr_assert(reply->queue_ns > 10 * RD_MS && reply->run_ns > 29 * RD_MS &&
                      reply->queue_ns + reply->run_ns < whole + RD_MS,
                  "queued %" PRIu64 " ns and ran %" PRIu64 " of %" PRIu64, reply->queue_ns,
                  reply->run_ns, whole);
        ringd_close(plain);
        ringd_close(queue);
    }
}

SYSTEM_TEST(queue_options, a_request_that_expires_behind_a_slow_one_never_runs)
{
    const struct job quick = {0};
    const ringd_reply *reply;
    uint32_t writes = 0;

    daemon_start("work");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "work");

        submit_job(queue, "change", 1, (struct job){.hold_us = 300000});
        submit(queue, REQUEST(queue, "change", .id = 2, .timeout_us = 20000), &quick, sizeof quick);
        submit(queue, REQUEST(queue, "change", .id = 3, .timeout_us = PATIENCE_US), &quick,
               sizeof quick);
        ASSERT_STATUS(ringd_call(queue, REQUEST(queue, "change", .id = 4), &quick, sizeof quick,
                                 &reply, 20000),
                      RINGD_E_TIMEOUT);
        cr_assert_null(reply);

        expect_reply(queue, 1, RINGD_OK);
        expect_reply(queue, 2, RINGD_E_EXPIRED);
        expect_reply(queue, 3, RINGD_OK);
        ASSERT_EQ(look(queue).writes, writes += 2);
        ASSERT_EQ(ringd_outstanding(queue), 0);
        ringd_close(queue);
    }
}

SYSTEM_TEST(queue_options, a_stream_cancels_what_follows_an_error_until_it_is_resumed)
{
    uint32_t writes = 0;

    daemon_start("work");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue_with(via, "work", .flags = RINGD_QUEUE_STOP_ON_ERROR);

        for (uint64_t id = 0; id < 10; id++)
            submit_job(queue, "change", id, (struct job){.status = id == 3 ? 42 : 0});
        for (uint64_t id = 0; id < 10; id++)
            expect_reply(queue, id, id < 3 ? RINGD_OK : id == 3 ? 42 : RINGD_E_CANCELLED);
        submit_job(queue, "change", 10, QUICK_JOB);
        expect_reply(queue, 10, RINGD_E_CANCELLED);

        ASSERT_OK(ringd_resume(queue));
        ASSERT_EQ(look(queue).writes, writes += 4);
        ringd_close(queue);
    }
}

SYSTEM_TEST(queue_options, a_frames_header_can_ask_for_profiling_a_barrier_a_timeout_and_a_priority)
{
    struct bytes slow = pack("[[30000, 0, 0, 0]]"), failing = pack("[[0, 0, 0, 42]]");
    struct bytes batch = frame_of("'kernel': 'work', 'profile': true", slow);

    batch = join(batch, frame_of("'kernel': 'work', 'barrier': true, 'timeout_us': 1000", slow));
    batch = join(batch, frame_of("'kernel': 'work', 'barrier': true, 'priority': 3", slow));
    batch = join(batch, frame_of("'kernel': 'work', 'barrier': true", failing));

    daemon_start("work");
    nng_socket socket = wire_dial(address_of(TCP));
    struct frames replies = wire_exchange(socket, batch);
    ASSERT_EQ(replies.count, 4);
    cr_assert(int_at(replies.frame[0].header, "/run_ns") > 29 * (int64_t)RD_MS);
    assert_refused(replies.frame[1], RINGD_E_EXPIRED, "");
    ASSERT_EQ(int_at(payload_of(replies.frame[2]), "/seen/ticket"), 1);
    ASSERT_JSON(json_at(replies.frame[2].payload, "/seen/beside"), "[0, 0, 0]");
    assert_refused(replies.frame[3], 42, "42");
    nng_close(socket);
}
