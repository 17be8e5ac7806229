/* Kernels that send, forward and publish, while nothing goes wrong or changes. */
#include "tests/system/harness/http.h"
#include "tests/system/harness/messaging.h"

struct bounce {
    uint32_t hops;
    ringd_span data;
};

struct mirrored {
    ringd_span data;
    uint64_t key;
};

static void start_both(void)
{
    daemon_start("relay", "ledger");
}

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

static uint64_t weight_of(const uint8_t *data, size_t len)
{
    uint64_t weight = 0;

    for (size_t i = 0; i < len; i++)
        weight += (i + 1) * data[i];
    return weight;
}

SYSTEM_TEST(messaging, the_last_kernel_answers_the_first_caller_whatever_the_size_and_the_path)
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

SYSTEM_TEST(messaging, a_handler_that_may_forward_may_also_reply_and_its_caller_keeps_its_order)
{
    start_both();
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

SYSTEM_TEST(messaging, a_stream_waits_for_the_last_kernel_and_stops_at_its_failure)
{
    start_both();
    ringd_queue *relay = open_queue_with(LANE, "relay", .flags = RINGD_QUEUE_STOP_ON_ERROR);

    for (uint64_t i = 0; i < 10; i++)
        submit_addition(relay, 1, i == 5 ? FAIL : HONEST, i);
    for (uint64_t i = 0; i < 10; i++)
        expect_reply(relay, i, i < 5 ? RINGD_OK : i == 5 ? 1 : RINGD_E_CANCELLED);
    ASSERT_EQ(ledger_counts(lane_to("ledger")).value, 6);
    ringd_close(relay);
}

SYSTEM_TEST(messaging, a_call_is_forwarded_sixteen_times_and_no_more)
{
    start_both();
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

SYSTEM_TEST(messaging, a_forward_that_the_next_kernel_cannot_take_is_undelivered_with_a_dead_letter)
{
    start_both();
    ringd_subscription *dead = listen_to(DEAD_LETTERS);
    ringd_queue *relay = lane_to("relay");

    submit_bounce(relay, 0, 3000, 0);
    expect_reply(relay, 0, RINGD_E_UNDELIVERED);
    cr_assert_str_eq(text_at(next_event_json(dead, 1), "/error"), "too_big");

    ringctl("pause", "ledger");
    for (uint64_t i = 0; i < LEDGER_CAPACITY; i++)
        call(relay, REQUEST(relay, "wrap"), &(ringd_span){0}, sizeof(ringd_span));
    submit_addition(relay, 1, HONEST, 1);
    expect_reply(relay, 1, RINGD_E_UNDELIVERED);
    ASSERT_JSON(next_event_json(dead, 2),
                "{'error': 'full', 'status': -7, 'message': 'the inbox had no room', 'count': 1,"
                " 'from': 'relay', 'kernel': 'ledger', 'type': 'add', 'key': 0}");
}

SYSTEM_TEST(messaging, callers_wait_in_their_lanes_while_the_next_kernel_is_behind)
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

SYSTEM_TEST(messaging, a_running_handler_takes_no_room_in_a_small_inbox)
{
    daemon_start("forwarder", "relay", extended("ledger", "queue_capacity: 1"));
    ringd_queue *forwarder = lane_to("forwarder"), *relay = lane_to("relay");
    ringd_queue *ledger = lane_to("ledger");
    uint32_t waits_ms = 500;

    /* One forward, and straight after it a message that replies by itself. */
    call(forwarder, REQUEST(forwarder, "add_or_wait", .id = 0), &(uint32_t){0}, 4);
    submit(forwarder, REQUEST(forwarder, "add_or_wait", .id = 1), &waits_ms, 4);
    ASSERT_EQ(ledger_counts(ledger).value, 1);
    usleep(100000);
    submit_addition(relay, 1, HONEST, 0);
    expect_reply(relay, 0, RINGD_OK);
    expect_reply(forwarder, 1, RINGD_OK);
}

SYSTEM_TEST(messaging, sends_to_a_key_arrive_in_order_and_a_full_inbox_is_told_to_the_sender)
{
    enum {
        NOTES = 3000,
        KEYS = 8
    };
    uint32_t sent[KEYS] = {0};

    start_both();
    ringd_queue *relay = lane_to("relay"), *ledger = lane_to("ledger");

    ringctl("pause", "ledger");
    struct sent full = relay_run(relay, "notes", 0, (struct run){.count = NOTES});

    ASSERT_EQ(sent[0] = full.count, LEDGER_CAPACITY);
    ASSERT_STATUS(full.status, RINGD_E_FULL);
    ringctl("resume", "ledger");
    for (uint32_t key = 0; key < KEYS; key++)
        while (sent[key] < NOTES)
            sent[key] += relay_run(relay, "notes", key,
                                   (struct run){.first = sent[key], .count = NOTES - sent[key]})
                             .count;
    AWAIT_COUNT(ledger, notes, NOTES * KEYS);
    ASSERT_EQ(ledger_counts(ledger).disorder, 0);
}

SYSTEM_TEST(messaging, a_group_sends_spans_of_any_length_up_to_the_targets_limit)
{
    static const uint32_t sizes[] = {0, 1, 3, 121, 124, 125, 1999, 3000};
    uint64_t weight = 0;

    start_both();
    ringd_queue *relay = lane_to("relay"), *ledger = lane_to("ledger");

    for (size_t i = 0; i < COUNT(sizes); i++) {
        uint8_t *payload = allocate(sizeof(ringd_span) + sizes[i]);
        bool fits = i + 1 < COUNT(sizes);
        const struct sent *sent;

        echo_pack(payload, sizeof(ringd_span) + sizes[i], i);
        sent = call(relay, REQUEST(relay, "wrap"), payload, sizeof(ringd_span) + sizes[i]);
        ASSERT_STATUS(sent->status, fits ? RINGD_OK : RINGD_E_TOO_BIG);
        weight += fits ? weight_of(payload + sizeof(ringd_span), sizes[i]) : 0;
    }
    AWAIT_COUNT(ledger, value, 28 * (COUNT(sizes) - 1));
    ASSERT_EQ(ledger_counts(ledger).bytes, weight);
}

SYSTEM_TEST(messaging, a_message_that_is_only_for_kernels_is_denied_to_callers)
{
    const uint32_t parcel[5] = {1}; /* which would add 1 */

    daemon_start("ledger");
    EACH_TRANSPORT (via) {
        ringd_queue *ledger = open_queue(via, "ledger");

        submit(ledger, REQUEST(ledger, "parcel"), parcel, sizeof parcel);
        expect_reply(ledger, 0, RINGD_E_DENIED);
        ASSERT_EQ(ledger_counts(ledger).value, 0);
        ringd_close(ledger);
    }
}

SYSTEM_TEST(messaging, a_send_whose_handler_fails_is_a_dead_letter)
{
    start_both();
    ringd_subscription *dead = listen_to(DEAD_LETTERS);

    relay_run(lane_to("relay"), "notes", 5, (struct run){.count = 1, .trick = FAIL});
    json_object *dead_letter = next_event_json(dead, 1);

    json_object_object_del(dead_letter, "error");
    ASSERT_JSON(dead_letter, "{'status': 1, 'message': 'it was told to fail', 'count': 1,"
                             " 'from': 'relay', 'kernel': 'ledger', 'type': 'note', 'key': 5}");
}

SYSTEM_TEST(messaging, a_message_wakes_a_parked_kernel)
{
    daemon_start("relay", extended("ledger", "mode: event_driven\nidle_ms: 1"));
    ringd_subscription *dead = listen_to(DEAD_LETTERS);
    ringd_queue *relay = lane_to("relay");

    await_kernel_state("ledger", "parked");
    /* Nothing calls the ledger, and the gaps fall on both sides of its parking. */
    for (uint32_t i = 0; i < 100; i++) {
        relay_run(relay, "notes", 0, (struct run){.count = 1, .trick = FAIL});
        next_event_json(dead, i + 1);
        usleep(i * 40);
    }
}

SYSTEM_TEST(messaging, actors_in_cycles_conserve_their_total_when_inboxes_are_full)
{
    daemon_start(extended("bank", "queue_capacity: 4"));
    ringd_queue *bank = lane_to("bank");
    const uint32_t coins = 500;

    for (uint64_t key = 0; key < 8; key++)
        call(bank, REQUEST(bank, "mint", .key = key), &coins, sizeof coins);
    EVENTUALLY(audit_bank(bank).hops > 1000, "the coins do not go round");
    settle_bank(bank, 8 * coins);
}

SYSTEM_TEST(messaging, shared_memory_keeps_messages_in_their_block_until_that_is_full)
{
    const uint32_t many = 1000;

    daemon_start(extended("bank", "messaging: shared_memory"));
    ringd_queue *bank = lane_to("bank");
    int64_t coins = mint_coins(bank);

    kill_engine_between_messages("bank");
    struct audit audit = audit_bank(bank);

    ASSERT_EQ(audit.stayed, audit.hops);
    ASSERT_EQ(audit.total, 0);
    call(bank, REQUEST(bank, "mint"), &many, sizeof many);
    settle_bank(bank, coins + many);
}

SYSTEM_TEST(messaging, events_reach_subscribing_kernels_and_outside_subscribers_in_order)
{
    enum {
        TICKS = 2000
    };

    start_both();
    ringd_subscription *ticks = listen_to("relay.");
    ringd_queue *relay = lane_to("relay"), *ledger = lane_to("ledger");

    for (uint32_t first = 0; first < TICKS; first += 200) {
        ASSERT_OK(relay_run(relay, "ticks", 0, (struct run){.first = first, .count = 200}).status);
        for (uint32_t n = first; n < first + 200; n++)
            ASSERT_JSON(next_event_json(ticks, n + 1), text("{'n': %u, 'text': 'hello'}", n));
        AWAIT_COUNT(ledger, ticks, first + 200);
    }
    ASSERT_EQ(ledger_counts(ledger).disorder, 0);
}

SYSTEM_TEST(messaging, events_stay_whole_round_the_ring_to_the_daemon_and_into_a_new_engine)
{
    enum {
        BYTES = 4001,
        EVENTS = 7000, /* more than the ring holds */
        AT_ONCE = 100
    };
    uint8_t *payload = allocate(sizeof(ringd_span) + BYTES);
    const ringd_event *event;

    start_both();
    ringd_subscription *noise = listen_to("noise");
    ringd_queue *relay = lane_to("relay");

    for (uint64_t first = 0; first < EVENTS; first += AT_ONCE) {
        if (first == EVENTS - AT_ONCE)
            kill_engine_between_messages("relay");
        echo_pack(payload, sizeof(ringd_span) + BYTES, first);
        for (uint64_t i = 0; i < AT_ONCE; i++)
            submit(relay, REQUEST(relay, "shout", .id = i), payload, sizeof(ringd_span) + BYTES);
        for (uint64_t i = 0; i < AT_ONCE; i++) {
            expect_reply(relay, i, RINGD_OK);
            ASSERT_OK(ringd_next_event(noise, &event, PATIENCE_US));
            ASSERT_EQ(event->seq, first + i + 1);
            ASSERT_EQ(memcmp((const uint8_t *)event->data + event->len - BYTES,
                             payload + sizeof(ringd_span), BYTES),
                      0);
        }
    }
}

SYSTEM_TEST(messaging, a_subscribing_kernel_with_no_room_misses_an_event_that_others_get)
{
    start_both();
    ringd_subscription *ticks = listen_to("relay.tick"), *dead = listen_to(DEAD_LETTERS);

    ringctl("pause", "ledger");
    struct sent sent = relay_run(lane_to("relay"), "ticks", 0, (struct run){.count = 999});

    ASSERT_EQ(sent.count, LEDGER_CAPACITY);
    ASSERT_STATUS(sent.status, RINGD_E_UNDELIVERED);
    for (uint64_t seq = 1; seq <= LEDGER_CAPACITY + 1; seq++)
        next_event_json(ticks, seq);
    ASSERT_JSON(next_event_json(dead, 1),
                "{'error': 'full', 'status': -7, 'message': 'the inbox had no room', 'count': 1,"
                " 'from': 'relay', 'topic': 'relay.tick', 'kernel': 'ledger', 'type': 'tick',"
                " 'key': 0}");
}

SYSTEM_TEST(messaging, clients_events_reach_subscribing_kernels_or_are_dead_letters)
{
    ringd_publisher *publisher;
    ringd_conn *conn;

    daemon_start_monitored("ledger", "");
    ringd_subscription *dead = listen_to(DEAD_LETTERS);
    ringd_queue *ledger = lane_to("ledger");

    ASSERT_OK(ringd_connect(address_of(LANE), NULL, &conn));
    ASSERT_OK(ringd_publisher_open(conn, &publisher));
    for (int i = 0; i < 1000; i++)
        ASSERT_OK(ringd_publish(publisher, "blobs", "\1\2", 2, i < 999 ? RINGD_PUBLISH_MORE : 0));
    AWAIT_COUNT(ledger, bytes, 5000);

    /* This closes the kernel's lanes. */
    ringctl("load", extended("ledger", "queue_capacity: 16"));
    ringctl("publish", "relay.tick", "{\"n\": 0, \"text\": \"hello\"}");
    ringctl("publish", "blobs", "{\"data\": [7]}");
    ringctl("publish", "relay.tick", "{\"m\": 1}");
    ASSERT_MENTIONS(text_at(next_event_json(dead, 1), "/message"), "'m'");
    ledger = lane_to("ledger");
    AWAIT_COUNT(ledger, ticks, 1);
    AWAIT_COUNT(ledger, bytes, 5007);
    ASSERT_EQ(value_in(scrape(), "ringd_dead_letters_total"), 1);
    ringd_publisher_close(publisher);
    ringd_disconnect(conn);
}
