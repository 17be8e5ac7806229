/* Kernels that forward a call to another, while nothing goes wrong or changes. */
#include "tests/system/harness/messaging.h"

struct bounce {
    uint32_t hops;
    ringd_span data;
};

struct mirrored {
    ringd_span data;
    uint64_t key;
};

static void submit_bounce(ringd_queue *relay, uint32_t hops, uint32_t len, uint64_t id)
{
    struct bounce *bounce = allocate(sizeof *bounce + len);

    *bounce = (struct bounce){hops, {sizeof *bounce, len}};
    fill_pattern(bounce + 1, len, id);
    submit(relay, REQUEST(relay, "bounce", .id = id), bounce, sizeof *bounce + len);
}

static void expect_bounce(ringd_queue *relay, uint32_t hops, uint32_t len, uint64_t id)
{
    const struct mirrored *reply = expect_reply(relay, id, RINGD_OK)->data;
    void *expected = allocate(len + 1);

    fill_pattern(expected, len, id);
    ASSERT_EQ(reply->key, hops + 1);
    ASSERT_EQ(reply->data.len, len);
    ASSERT_EQ(memcmp(SPAN_DATA(reply, data), expected, len), 0);
}

SYSTEM_TEST(forwarding, the_last_kernel_of_a_forwarded_call_answers_its_caller_whatever_the_size)
{
    static const uint32_t sizes[] = {0, 1, 151, 152, 153, 156, 157, 160, 161, 2000};

    daemon_start("relay", extended("ledger", "queue_capacity: 512"));
    EACH_TRANSPORT (via) {
        ringd_queue *relay = open_queue(via, "relay");

        for (uint32_t i = 0; i < 200; i++)
            submit_bounce(relay, i % 7, sizes[i % COUNT(sizes)], i);
        for (uint32_t i = 0; i < 200; i++)
            expect_bounce(relay, i % 7, sizes[i % COUNT(sizes)], i);
        ringd_close(relay);
    }
}

SYSTEM_TEST(forwarding, a_handler_that_may_forward_may_also_reply_and_its_caller_keeps_its_order)
{
    daemon_start("relay", "ledger");
    ringd_queue *relay = lane_to("relay");

    for (uint64_t i = 0; i < 100; i++)
        submit_addition(relay, (int64_t)i % 2, HONEST, i);
    for (uint64_t i = 0; i < 100; i++) {
        const ringd_reply *reply = expect_reply(relay, i, RINGD_OK);

        ASSERT_EQ(reply->len, sizeof(int64_t));
        ASSERT_EQ(*(const int64_t *)reply->data > 0, i % 2);
    }
    ASSERT_EQ(ledger_counts(lane_to("ledger")).value, 50);
}

SYSTEM_TEST(forwarding,
            a_stream_of_forwarded_calls_waits_for_the_last_kernel_and_stops_at_its_failure)
{
    daemon_start("relay", "ledger");
    ringd_queue *relay = open_queue_with(LANE, "relay", .flags = RINGD_QUEUE_STOP_ON_ERROR);

    for (uint64_t i = 0; i < 10; i++)
        submit_addition(relay, 1, i == 5 ? FAIL : HONEST, i);
    for (uint64_t i = 0; i < 10; i++)
        expect_reply(relay, i, i < 5 ? RINGD_OK : i == 5 ? 1 : RINGD_E_CANCELLED);
    ASSERT_EQ(ledger_counts(lane_to("ledger")).value, 6);
    ringd_close(relay);
}

SYSTEM_TEST(forwarding, a_call_is_forwarded_sixteen_times_and_no_more)
{
    daemon_start("relay", "ledger");
    ringd_subscription *dead = listen_to(DEAD_LETTERS);
    ringd_queue *relay = lane_to("relay");

    submit_bounce(relay, 15, 10, 0);
    submit_bounce(relay, UINT32_MAX, 1000, 1);
    submit_bounce(relay, 0, 1000, 2);
    expect_bounce(relay, 15, 10, 0);
    expect_reply(relay, 1, RINGD_E_HOPS);
    expect_bounce(relay, 0, 1000, 2);

    json_object *dead_letter = next_event_json(dead, 1);

    cr_assert_str_eq(text_at(dead_letter, "/error"), "hops");
    cr_assert_str_eq(text_at(dead_letter, "/type"), "bounce");
}

SYSTEM_TEST(forwarding, a_forward_too_big_for_its_target_is_undelivered_with_a_dead_letter)
{
    daemon_start("relay", "ledger");
    ringd_subscription *dead = listen_to(DEAD_LETTERS);
    ringd_queue *relay = lane_to("relay");

    submit_bounce(relay, 0, 3000, 0);
    expect_reply(relay, 0, RINGD_E_UNDELIVERED);
    cr_assert_str_eq(text_at(next_event_json(dead, 1), "/error"), "too_big");
}

SYSTEM_TEST(forwarding, a_forward_to_a_full_inbox_is_undelivered_with_a_dead_letter)
{
    daemon_start("relay", "ledger");
    ringd_subscription *dead = listen_to(DEAD_LETTERS);
    ringd_queue *relay = lane_to("relay");

    ringctl("pause", "ledger");
    for (uint64_t i = 0; i < LEDGER_CAPACITY; i++)
        call(relay, REQUEST(relay, "wrap"), &(ringd_span){0}, sizeof(ringd_span));
    submit_addition(relay, 1, HONEST, 1);
    expect_reply(relay, 1, RINGD_E_UNDELIVERED);
    ASSERT_JSON(next_event_json(dead, 1),
                "{'error': 'full', 'status': -7, 'message': 'the inbox had no room', 'count': 1,"
                " 'from': 'relay', 'kernel': 'ledger', 'type': 'add', 'key': 0}");
}

SYSTEM_TEST(forwarding, callers_wait_in_their_lanes_while_the_next_kernel_is_behind)
{
    ringd_queue *queues[4];

    daemon_start("relay", extended("ledger", "queue_capacity: 512"));
    ringctl("pause", "ledger");
    for (size_t q = 0; q < COUNT(queues); q++) {
        queues[q] = lane_to("relay");
        for (uint64_t i = 0; i < 1000; i++)
            submit_addition(queues[q], 1, HONEST, i);
    }
    await_forwards(256);
    ASSERT_OK(relay_run(lane_to("relay"), "notes", 0, (struct run){0}).status);
    ringctl("resume", "ledger");
    for (size_t q = 0; q < COUNT(queues); q++)
        for (uint64_t i = 0; i < 1000; i++)
            expect_reply(queues[q], i, RINGD_OK);
}

SYSTEM_TEST(forwarding, a_running_handler_that_may_forward_takes_no_room_in_a_small_inbox)
{
    daemon_start("forwarder", "relay", extended("ledger", "queue_capacity: 1"));
    ringd_queue *forwarder = lane_to("forwarder"), *relay = lane_to("relay");
    ringd_queue *ledger = lane_to("ledger");
    const ringd_reply *reply;
    const uint32_t waits_ms = 2000;

    /* One forward, and straight after it a message that replies by itself. */
    call(forwarder, REQUEST(forwarder, "add_or_wait", .id = 0), &(uint32_t){0}, 4);
    submit(forwarder, REQUEST(forwarder, "add_or_wait", .id = 1), &waits_ms, 4);
    ASSERT_EQ(ledger_counts(ledger).value, 1);

    /* It cannot say that it has started. So call halfway, and then prove that it was running. */
    ASSERT_STATUS(ringd_poll(forwarder, &reply, (int64_t)waits_ms * 1000 / 2), RINGD_E_AGAIN);
    uint64_t sent = rd_now_ns();

    submit_addition(relay, 1, HONEST, 0);
    expect_reply(relay, 0, RINGD_OK);
    cr_assert(ringd_poll(forwarder, &reply, 0) == RINGD_E_AGAIN, "the call waited for the handler");
    expect_reply(forwarder, 1, RINGD_OK);
    cr_assert(rd_now_ns() - sent < waits_ms * RD_MS, "the handler may have started after the call");
}
