/* An engine that is killed, or that a handler brings down, is replaced under its callers. */
#include "tests/system/harness/work.h"

static int64_t restarts(void)
{
    return int_at(ringctl("status"), "/engine/restarts");
}

SYSTEM_TEST(faults, a_new_engine_serves_the_same_queues_with_the_same_state)
{
    ringd_queue *queues[TCP + 1];

    daemon_start("work");
    EACH_TRANSPORT (via) {
        queues[via] = open_queue(via, "work");
        run_job(queues[via], "change", (struct job){0});
        run_job(queues[via], "visit", (struct job){0});
    }
    ringctl("pause", "work");
    EACH_TRANSPORT (via)
        submit_job(queues[via], "change", 1, (struct job){0});
    kill_engine();
    EVENTUALLY(restarts() == 1, "no new engine");
    await_kernel_state("work", "paused");
    ringctl("resume", "work");

    EACH_TRANSPORT (via)
        expect_reply(queues[via], 1, RINGD_OK);
    EACH_TRANSPORT (via) {
        struct seen seen = run_job(queues[via], "visit", (struct job){0});

        ASSERT_EQ(seen.writes, 6);
        ASSERT_EQ(seen.visits, 4 + via);
        ringd_close(queues[via]);
    }
}

SYSTEM_TEST(faults, an_interrupted_read_is_served_again)
{
    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");

    submit_job(queue, "look", 1, (struct job){.until = 1});
    EVENTUALLY(look(watcher).readers == 1, "the read never started");
    kill_engine();
    run_job(watcher, "look", (struct job){.open = 1});
    expect_reply(queue, 1, RINGD_OK);
    ringd_close(queue);
    ringd_close(watcher);
}

SYSTEM_TEST(faults, an_interrupted_write_is_reported_and_never_run_again)
{
    const struct job quick = {0};
    const ringd_reply *reply;

    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work"), *watcher = open_queue(LANE, "work");

    submit_job(queue, "change", 1, quick);
    submit_job(queue, "change", 2, (struct job){.until = 1});
    expect_reply(queue, 1, RINGD_OK);
    EVENTUALLY(ringd_call(watcher, NULL, &quick, sizeof quick, &reply, 200000) == RINGD_E_TIMEOUT,
               "the write never shut reads out");
    submit_job(queue, "change", 3, quick);
    kill_engine();

    expect_reply(queue, 2, RINGD_E_INTERRUPTED);
    ASSERT_EQ(seen_in(expect_reply(queue, 3, RINGD_OK)).writes, 3);
    ringd_close(queue);
    ringd_close(watcher);
}

SYSTEM_TEST(faults, kills_in_mid_stream_lose_no_acknowledged_write_and_repeat_none)
{
    enum {
        DEPTH = 400,
        KILLS = 3
    };
    uint32_t writes = 0, unknown = 0;
    uint64_t id = 0;

    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");
    for (int kills = 0; kills < KILLS; kills++) {
        for (uint64_t i = 0; i < DEPTH; i++)
            submit_job(queue, "change", id + i, (struct job){.hold_us = 500});
        kill_engine();
        for (uint64_t i = 0; i < DEPTH; i++, id++) {
            const ringd_reply *reply = next_reply(queue);

            ASSERT_EQ(reply->id, id);
            if (reply->status == RINGD_E_INTERRUPTED) {
                unknown++;
                continue;
            }
            ASSERT_OK(reply->status);
            uint32_t now = seen_in(reply).writes;
            cr_assert(now > writes && now <= writes + 1 + unknown,
                      "request %" PRIu64 " is write %u, after write %u and %u interrupted", id, now,
                      writes, unknown);
            writes = now;
            unknown = 0;
        }
        look(queue);
    }
    ringd_close(queue);
}

/* Sends one guilty read to a daemon that also has an innocent caller. */
static void assert_only_the_guilty_suffer(const char *type, const void *payload, size_t len)
{
    ringd_queue *guilty = open_queue(LANE, "work"), *innocent = open_queue(LANE, "echo");
    const ringd_reply *reply;
    uint64_t give_up = rd_now_ns() + PATIENCE_US * RD_US;

    run_job(guilty, "change", (struct job){0});
    submit(guilty, REQUEST(guilty, type, .id = 1), payload, len);
    while (ringd_poll(guilty, &reply, 1000) != RINGD_OK) {
        cr_assert(rd_now_ns() < give_up, "no outcome after %" PRId64 " restarts", restarts());
        assert_echoes(innocent, 300);
    }
    ASSERT_STATUS(reply->status, RINGD_E_FAULT);

    assert_echoes(innocent, 300);
    ASSERT_EQ(look(guilty).writes, 1);
    ringd_close(guilty);
    ringd_close(innocent);
}

SYSTEM_TEST(faults, a_handler_that_writes_through_null_fails_only_its_own_request)
{
    daemon_start("work", "echo");
    assert_only_the_guilty_suffer("poke", &(uint64_t){0}, sizeof(uint64_t));
    ASSERT_EQ(restarts(), 2);
}

SYSTEM_TEST(faults, a_stray_store_is_blamed_from_the_second_fault_on)
{
    const ringd_reply *reply;
    uint64_t null = 0;

    daemon_start("work");
    ringd_queue *queue = open_queue(LANE, "work");

    /* On a GPU this reply can outrun its fault. */
    ringd_call(queue, REQUEST(queue, "stray"), &null, sizeof null, &reply, PATIENCE_US);
    EVENTUALLY(restarts() >= 1, "no new engine");
    ASSERT_STATUS(
        ringd_call(queue, REQUEST(queue, "stray"), &null, sizeof null, &reply, PATIENCE_US),
        RINGD_E_FAULT);
    look(queue);
    ringd_close(queue);
}

SYSTEM_TEST(faults, a_handler_that_hangs_fails_only_its_own_request)
{
    daemon_start(variant("work", "max_run_ms: 300"), "echo");
    assert_only_the_guilty_suffer("look", &(struct job){.until = 1}, sizeof(struct job));
    ASSERT_MENTIONS(daemon_log(), "max_run_ms");
    ASSERT_EQ(restarts(), 1);
}
