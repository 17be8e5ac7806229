/* The order in which requests run and are answered, and the options that change it. */
#include "tests/system/harness/http.h"
#include "tests/system/harness/wire_client.h"
#include "tests/system/harness/work.h"

#define QUICK ((struct job){0})

/* Leaves request 1 running until `gate` is opened. */
static void hold_a_read(ringd_queue *queue, ringd_queue *watcher, uint32_t gate)
{
    submit_job(queue, "look", 1, (struct job){.until = gate});
    EVENTUALLY(look(watcher).readers == 1, "no read ran beside the one held");
}

static void assert_no_reply(ringd_queue *queue)
{
    const ringd_reply *reply;

    ASSERT_STATUS(ringd_poll(queue, &reply, 30000), RINGD_E_AGAIN);
}

SYSTEM_TEST(order, replies_come_as_sent_although_reads_overlap)
{
    daemon_start("work");
    ringd_queue *watcher = open_queue(LANE, "work");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue(via, "work");

        hold_a_read(queue, watcher, via + 1);
        submit_job(queue, "look", 2, QUICK);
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
            submit_job(queue, id % 7 < 3 ? "change" : "look", id, QUICK);
        for (uint64_t id = 0; id < 1000; id++)
            ASSERT_EQ(seen_in(expect_reply(queue, id, RINGD_OK)).writes, writes += id % 7 < 3);
        ringd_close(queue);
    }
}

static void assert_out_of_order(ringd_queue *queue)
{
    ringd_queue *watcher = open_queue(LANE, "work");

    hold_a_read(queue, watcher, 1);
    submit_job(queue, "look", 2, QUICK);
    expect_reply(queue, 2, RINGD_OK);

    ASSERT_OK(ringd_barrier(queue));
    submit_job(queue, "look", 3, QUICK);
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
            submit_job(queue, sent % APART ? "look" : "change", sent, QUICK);
        ASSERT_EQ(seen_in(expect_reply(queue, id, RINGD_OK)).writes, writes += id % APART == 0);
    }
    ringd_close(queue);
}

/* Queues as much on both while the kernel is paused, the less urgent first. */
static void assert_goes_first(ringd_queue *high, ringd_queue *low)
{
    enum {
        EACH = 16
    };
    uint32_t overtaken = 0, last_high = 0;

    ringctl("pause", "work");
    for (uint64_t id = 0; id < 2 * EACH; id++)
        submit_job(id < EACH ? low : high, "change", id, (struct job){.hold_us = 2000});
    ringctl("resume", "work");
    for (uint64_t id = EACH; id < 2 * EACH; id++)
        last_high = seen_in(expect_reply(high, id, RINGD_OK)).ticket;
    for (uint64_t id = 0; id < EACH; id++)
        overtaken += seen_in(expect_reply(low, id, RINGD_OK)).ticket > last_high;
    /* The rest is the share that keeps it from starving. */
    cr_assert(overtaken > EACH / 2, "only %u of %d waited for the urgent ones", overtaken, EACH);
    ringd_close(high);
    ringd_close(low);
}

SYSTEM_TEST(order, a_higher_priority_goes_first)
{
    daemon_start("work");
    ringd_queue *low = open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = -5);

    assert_goes_first(open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = 5),
                      low);
}

/* As one message, so that all of them wait in the daemon. */
static nng_socket submit_writes(enum transport via, int priority, int count)
{
    struct bytes frame =
        frame_of(text("'kernel': 'work', 'type': 'change', 'priority': %d", priority),
                 pack("[[2000, 0, 0, 0]]"));
    struct bytes batch = frame;
    nng_socket socket = wire_dial(address_of(via));

    for (int i = 1; i < count; i++)
        batch = join(batch, frame);
    wire_submit(socket, batch);
    return socket;
}

SYSTEM_TEST(order, a_batch_of_higher_priority_goes_first)
{
    enum {
        EACH = 16
    };

    daemon_start_monitored("work", "");
    EACH_SOCKET (via) {
        uint32_t overtaken = 0;

        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 0);
        ringctl("pause", "work");
        nng_socket low = submit_writes(via, -5, EACH), high = submit_writes(via, 5, EACH);
        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 2 * EACH);
        ringctl("resume", "work");

        struct frames urgent = wire_receive(high), rest = wire_receive(low);
        cr_assert(urgent.count == EACH && rest.count == EACH);
        int64_t last_high = int_at(payload_of(urgent.frame[EACH - 1]), "/seen/ticket");
        for (int i = 0; i < EACH; i++)
            overtaken += int_at(payload_of(rest.frame[i]), "/seen/ticket") > last_high;
        cr_assert(overtaken > EACH / 2, "only %u of %d waited for the urgent ones", overtaken,
                  EACH);
        nng_close(high);
        nng_close(low);
    }
}

/* One request each: a socket queue's second would still be with its caller at the resume. */
SYSTEM_TEST(order, one_block_takes_waiting_requests_by_priority_on_every_transport)
{
    static const struct {
        int priority;
        uint32_t place;
    } callers[] = {{-5, 3}, {5, 1}, {-100, 4}, {100, 0}, {0, 2}};
    ringd_queue *queues[COUNT(callers)];
    uint32_t before = 0;

    daemon_start_monitored(variant("work", "grid: 1"), "");
    EACH_TRANSPORT (via) {
        for (size_t i = 0; i < COUNT(callers); i++)
            queues[i] = open_queue_with(via, "work", .flags = RINGD_QUEUE_PRIORITY,
                                        .priority = callers[i].priority);
        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", 0);
        ringctl("pause", "work");
        for (size_t i = 0; i < COUNT(callers); i++)
            submit_job(queues[i], "change", i, QUICK);
        AWAIT_METRIC("ringd_queue_depth{kernel='work'}", (int)COUNT(callers));
        ringctl("resume", "work");
        for (size_t i = 0; i < COUNT(callers); i++) {
            ASSERT_EQ(seen_in(expect_reply(queues[i], i, RINGD_OK)).ticket,
                      before + callers[i].place);
            ringd_close(queues[i]);
        }
        before += COUNT(callers);
    }
}

SYSTEM_TEST(order, a_higher_priority_goes_first_when_more_lanes_wait_to_write_than_there_are_blocks)
{
    enum {
        LOW = 6,
        EACH = 12
    };
    const struct job job = {.hold_us = 2000};
    ringd_queue *low[LOW], *high;
    uint32_t first = 0, last = 0;

    daemon_start("work");
    high = open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = 100);
    for (int i = 0; i < LOW; i++) {
        low[i] = open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = -100);
        for (uint64_t id = 0; id < 4 * EACH; id++)
            submit_job(low[i], "change", id, job);
    }
    for (uint64_t id = 0; id < EACH; id++)
        submit_job(high, "change", id, job);
    for (uint64_t id = 0; id < EACH; id++) {
        last = seen_in(expect_reply(high, id, RINGD_OK)).ticket;
        first = id ? first : last;
    }
    cr_assert(last - first < EACH + EACH / 2, "%u others went between %d urgent writes",
              last - first + 1 - EACH, EACH);
    for (int i = 0; i < LOW; i++)
        ringd_close(low[i]);
    ringd_close(high);
}

SYSTEM_TEST(order, a_low_priority_is_never_starved)
{
    enum {
        DEPTH = 1000,
        FLOOD = 100000
    };
    const struct job job = {.hold_us = 50};
    const ringd_reply *reply;

    daemon_start("work");
    ringd_queue *high =
        open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = 127);
    ringd_queue *low =
        open_queue_with(LANE, "work", .flags = RINGD_QUEUE_PRIORITY, .priority = -128);

    for (uint64_t id = 0; id < DEPTH; id++)
        submit_job(high, "change", id, job);
    submit_job(low, "change", 0, job);
    for (uint64_t id = 0; ringd_poll(low, &reply, 0) != RINGD_OK; id++) {
        cr_assert(id < FLOOD, "still waiting after %d urgent messages", FLOOD);
        expect_reply(high, id, RINGD_OK);
        submit_job(high, "change", id + DEPTH, job);
    }
    ASSERT_OK(reply->status);
    ringd_close(high);
    ringd_close(low);
}

SYSTEM_TEST(order, the_manifest_sets_a_queues_defaults)
{
    void *room;

    daemon_start(variant("work", "queue: {priority: 9, out_of_order: true, profiling: true}\n"
                                 "queue_capacity: 20"));
    assert_out_of_order(open_queue(LANE, "work"));
    ringd_queue *low = open_queue_with(
        LANE, "work", .flags = RINGD_QUEUE_PRIORITY | RINGD_QUEUE_IN_ORDER, .priority = 8);
    assert_goes_first(open_queue_with(LANE, "work", .flags = RINGD_QUEUE_IN_ORDER), low);

    ringd_queue *queue = open_queue(LANE, "work");
    ringctl("pause", "work");
    for (uint64_t id = 0; id < 20; id++)
        submit_job(queue, "look", id, (struct job){.hold_us = 10});
    ASSERT_STATUS(ringd_reserve(queue, sizeof(struct job), &room, 0), RINGD_E_FULL);
    ringctl("resume", "work");
    cr_assert(next_reply(queue)->run_ns > 0, "not profiled");
    ringd_close(queue);
}

SYSTEM_TEST(order, profiling_tells_waiting_from_running)
{
    const struct job slow = {.hold_us = 30000};

    daemon_start("work");
    EACH_TRANSPORT (via) {
        ringd_queue *plain = open_queue(via, "work");
        ringd_queue *queue = open_queue_with(via, "work", .flags = RINGD_QUEUE_PROFILING);

        submit_job(plain, "change", 1, QUICK);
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

SYSTEM_TEST(order, a_request_that_expires_behind_a_slow_one_never_runs)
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

SYSTEM_TEST(order, a_stream_cancels_what_follows_an_error_until_it_is_resumed)
{
    uint32_t writes = 0;

    daemon_start("work");
    EACH_TRANSPORT (via) {
        ringd_queue *queue = open_queue_with(via, "work", .flags = RINGD_QUEUE_STOP_ON_ERROR);

        for (uint64_t id = 0; id < 10; id++)
            submit_job(queue, "change", id, (struct job){.status = id == 3 ? 42 : 0});
        for (uint64_t id = 0; id < 10; id++)
            expect_reply(queue, id, id < 3 ? RINGD_OK : id == 3 ? 42 : RINGD_E_CANCELLED);
        submit_job(queue, "change", 10, QUICK);
        expect_reply(queue, 10, RINGD_E_CANCELLED);

        ASSERT_OK(ringd_resume(queue));
        ASSERT_EQ(look(queue).writes, writes += 4);
        ringd_close(queue);
    }
}

SYSTEM_TEST(order, a_plain_nng_client_gets_the_same_options_from_its_header)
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
