/* The order in which one queue's requests run and are answered. */
#include "tests/system/harness/work.h"

/* Leaves request 1 running until `gate` is opened. */
static void hold_a_read(ringd_queue *queue, ringd_queue *watcher, uint32_t gate)
{
    submit_job(queue, "look", 1, (struct job){.until = gate});
    EVENTUALLY(look(watcher).readers == 1, "no read ran beside the one held");
}

SYSTEM_TEST(order, by_default_a_quick_read_is_answered_after_a_slow_one_that_was_sent_before_it)
{
    daemon_start("work");
    ringd_queue *watcher = open_queue(LANE, "work");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "work");

        hold_a_read(queue, watcher, via + 1);
        submit_job(queue, "look", 2, QUICK_JOB);
        assert_no_reply(queue);
        run_job(watcher, "look", (struct job){.open = via + 1});
        expect_reply(queue, 1, RINGD_OK);
        expect_reply(queue, 2, RINGD_OK);
        ringd_close(queue);
    }
    ringd_close(watcher);
}

SYSTEM_TEST(order, each_message_sees_the_writes_before_it_and_none_after)
{
    uint32_t writes = 0;

    daemon_start("work");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "work");

        for (uint64_t id = 0; id < 1000; id++)
            submit_job(queue, id % 7 < 3 ? "change" : "look", id, QUICK_JOB);
        for (uint64_t id = 0; id < 1000; id++)
            ASSERT_EQ(seen_in(expect_reply(queue, id, RINGD_OK)).writes, writes += id % 7 < 3);
        ringd_close(queue);
    }
}

static void assert_out_of_order(ringd_queue *queue)
{
    ringd_queue *watcher = open_queue(LANE, "work");

    hold_a_read(queue, watcher, 1);
    submit_job(queue, "look", 2, QUICK_JOB);
    expect_reply(queue, 2, RINGD_OK);

    ASSERT_OK(ringd_barrier(queue));
    submit_job(queue, "look", 3, QUICK_JOB);
    assert_no_reply(queue);
    uint32_t opener = run_job(watcher, "look", (struct job){.open = 1}).ticket;
    expect_reply(queue, 1, RINGD_OK);
    cr_assert(seen_in(expect_reply(queue, 3, RINGD_OK)).ticket > opener, "it passed the barrier");
    ringd_close(watcher);
    ringd_close(queue);
}

/* On a lane: a socket answers as sent whatever the option. */
SYSTEM_TEST(order, out_of_order_replies_come_as_they_finish_but_never_pass_a_barrier)
{
    daemon_start("work");
    assert_out_of_order(open_queue_with(LANE, "work", .flags = RINGD_QUEUE_OUT_OF_ORDER));
}

/* More than a socket queue waits for before it adds a batch to those in flight. */
#define CROWD 200

SYSTEM_TEST(order, an_out_of_order_socket_queue_overlaps_batches_of_reads_and_answers_as_sent)
{
    daemon_start("work");
    ringd_queue *watcher = open_queue(LANE, "work");
    EACH_SOCKET (via) {
        ringd_queue *queue = open_queue_with(via, "work", .flags = RINGD_QUEUE_OUT_OF_ORDER);

        /* Only a request of a later batch can end the first. */
        hold_a_read(queue, watcher, via);
        for (uint64_t id = 2; id < CROWD; id++)
            submit_job(queue, "look", id, (struct job){.open = id == 2 ? via : 0});
        expect_reply(queue, 1, RINGD_OK);
        cr_assert(seen_in(expect_reply(queue, 2, RINGD_OK)).readers > 0, "it waited for the first");
        for (uint64_t id = 3; id < CROWD; id++)
            expect_reply(queue, id, RINGD_OK);
        ringd_close(queue);
    }
    ringd_close(watcher);
}

SYSTEM_TEST(order, an_out_of_order_socket_queue_keeps_its_writes_in_their_places)
{
    enum {
        WINDOW = 1000,
        COUNT = 20 * WINDOW,
        APART = 1500
    };
    uint32_t writes = 0;

    daemon_start("work");
    ringd_queue *queue = open_queue_with(TCP, "work", .flags = RINGD_QUEUE_OUT_OF_ORDER);
    for (uint64_t sent = 0, id = 0; id < COUNT; id++) {
        for (; sent < COUNT && sent < id + WINDOW; sent++)
            submit_job(queue, sent % APART ? "look" : "change", sent, QUICK_JOB);
        ASSERT_EQ(seen_in(expect_reply(queue, id, RINGD_OK)).writes, writes += id % APART == 0);
    }
    ringd_close(queue);
}

SYSTEM_TEST(order, a_manifest_can_make_queues_out_of_order_by_default)
{
    daemon_start(variant("work", "queue: {out_of_order: true}"));
    assert_out_of_order(open_queue(LANE, "work"));
}
